#include "queue/send_queue.h"

#include "queue/queue_pair.h"

namespace soft {
namespace {

// The InfiniBand encoding: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 the longest.
std::chrono::microseconds rnr_delay(std::uint32_t code) {
  if (code == 0) code = 32;
  return std::chrono::microseconds((code % 2 == 1 && code > 1 ? 15 : 10) << code / 2);
}

bool may_pass_a_read(ibv_send_wr const &request) {
  return (request.send_flags & IBV_SEND_FENCE) == 0 && !is_local(request) &&
         !opcodes[request.opcode].fills_local_memory;
}

}  // namespace

send_queue::send_queue(queue_pair &owner, shared::queue_pair &state, completion_queue &completions,
                       ibv_qp_cap const &sizes, bool signal_all, bool blocks_own_multicast)
    : owner_(owner),
      node_(completions.node()),
      state_(state),
      completions_(completions),
      sizes_(sizes),
      max_message_(device_limits().message_size),
      always_set_flags_(signal_all ? IBV_SEND_SIGNALED : 0),
      backlog_(sizes, owner.qp_type),
      datagrams_(node_, state, owner, blocks_own_multicast),
      unreliable_(node_, link) {}

[[gnu::always_inline]] inline bool send_queue::fits(ibv_send_wr const &request) const {
  if (static_cast<std::uint32_t>(request.num_sge) > sizes_.max_send_sge) return false;
  if (!is_inline(request)) return true;
  std::uint64_t length = 0;
  for (auto const &entry : list_of(request)) length += entry.length;
  return length <= sizes_.max_inline_data;
}

// Gives the error of a request that may not be posted, however empty the queue.
int send_queue::vet(ibv_send_wr const &request) const {
  if (state_.state < IBV_QPS_RTS || !carries(owner_.qp_type, request.opcode)) return EINVAL;
  if (is_atomic(request) && device_limits().atomics == 0) return EINVAL;
  if (owner_.qp_type == IBV_QPT_UD &&
      (request.wr.ud.ah == nullptr || !context::is_usable(request.wr.ud.ah->context)))
    return EINVAL;
  return is_local(request) || fits(request) ? 0 : ENOMEM;
}

bool send_queue::names_live_objects(ibv_send_wr const &request) {
  auto const *window = request.bind_mw.mw;
  auto const *memory = request.bind_mw.bind_info.mr;
  return window != nullptr && context::is_usable(window->context) &&
         (memory == nullptr || context::is_usable(memory->context));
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
    return run_derived(far, request, sequence);
  } else {
    status = check_length(request, local.length());
  }
  if (status == IBV_WC_SUCCESS) status = far.perform(request, local);
  return conclude(far, request, sequence, status, local.length());
}

[[gnu::always_inline]] inline ibv_wc_status send_queue::check_length(ibv_send_wr const &request,
                                                                     std::size_t length) const {
  return length > max_message_ || (is_atomic(request) && length != sizeof(std::uint64_t)) ? IBV_WC_LOC_LEN_ERR
                                                                                          : IBV_WC_SUCCESS;
}

template <class Far>
[[gnu::always_inline]] inline send_queue::outcome send_queue::conclude(Far &far, ibv_send_wr const &request,
                                                                       std::uint32_t sequence,
                                                                       ibv_wc_status status,
                                                                       std::size_t length) {
  if (status != IBV_WC_SUCCESS) [[unlikely]] {
    return end_badly(request, sequence, status, status == IBV_WC_RNR_RETRY_EXC_ERR ? far.rnr_timer() : 0);
  }
  if (((request.send_flags | always_set_flags_) & IBV_SEND_SIGNALED) != 0)
    complete(request, sequence, status, length);
  return outcome::done;
}

// For a list that ordinary keys do not explain. More pieces than a request may have go through a copy.
template <class Far>
[[gnu::noinline]] send_queue::outcome send_queue::run_derived(Far &far, ibv_send_wr const &request,
                                                              std::uint32_t sequence) {
  bool const fills = opcodes[request.opcode].fills_local_memory;
  std::size_t length = 0;
  for (auto const &entry : list_of(request)) length += entry.length;
  std::vector<iovec> pieces;
  key_reader const own{node_.segment, true, state_.domain, fills ? unsigned{IBV_ACCESS_LOCAL_WRITE} : 0U};
  auto status = gather_derived(node_.identity, own, owner_.index(), list_of(request), pieces)
                    ? check_length(request, length)
                    : IBV_WC_LOC_PROT_ERR;
  if (status != IBV_WC_SUCCESS) return end_badly(request, sequence, status, 0);

  gathered local;
  std::unique_ptr<std::byte[]> staged;
  if (pieces.size() > shared::max_entries) {
    staged = std::make_unique_for_overwrite<std::byte[]>(length);
    if (!fills) pack(staged.get(), pieces);
    local.add(staged.get(), length);
  } else {
    for (auto const &piece : pieces) local.add(piece.iov_base, piece.iov_len);
  }
  status = far.perform(request, local);
  if (staged && fills && status == IBV_WC_SUCCESS) unpack(staged.get(), pieces);
  return conclude(far, request, sequence, status, length);
}

