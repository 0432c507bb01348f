#include "queue/send_queue.h"

#include "base/errors.h"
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
      entries_(granted.max_send_sge),
      read_entries_(std::min(entries_, static_cast<std::uint32_t>(std::max(port.limits.max_sge_rd, 1)))) {
  inline_size = std::min<std::uint64_t>(granted.max_inline_data, longest);
}

bool send_queue::launch(operation &started, reactor &home) { return launch_on<side::sends>(started, home); }

bool send_queue::start(operation &started, std::coroutine_handle<> caller, fiber *chain) {
  started.admit(chain);
  if (started.memory > form::region || started.length > longest) prepare(started);
  limit_inline(started);
  auto const *const kept = started.find_extras();
  if ((kept == nullptr || kept->pieces.empty()) && started.memory < form::list && is_home_of(chain)) {
    started.wait_in(caller, chain);
    return launch(started, *chain->home);
  }
  wait_while(started, caller, chain, [&] { submit(started); });
  return true;
}

void send_queue::check_length(operation const &checked) const {
  if (!is_send(checked.what) || checked.length <= longest) return;
  throw failure(errc::too_long, "{} is too long: this port's messages hold at most {}", describe(checked),
                longest);
}

bool send_queue::would_post_unhindered() {
  if (!cq_.is_owned_here()) return false;
  for (auto *line : {&posted_, &waiting}) {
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
  if (started.what >= verb::read || started.length > inline_size) stage(started, owner_.domain());
  if (too_many || started.length > longest) split(started, longest);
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
  if (!post_run<side::sends>()) post_line();
}

[[gnu::noinline]] void send_queue::post_line() {
  while (owner_.can_send()) [[likely]] {
    if (waiting.empty()) return;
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
  while (!waiting.empty()) {
    auto &early = waiting.pop_front();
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
    waiting.push_front(refused);
    return owner_.silence(why);
  }
  end_unposted(refused, why);
  if (accepted != 0) close_chain();
}

// The accepted part of a chain has no signalled request, so nothing would ever retire it.
void send_queue::close_chain() {
  auto &marker = *new empty_write(*this);
  waiting.push_front(marker);
  if (int const number = post_chain<side::sends>(1).number; number != 0) {
    marker.now = operation::stage::waiting;
    owner_.silence(explain_refused_post(describe(marker), number, owner_.capacities()));
  }
}

void send_queue::probe() {
  if (is_idle() && owner_.can_send()) wait_in_line(*new empty_write(*this));
}

std::size_t send_queue::complete(std::span<ibv_wc const> completions, completion_queue & /*from*/) {
  auto const &completion = completions.front();
  auto &named = named_by(completion);
  auto *const own = cq_.owner();
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    complete_badly(named, completion);
  } else if (named.ends_run_of != 0 && own != nullptr) [[likely]] {
    // They will resume before any job that could destroy this queue.
    own->push(posted_, named);
    free_up(named.ends_run_of, side::sends);
  } else {
    retire_up_to(named, completion);
  }
  return 1;
}

[[gnu::noinline]] void send_queue::retire_up_to(operation &named, ibv_wc const &completion) {
  std::uint32_t count = 0;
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
