#include "queue/send_queue.h"

#include <verbena/datagram_qp.h>

#include "async/errors.h"
#include "queue/explain.h"
#include "queue/queue_pair.h"
#include "queue/raw_request.h"
#include "queue/staging.h"

namespace verbena::detail {
namespace {

constexpr std::uint64_t atomic_size = 8;

// An empty write needs no key and leaves no trace at the peer.
class empty_write final : public operation {
 public:
  explicit empty_write(operation_queue &on) : operation(on, verb::write, remote_mr(), local_slice()) {}
  void end(ibv_wc const & /*completion*/) override { delete this; }
};

bool is_atomic(verb what) { return what >= verb::compare_and_swap; }

[[gnu::always_inline]] inline void fill(ibv_send_wr &request, operation &source, std::uint32_t inline_size) {
  auto const &asked = source.asked;
  source.now = operation::stage::posted;
  request.wr_id = reinterpret_cast<std::uintptr_t>(&source);
  request.opcode = static_cast<ibv_wr_opcode>(asked.what);
  request.send_flags =
      asked.send_flags |
      (asked.what < verb::read && source.length <= inline_size ? unsigned{IBV_SEND_INLINE} : 0U);
  request.imm_data = static_cast<std::uint32_t>(asked.operand);
  if (is_atomic(asked.what)) {
    request.wr.atomic = {asked.remote_address, asked.operand, asked.swap, asked.rkey};
  } else {
    request.wr.rdma = {asked.remote_address, asked.rkey};
  }
}

void address_datagrams(std::span<ibv_send_wr> chain) {
  for (auto &request : chain) {
    auto &source = *reinterpret_cast<operation *>(request.wr_id);
    request.wr.ud = {source.more().path->native_handle(),
                     static_cast<std::uint32_t>(source.asked.remote_address), source.asked.rkey};
  }
}

}  // namespace

send_queue::send_queue(queue_pair &owner, completion_queue &completions, ibv_qp_cap const &granted,
                       open_port const &port)
    : work_queue(owner, completions, side::sends, granted.max_send_wr),
      sends_datagrams_(owner.family().type == IBV_QPT_UD),
      longest_(sends_datagrams_ ? bytes_of(port.at_opening.active_mtu) : port.at_opening.max_msg_sz),
      inline_size_(granted.max_inline_data),
      entries_(granted.max_send_sge),
      read_entries_(std::min(entries_, static_cast<std::uint32_t>(std::max(port.limits.max_sge_rd, 1)))) {}

bool send_queue::start(operation &started) {
  auto const &asked = started.asked;
  bool const is_plain =
      started.memory <= form::region && started.length <= longest_ && started.length <= asked.remote_length &&
      (!is_atomic(asked.what) || (started.length == atomic_size && asked.remote_address % atomic_size == 0));
  if (!is_plain) [[unlikely]]
    prepare(started);
  submit(*this, started);
  return true;
}

void send_queue::prepare(operation &started) {
  auto const &asked = started.asked;
  check_form(started);
  if (is_atomic(asked.what)) {
    if (started.length < atomic_size)
      throw failure(errc::out_of_bounds, "{} needs a buffer of 8 bytes for the old value", describe(started));
    started.length = atomic_size;
    if (asked.remote_address % atomic_size != 0) {
      throw failure(errc::misaligned, "{} is misaligned: the address must be a multiple of 8",
                    describe(started));
    }
  }
  if (started.length > asked.remote_length) {
    throw failure(errc::out_of_bounds, "{} is out of bounds: the remote region has {} bytes",
                  describe(started), asked.remote_length);
  }
  auto const most_entries = asked.what == verb::read ? read_entries_ : entries_;
  bool const too_many = started.memory == form::list && started.entries > most_entries;
  if (asked.what == verb::send || asked.what == verb::send_with_imm) {
    if (started.length > longest_)
      throw failure(errc::too_long, "{} is too long: this port's messages hold at most {}", describe(started),
                    longest_);
    if (too_many) {
      throw failure(errc::too_long, "{} has {} entries, and this QP takes {}: raise qp_options::entries",
                    describe(started), started.entries, most_entries);
    }
  }
  if (asked.what >= verb::read || started.length > inline_size_) stage(started, owner_.domain());
  if (too_many || started.length > longest_) split(started, longest_);
}

[[gnu::always_inline]] inline void send_queue::enqueue(operation &started) {
  if (auto const *kept = started.find_extras()) [[unlikely]] {
    for (auto const &piece : kept->pieces) wait_in_line(*piece);
  }
  wait_in_line(started);
}

void send_queue::flush() {
  while (owner_.can_send()) [[likely]] {
    if (waiting_.empty()) return;
    auto const most = allowance();
    if (most == 0) return;
    post_chain(most);
  }
  if (owner_.has_failed()) return flush_failed();
  while (!waiting_.empty()) {
    auto &early = waiting_.pop_front();
    end_unposted(early, failure(errc::not_connected,
                                "{} was not posted: the QP is not connected; call rtr and rts first",
                                describe(early)));
  }
}

[[gnu::always_inline]] inline void send_queue::post_chain(std::uint32_t most) {
  auto *request = cq_.scratch.sends.data();
  auto *entry = cq_.scratch.entries.data();
  auto const *const no_more_entries = entry + most;
  operation *last = nullptr;
  for (auto &source : waiting_) {
    last = &source;
    fill(*request, source, inline_size_);
    request->sg_list = entry;
    request->num_sge = write_entries(source, entry, longest_);
    entry += std::max(request->num_sge, 1);
    request->next = request + 1;
    ++request;
    if (entry >= no_more_entries) break;
  }
  if (sends_datagrams_) [[unlikely]]
    address_datagrams({cq_.scratch.sends.data(), request});
  if (int const error = post(static_cast<std::uint32_t>(request - cq_.scratch.sends.data()), *last);
      error != 0) [[unlikely]] {
    refuse(error);
  }
}

[[gnu::always_inline]] inline int send_queue::post(std::uint32_t count, operation &last) {
  auto &requests = cq_.scratch.sends;
  requests[count - 1].next = nullptr;
  requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr *bad = requests.data();
  int const error = ibv_post_send(owner_.handle(), requests.data(), &bad);
  if (error == 0) [[likely]] {
    mark_posted(last, count);
  } else {
    accepted_ = static_cast<std::uint32_t>(bad - requests.data());
  }
  return error;
}

// The device took only part of the chain. The refused operation fails, and those behind it go on.
void send_queue::refuse(int number) {
  auto &refused = accept_part(accepted_);
  auto const why = explain_refused_post(describe(refused), number, owner_.capacities());
  // A transfer must not go on with a piece missing, nor end while its pieces are posted. And a datagram QP
  // has no request that could serve as a marker.
  auto const *kept = refused.find_extras();
  if ((sends_datagrams_ && accepted_ != 0) || refused.memory == form::piece ||
      (kept != nullptr && !kept->pieces.empty())) {
    refused.now = operation::stage::waiting;
    waiting_.push_front(refused);
    return owner_.silence(why);
  }
  end_unposted(refused, why);
  if (accepted_ != 0) post_marker();
}

// The accepted part of a chain has no signalled request, so nothing would ever retire it.
void send_queue::post_marker() {
  auto &marker = *new empty_write(*this);
  waiting_.push_front(marker);
  auto &request = cq_.scratch.sends.front();
  fill(request, marker, 0);
  request.num_sge = 0;
  if (int const error = post(1, marker); error != 0) {
    marker.now = operation::stage::waiting;
    owner_.silence(explain_refused_post(describe(marker), error, owner_.capacities()));
  }
}

void send_queue::probe() {
  if (is_idle() && owner_.can_send()) wait_in_line(*new empty_write(*this));
}

void send_queue::complete(operation &named, ibv_wc const &completion, completion_queue & /*from*/) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return complete_badly(named, completion);
  auto *const own = cq_.owner();
  std::uint32_t count = 0;
  for (bool last = false; !last; ++count) {
    auto &ended = posted_.pop_front();
    last = &ended == &named;
    finish(ended, completion, own);
  }
  free_up(count);
}

