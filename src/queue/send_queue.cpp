#include "queue/send_queue.h"

#include "async/errors.h"
#include "queue/posting.h"
#include "queue/staging.h"

namespace verbena::detail {
namespace {

// An empty write needs no key and leaves no trace at the peer.
class empty_write final : public own_request {
 public:
  explicit empty_write(operation_queue &on) : own_request(on, verb::write, remote_mr(), local_slice()) {}
  void end(ibv_wc const & /*completion*/) override { delete this; }
};

std::uint64_t longest_send(queue_pair const &owner, open_port const &port) {
  return owner.family().type == IBV_QPT_UD ? bytes_of(port.at_opening.active_mtu)
                                           : port.at_opening.max_msg_sz;
}

}  // namespace

send_queue::send_queue(queue_pair &owner, completion_queue &completions, ibv_qp_cap const &granted,
                       open_port const &port)
    : work_queue(owner, completions, side::sends, granted.max_send_wr, longest_send(owner, port)),
      sends_datagrams_(owner.family().type == IBV_QPT_UD),
      inline_size_(std::min<std::uint64_t>(granted.max_inline_data, longest_)),
      entries_(granted.max_send_sge),
      read_entries_(std::min(entries_, static_cast<std::uint32_t>(std::max(port.limits.max_sge_rd, 1)))) {}

bool send_queue::start(operation &started, std::coroutine_handle<> caller, fiber *chain) {
  if (!started.is_fresh_slice() || !is_at_home(chain)) [[unlikely]]
    return start_with_care(started, caller, chain);
  if (started.length > inline_size_) {
    if (started.length > longest_) [[unlikely]]
      return start_with_care(started, caller, chain);
    started.forbid_inline();
  } else if (!is_host_memory(started.bytes().data())) [[unlikely]] {
    return start_with_care(started, caller, chain);
  }
  return launch<side::sends>(started, caller, *chain);
}

[[gnu::noinline]] bool send_queue::start_with_care(operation &started, std::coroutine_handle<> caller,
                                                   fiber *chain) {
  started.admit(chain);
  if (started.memory > form::region || started.length > longest_) prepare(started);
  limit_inline(started);
  auto const *const kept = started.find_extras();
  if ((kept == nullptr || kept->pieces.empty()) && started.memory < form::list && is_at_home(chain))
    return launch<side::sends>(started, caller, *chain);
  wait_while(started, caller, chain, [&] { submit(started); });
  return true;
}

void send_queue::check_length(operation const &checked) const {
  if (!is_send(checked.what) || checked.length <= longest_) return;
  throw failure(errc::too_long, "{} is too long: this port's messages hold at most {}", describe(checked),
                longest_);
}

bool send_queue::would_post_unhindered() {
  if (!cq_.is_owned_here()) return false;
  for (auto *line : {&posted_, &waiting_}) {
    for (auto const &each : *line) {
      if (each.memory != form::custom) return false;
    }
  }
  return !posted_.empty() || allowance() != 0;
}

void send_queue::prepare(operation &started) {
  check_form(started);
  check_length(started);
  auto const most_entries = entries_for(started.what);
  bool const too_many = started.memory == form::list && started.list().size() > most_entries;
  if (is_send(started.what) && too_many) {
    throw failure(errc::too_long, "{} has {} entries, and this QP takes {}: raise qp_options::entries",
                  describe(started), started.list().size(), most_entries);
  }
  if (started.what >= verb::read || started.length > inline_size_) stage(started, owner_.domain());
  if (too_many || started.length > longest_) split(started, longest_);
}

void send_queue::enqueue(operation &started) {
  if (auto const *kept = started.find_extras()) [[unlikely]] {
    for (auto const &piece : kept->pieces) {
      limit_inline(*piece);
      wait_in_line(*piece);
    }
  }
  wait_in_line(started);
}

void send_queue::flush() {
  while (owner_.can_send()) [[likely]] {
    if (waiting_.empty()) return;
    auto const most = allowance();
    if (most == 0) return;
    if (auto const outcome = post_chain<side::sends>(most); outcome.number != 0) [[unlikely]] {
      if (outcome.number == refusal::not_yet) return;
      refuse(outcome);
    }
  }
  flush_unconnected();
}

[[gnu::noinline]] void send_queue::flush_unconnected() {
  if (owner_.has_failed()) return flush_failed();
  while (!waiting_.empty()) {
    auto &early = waiting_.pop_front();
    end_unposted(early, failure(errc::not_connected,
                                "{} was not posted: the QP is not connected; call rtr and rts first",
                                describe(early)));
  }
}

[[gnu::noinline]] void send_queue::refuse(refusal outcome) {
  auto const [number, accepted] = outcome;
  auto &refused = accept_part(accepted);
  auto const why = explain_refused_post(describe(refused), number, owner_.capacities());
  // A transfer must not go on with a piece missing, nor end while its pieces are posted, nor without its key.
  // And a datagram QP has no request that could serve as a marker.
  auto const *kept = refused.find_extras();
  if ((sends_datagrams_ && accepted != 0) || refused.memory == form::piece ||
      (refused.what == verb::configure && !refused.caller()) || (kept != nullptr && !kept->pieces.empty())) {
    refused.now = operation::stage::waiting;
    waiting_.push_front(refused);
    return owner_.silence(why);
  }
  end_unposted(refused, why);
  if (accepted != 0) close_chain();
}

// The accepted part of a chain has no signalled request, so nothing would ever retire it.
void send_queue::close_chain() {
  auto &marker = *new empty_write(*this);
  waiting_.push_front(marker);
  if (int const number = post_chain<side::sends>(1).number; number != 0) {
    marker.now = operation::stage::waiting;
    owner_.silence(explain_refused_post(describe(marker), number, owner_.capacities()));
  }
}

void send_queue::probe() {
  if (is_idle() && owner_.can_send()) wait_in_line(*new empty_write(*this));
}

void send_queue::complete(operation &named, ibv_wc const &completion, completion_queue & /*from*/) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return complete_badly(named, completion);
  // Callers that are at home move to the ready list in one piece.
  std::uint32_t count = 0;
  if (auto *const own = cq_.owner()) [[likely]] {
    for (auto next = posted_.begin(); (*next).is_at_home; ++next) {
      (*next).now = operation::stage::ended;
      ++count;
      if (&*next != &named) continue;
      own->push(posted_, named);
      return free_up(count, side::sends);
    }
  }
  count = 0;
  for (bool last = false; !last; ++count) {
    auto &ended = posted_.pop_front();
    last = &ended == &named;
    finish(ended, completion);
  }
  free_up(count, side::sends);
}

void send_queue::post_raw(ibv_send_wr const *next, ibv_send_wr *&bad) {
  work_queue::post_raw<side::sends>(next, bad);
}

}  // namespace verbena::detail