[[gnu::always_inline]] inline bool send_queue::is_prompt() {
  return state_.state.load() == IBV_QPS_RTS && backlog_.empty() && is_direct_ &&
         (link.target.host || (owner_.qp_type == IBV_QPT_RC && finds_target()));
}

void send_queue::open_express(visit &far) {
  if (express_.is_open() && far.is_regular_at(*express_.seat)) return;
  express_ = far.become_regular();
  longest_express_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(link.mtu, max_message_));
}

void send_queue::defer(ibv_send_wr const &request) {
  express_ = {};
  is_stranded_ |= posted_ == retired_ && owner_.misses_flush();
  auto kept = request;
  if (device_quirks().reads_entry_zero && kept.num_sge == 0 && kept.sg_list != nullptr && !is_inline(kept) &&
      (kept.opcode == IBV_WR_RDMA_WRITE || kept.opcode == IBV_WR_RDMA_READ))
    kept.num_sge = 1;
  backlog_.push(kept);
}

bool send_queue::may_run_in_post() {
  auto &trouble = hostility::instance();
  if (!trouble.is_chaotic()) return node_.segment.is_reachable();
  // The post ends by giving the backlog a chance, so at least that one must pass.
  lateness_ = backlog_.empty() ? 1 + trouble.roll(2) * trouble.roll(8) : std::max(lateness_, 1U);
  return false;
}

// Tells whether all of the chain succeeded. Otherwise leaves `request` at what remains of it.
[[gnu::always_inline]] inline bool send_queue::run_chain(ibv_send_wr *&request) {
  visit far(node_.identity, link);
  for (; request != nullptr; request = request->next) {
    if (static_cast<unsigned>(request->opcode) >= common_opcodes || is_full() || !fits(*request)) [[unlikely]]
      return false;
    auto const result = run(far, *request, posted_ + 1);
    if (result == outcome::waiting) return false;
    ++posted_;
    if (result == outcome::failed) {
      request = request->next;
      return false;
    }
  }
  open_express(far);
  return true;
}

[[gnu::noinline]] int send_queue::post_locked(ibv_send_wr *request, ibv_send_wr **bad) {
  std::unique_lock lock(completions_.guard, std::adopt_lock);
  bool struck = false;
  bool prompt = request != nullptr && is_prompt();
  if (hostility::is_on()) [[unlikely]] {
    struck = is_struck("ibv_post_send");
    prompt = may_run_in_post() && prompt && !struck;
  }
  if (prompt && run_chain(request)) [[likely]]
    return 0;
  int const error = post_late(request, bad, struck);
  lock.unlock();
  node_.scheduler.attend(owner_);
  return error;
}

int send_queue::post_whole(std::span<ibv_send_wr> batch, std::list<key_change> &changes) {
  node_.scheduler.nudge(prompter::caller);
  std::unique_lock lock(completions_.guard);
  if (is_struck("ibv_post_send")) return EIO;
  for (auto const &request : batch) {
    if (int const error = vet(request); error != 0) return error;
  }
  if (batch.size() > sizes_.max_send_wr - (posted_ - retired_)) return ENOMEM;
  auto *request = batch.data();
  if ((!hostility::is_on() || may_run_in_post()) && is_prompt() && run_chain(request)) return 0;
  for (; request != nullptr; request = request->next, ++posted_) defer(*request);
  for (auto &change : changes) backlog_.push_change(std::move(change));
  lock.unlock();
  node_.scheduler.attend(owner_);
  return 0;
}

// An injected failure accepts the first half of the chain, since a real one may come at any request.
int send_queue::post_late(ibv_send_wr *request, ibv_send_wr **bad, bool struck) {
  ibv_send_wr const *refused = struck ? request : nullptr;
  for (auto const *ahead = refused; ahead != nullptr && ahead->next != nullptr; ahead = ahead->next->next)
    refused = refused->next;

  for (; request != nullptr; request = request->next) {
    bool const binds = request->opcode == IBV_WR_BIND_MW;
    int error = request->opcode > IBV_WR_SEND_WITH_INV || (binds && !names_live_objects(*request))
                    ? EINVAL
                    : vet(*request);
    if (error == 0 && is_full()) error = ENOMEM;
    if (request == refused) error = EIO;
    if (error != 0) {
      *bad = request;
      return error;
    }
    defer(*request);
    if (binds) backlog_.push_change(binding::of(*request));
    ++posted_;
  }
  return 0;
}

bool send_queue::advance(prompter who) {
  if (who == prompter::timer) lateness_ = 0;
  if (lateness_ != 0) {
    --lateness_;
    return backlog_.empty();
  }
  if (state_.state == IBV_QPS_RTS && !backlog_.empty()) run_backlog(who);
  if (state_.state == IBV_QPS_ERR) {
    owner_.raise_noted_events();
    if (is_stranded_) return true;
    for (; !backlog_.empty(); backlog_.pop())
      complete(backlog_.front(), first_waiting(), IBV_WC_WR_FLUSH_ERR, 0);
  }
  return backlog_.empty();
}