void send_queue::post_raw(ibv_send_wr const *next, ibv_send_wr *&bad) {
  while (next != nullptr) {
    bad = const_cast<ibv_send_wr *>(next);
    auto const most = raw_allowance();
    if (!owner_.can_send())
      throw failure(errc::not_connected, "a raw request was not posted: the QP is not connected");
    std::uint32_t count = 0;
    for (; next != nullptr && count < most; next = next->next, ++count) {
      operation &stand_in = *new raw_request(*this, &cq_, *next);
      stand_in.now = operation::stage::posted;
      waiting_.push_back(stand_in);
      auto &request = cq_.scratch.sends[count] = *next;
      request.wr_id = reinterpret_cast<std::uintptr_t>(&stand_in);
      request.next = &request + 1;
    }
    int const error = post(count, waiting_.back());
    if (error == 0) continue;
    for (auto skipped = accepted_; skipped != 0; --skipped) bad = bad->next;
    auto &refused = accept_part(accepted_);
    auto const what = describe(refused);
    end_unposted(refused);
    while (!waiting_.empty()) end_unposted(waiting_.pop_front());
    if (accepted_ != 0) post_marker();
    throw explain_refused_post(what, error, owner_.capacities());
  }
  bad = nullptr;
}

}  // namespace verbena::detail
