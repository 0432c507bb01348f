#include "queue/send_queue.h"

#include "queue/queue_pair.h"

namespace soft {
namespace {

struct opcode_facts {
  ibv_wc_opcode completes_as;
  bool fills_local_memory;
};

// Indexed by ibv_wr_opcode.
constexpr std::array<opcode_facts, 7> opcodes{{
    {IBV_WC_RDMA_WRITE, false},
    {IBV_WC_RDMA_WRITE, false},
    {IBV_WC_SEND, false},
    {IBV_WC_SEND, false},
    {IBV_WC_RDMA_READ, true},
    {IBV_WC_COMP_SWAP, true},
    {IBV_WC_FETCH_ADD, true},
}};

bool is_atomic(ibv_send_wr const &request) { return request.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP; }

bool is_inline(ibv_send_wr const &request) {
  return (request.send_flags & IBV_SEND_INLINE) != 0 && !opcodes[request.opcode].fills_local_memory;
}

bool is_datagram(ibv_send_wr const &request) {
  return (request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM) &&
         request.wr.ud.ah != nullptr;
}

std::span<ibv_sge const> list_of(ibv_send_wr const &request) {
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

// The InfiniBand encoding: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 the longest.
std::chrono::microseconds rnr_delay(std::uint32_t code) {
  if (code == 0) code = 32;
  return std::chrono::microseconds((code % 2 == 1 && code > 1 ? 15 : 10) << code / 2);
}

}  // namespace

send_queue::send_queue(queue_pair &owner, shared::queue_pair &state, completion_queue &completions,
                       ibv_qp_cap const &sizes, bool signal_all)
    : owner_(owner),
      node_(completions.node()),
      state_(state),
      completions_(completions),
      sizes_(sizes),
      max_message_(device_limits().message_size),
      always_set_flags_(signal_all ? IBV_SEND_SIGNALED : 0),
      backlog_(sizes, owner.qp_type),
      datagrams_(node_, state, owner) {}

[[gnu::always_inline]] inline int send_queue::admit(ibv_send_wr const &request) const {
  if (static_cast<std::size_t>(request.opcode) >= opcodes.size()) return EINVAL;
  if (posted_ - retired_ == sizes_.max_send_wr ||
      static_cast<std::uint32_t>(request.num_sge) > sizes_.max_send_sge) {
    return ENOMEM;
  }
  if (!is_inline(request)) return 0;
  std::uint64_t length = 0;
  for (auto const &entry : list_of(request)) length += entry.length;
  return length > sizes_.max_inline_data ? ENOMEM : 0;
}

[[gnu::always_inline]] inline void send_queue::complete(ibv_send_wr const &request, std::uint32_t sequence,
                                                        ibv_wc_status status, std::size_t length) {
  if (!completions_.add({request.wr_id, &owner_, sequence, static_cast<std::uint32_t>(length), status,
                         opcodes[request.opcode].completes_as})) [[unlikely]] {
    owner_.call_service();
  }
}

template <class Far>
[[gnu::always_inline]] inline send_queue::outcome send_queue::run(Far &far, ibv_send_wr const &request,
                                                                  std::uint32_t sequence) {
  auto const list = list_of(request);
  if (contiguous::suits(list)) [[likely]]
    return run<contiguous>(far, request, list.first<1>(), sequence);
  return run<gathered>(far, request, list, sequence);
}

template <class Local, class Far, class List>
[[gnu::always_inline]] inline send_queue::outcome send_queue::run(Far &far, ibv_send_wr const &request,
                                                                  List list, std::uint32_t sequence) {
  Local local;
  auto status = IBV_WC_SUCCESS;
  if (is_inline(request)) {
    for (auto const &entry : list) {
      if (entry.length != 0) local.add(reinterpret_cast<void *>(entry.addr), entry.length);
    }
  } else if (!gather(node_.segment, state_.domain,
                     opcodes[request.opcode].fills_local_memory ? IBV_ACCESS_LOCAL_WRITE : 0, list, local)) {
    status = IBV_WC_LOC_PROT_ERR;
  } else if (local.length() > max_message_ ||
             (is_atomic(request) && local.length() != sizeof(std::uint64_t))) {
    status = IBV_WC_LOC_LEN_ERR;
  }
  if (status == IBV_WC_SUCCESS) status = far.perform(request, local);
  if (status != IBV_WC_SUCCESS) [[unlikely]] {
    return end_badly(request, sequence, status, status == IBV_WC_RNR_RETRY_EXC_ERR ? far.rnr_timer() : 0);
  }
  if (((request.send_flags | always_set_flags_) & IBV_SEND_SIGNALED) != 0)
    complete(request, sequence, status, local.length());
  return outcome::done;
}

int send_queue::post(ibv_send_wr *request, ibv_send_wr **bad) {
  node_.scheduler.nudge(prompter::caller);
  std::unique_lock lock(completions_.guard);
  bool struck = false;
  bool prompt = state_.state.load() == IBV_QPS_RTS && backlog_.empty() && link.target.host;
  if (hostility::is_on()) [[unlikely]] {
    struck = is_struck("ibv_post_send");
    if (backlog_.empty()) lateness_ = hostility::instance().roll(2) * hostility::instance().roll(8);
    prompt = prompt && !struck && lateness_ == 0 && node_.segment.is_reachable();
  }
  if (prompt) [[likely]] {
    visit far(node_.identity, link);
    for (;; request = request->next) {
      if (request == nullptr) return 0;
      if (int const error = admit(*request); error != 0) [[unlikely]] {
        *bad = request;
        return error;
      }
      auto const result = run(far, *request, posted_ + 1);
      if (result == outcome::waiting) break;
      ++posted_;
      if (result == outcome::failed) {
        request = request->next;
        break;
      }
    }
  }
  int const error = post_late(request, bad, struck);
  lock.unlock();
  node_.scheduler.attend(owner_);
  return error;
}

// An injected failure accepts the first half of the chain, since a real one may come at any request.
int send_queue::post_late(ibv_send_wr *request, ibv_send_wr **bad, bool struck) {
  ibv_send_wr const *refused = struck ? request : nullptr;
  for (auto const *ahead = refused; ahead != nullptr && ahead->next != nullptr; ahead = ahead->next->next)
    refused = refused->next;

  for (; request != nullptr; request = request->next) {
    bool const suits = state_.state >= IBV_QPS_RTS && (owner_.qp_type != IBV_QPT_UD || is_datagram(*request));
    int error = suits ? admit(*request) : EINVAL;
    if (request == refused) error = EIO;
    if (error != 0) {
      *bad = request;
      return error;
    }
    backlog_.push(*request, is_inline(*request));
    ++posted_;
  }
  return 0;
}

bool send_queue::advance(prompter who) {
  if (state_.state == IBV_QPS_RTS && !backlog_.empty()) run_backlog(who);
  if (state_.state == IBV_QPS_ERR) {
    owner_.raise_noted_events();
    for (; !backlog_.empty(); backlog_.pop())
      complete(backlog_.front(), first_waiting(), IBV_WC_WR_FLUSH_ERR, 0);
  }
  return backlog_.empty();
}

void send_queue::run_backlog(prompter who) {
  if (who == prompter::timer) lateness_ = 0;
  if (lateness_ != 0) {
    --lateness_;
    return;
  }
  if (owner_.qp_type == IBV_QPT_UD) {
    run_in_order(datagrams_, who);
  } else if (finds_target()) {
    visit far(node_.identity, link);
    if (run_in_order(far, who) == outcome::waiting && who != prompter::caller &&
        waiting_for_ == IBV_WC_RNR_RETRY_EXC_ERR)
      far.ask_to_be_rung();
  } else if (end_badly(backlog_.front(), first_waiting(), IBV_WC_RETRY_EXC_ERR, 0) == outcome::failed) {
    backlog_.pop();
  }
}

template <class Far>
send_queue::outcome send_queue::run_in_order(Far &far, prompter who) {
  auto result = outcome::done;
  while (result == outcome::done && !backlog_.empty() && lateness_ == 0) {
    result = run(far, backlog_.front(), first_waiting());
    if (result == outcome::waiting) break;
    backlog_.pop();
    waiting_for_ = IBV_WC_SUCCESS;
    if (hostility::is_on() && who != prompter::timer) lateness_ = hostility::instance().roll(4) / 3;
  }
  return result;
}

bool send_queue::finds_target() {
  if (!link.bell || !node_.segment.is_reachable()) return false;
  try {
    if (!link.target.host) link.target = node_.directory.find(link.target_number);
  } catch (failure const &) {
    return false;  // Out of descriptors; the request waits as if its packet were lost.
  }
  return link.target.host != nullptr;
}

send_queue::outcome send_queue::end_badly(ibv_send_wr const &request, std::uint32_t sequence,
                                          ibv_wc_status status, std::uint32_t rnr_timer) {
  if ((status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_RNR_RETRY_EXC_ERR) && may_wait(status, rnr_timer)) {
    return outcome::waiting;
  }
  state_.fail();
  complete(request, sequence, status, 0);
  return outcome::failed;
}

// A request is tried at every chance. The retry counts only say for how long.
bool send_queue::may_wait(ibv_wc_status reason, std::uint32_t rnr_timer) {
  constexpr std::uint8_t endless_rnr_retries = 7;
  bool const is_rnr = reason == IBV_WC_RNR_RETRY_EXC_ERR;
  bool const is_new = std::exchange(waiting_for_, reason) != reason;
  if (is_rnr ? retrying.rnr_retries == endless_rnr_retries : retrying.timeout == 0) return true;
  auto const now = clock::now();
  if (is_new) {
    deadline_ = now + (is_rnr ? rnr_delay(rnr_timer) * retrying.rnr_retries
                              : std::chrono::nanoseconds(std::int64_t{4096} << retrying.timeout) *
                                    (retrying.retries + 1));
  }
  return now < deadline_;
}

void send_queue::clear() {
  backlog_.clear();
  datagrams_.clear();
  retired_ = posted_;
  waiting_for_ = IBV_WC_SUCCESS;
  link = {};
}

}  // namespace soft