void send_queue::run_backlog(prompter who) {
  if (hostility::is_on() && waiting_for_ == IBV_WC_RNR_RETRY_EXC_ERR && clock::now() < rnr_timer_end_) return;
  for (auto result = outcome::done; result == outcome::done && !backlog_.empty() && lateness_ == 0;)
    result = is_local(backlog_.front()) ? change_key() : run_remote(who);
}

// It runs outside any visit: a key's users must not have to wait for us while we wait for them.
send_queue::outcome send_queue::change_key() {
  auto const &request = backlog_.front();
  auto const result = request.opcode == IBV_WR_LOCAL_INV
                          ? node_.binder.invalidate(state_, request.invalidate_rkey)
                          : std::visit([&](auto &change) { return node_.binder.apply(state_, change); },
                                       backlog_.front_change());
  if (result == binder::result::busy) return outcome::waiting;
  auto const ended = conclude(unreliable_, request, first_waiting(),
                              result == binder::result::done ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR, 0);
  backlog_.pop();
  return ended;
}

// Runs the requests up to the next local one.
send_queue::outcome send_queue::run_remote(prompter who) {
  if (owner_.qp_type == IBV_QPT_UD) return run_in_order(datagrams_, who);
  if (owner_.qp_type == IBV_QPT_UC) return run_in_order(unreliable_, who);
  if (!finds_target()) {
    auto const result = end_badly(backlog_.front(), first_waiting(), IBV_WC_RETRY_EXC_ERR, 0);
    if (result == outcome::failed) backlog_.pop();
    return result;
  }
  visit far(node_.identity, link);
  auto const result = run_in_order(far, who);
  if (result == outcome::waiting && who != prompter::caller && waiting_for_ == IBV_WC_RNR_RETRY_EXC_ERR)
    far.ask_to_be_rung();
  return result;
}

template <class Far>
send_queue::outcome send_queue::run_first(Far &far) {
  auto const result = run(far, backlog_.front(), first_waiting());
  if (result != outcome::waiting) drop_first();
  return result;
}

// The responder accepts a read in its turn, but its bytes move only after those of the unfenced sends and
// writes behind it. Our lock keeps the read's completion from being polled meanwhile.
send_queue::outcome send_queue::run_first_out_of_order(visit &far) {
  constexpr std::size_t longest_passed = 1U << 20;
  auto const read = backlog_.front();
  gathered local;
  if (read.opcode != IBV_WR_RDMA_READ ||
      !gather(node_.segment, state_.domain, IBV_ACCESS_LOCAL_WRITE, list_of(read), local) ||
      local.length() == 0 || local.length() > std::min<std::size_t>(longest_passed, max_message_))
    return run_first(far);

  std::vector<std::byte> in_turn(local.length());
  gathered aside;
  aside.add(in_turn.data(), in_turn.size());
  auto result = conclude(far, read, first_waiting(), far.perform(read, aside), local.length());
  if (result != outcome::waiting) drop_first();
  if (result != outcome::done) return result;
  while (result == outcome::done && !backlog_.empty() && may_pass_a_read(backlog_.front()))
    result = run_first(far);
  if (!far.read_again(read, local)) copy_from(in_turn.data(), local);
  return result;
}

void send_queue::drop_first() {
  backlog_.pop();
  waiting_for_ = IBV_WC_SUCCESS;
}

template <class Far>
send_queue::outcome send_queue::run_in_order(Far &far, prompter who) {
  auto result = outcome::done;
  while (result == outcome::done && !backlog_.empty() && lateness_ == 0 && !is_local(backlog_.front())) {
    if constexpr (std::is_same_v<Far, visit>) {
      bool const shuffles = hostility::is_on() && backlog_.size() > 1 && hostility::instance().roll(2) == 1;
      result = shuffles ? run_first_out_of_order(far) : run_first(far);
    } else {
      result = run_first(far);
    }
    if (result == outcome::waiting) break;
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

// Without chaos, a request is tried at every chance. The retry counts only say for how long.
bool send_queue::may_wait(ibv_wc_status reason, std::uint32_t rnr_timer) {
  constexpr std::uint8_t endless_rnr_retries = 7;
  bool const is_rnr = reason == IBV_WC_RNR_RETRY_EXC_ERR;
  bool const is_new = std::exchange(waiting_for_, reason) != reason;
  if (is_rnr && hostility::is_on() && hostility::instance().is_chaotic())
    rnr_timer_end_ = clock::now() + rnr_delay(rnr_timer);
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
  unreliable_.clear();
  retired_ = posted_;
  is_stranded_ = false;
  waiting_for_ = IBV_WC_SUCCESS;
  link = {};
  express_ = {};
}

}  // namespace soft
