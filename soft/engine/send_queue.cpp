#include "engine/send_queue.h"

#include "engine/work_queues.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

constexpr char const *injected = "the fault was asked for";

bool may_pass_a_read(ibv_send_wr const &request) {
  return (request.send_flags & IBV_SEND_FENCE) == 0 && !is_local(request) &&
         !opcodes[request.opcode].fills_local_memory;
}

std::uint64_t length_of(ibv_send_wr const &request) {
  std::uint64_t length = 0;
  for (auto const &entry : list_of(request)) length += entry.length;
  return length;
}

// Takes the link for that many bytes, from `earliest` on, and gives when the last has left it.
std::uint64_t occupy(shm::link &link, std::uint64_t earliest, std::uint64_t bytes) {
  auto const rate = link.rate.load();
  if (rate == 0) return earliest;
  auto const needed =
      static_cast<std::uint64_t>(1e9 * static_cast<double>(bytes) / static_cast<double>(rate));
  auto before = link.busy_until.load();
  while (!link.busy_until.compare_exchange_weak(before, std::max(before, earliest) + needed)) continue;
  return std::max(before, earliest) + needed;
}

}  // namespace

send_queue::send_queue(work_queues &owner, completion_queue &completions, description const &about)
    : responder(owner.node.directory, completions.scratch.pieces),
      completions_(completions),
      head_(owner.node.head()),
      full_at_(about.sizes.max_send_wr),
      longest_(static_cast<std::uint32_t>(about.type == IBV_QPT_UD ? device_limits().mtu
                                                                   : device_limits().message_size)),
      always_set_flags_(about.signals_all ? IBV_SEND_SIGNALED : 0),
      about_(about),
      owner_(owner),
      node_(owner.node),
      pending_(about_.sizes, about.type),
      datagrams_(node_, responder, about.blocks_own_multicast) {}

send_queue::refusal send_queue::vet(ibv_send_wr const &request) const {
  if (owner_.row.state() < IBV_QPS_RTS) return {EINVAL, "a QP takes sends only from RTS on"};
  if (!carries(about_.type, request.opcode)) return {EINVAL, "a QP of its type does not carry that opcode"};
  if (is_atomic(request) && device_limits().atomics == 0) return {EINVAL, "the device has no atomics"};
  if (about_.type == IBV_QPT_UD &&
      (request.wr.ud.ah == nullptr || is_stale.load()(request.wr.ud.ah->context)))
    return {EINVAL, "wr.ud.ah is null, or has been destroyed"};
  if (request.opcode == IBV_WR_BIND_MW) {
    auto const &[window, key, range] = request.bind_mw;
    if (window == nullptr || is_stale.load()(window->context) ||
        (range.mr != nullptr && is_stale.load()(range.mr->context)))
      return {EINVAL, "its window or its region has been destroyed"};
  }
  if (is_local(request)) return {};
  if (static_cast<std::uint32_t>(request.num_sge) > about_.sizes.max_send_sge)
    return {ENOMEM, "num_sge is more than the QP's max_send_sge"};
  if (is_inline(request) && length_of(request) > about_.sizes.max_inline_data)
    return {ENOMEM, "it has IBV_SEND_INLINE, and more bytes than the QP's max_inline_data"};
  return {};
}

// An injected failure accepts the first half of the chain, since a real one may come at any request.
[[gnu::noinline]] int send_queue::post_rest(ibv_send_wr *request) {
  ibv_send_wr const *doomed = is_injected("ibv_post_send") ? request : nullptr;
  for (auto const *ahead = doomed; ahead != nullptr && ahead->next != nullptr; ahead = ahead->next->next)
    doomed = doomed->next;
  responder.begin_run();
  refusal refused;
  while (request != nullptr) {
    refused = request->opcode > IBV_WR_SEND_WITH_INV
                  ? refusal{EINVAL, "that opcode is unknown, or only for ibv_wr_*"}
                  : vet(*request);
    if (refused.code == 0 && posted_ == full_at_) refused = {ENOMEM, full};
    if (request == doomed) refused = {EIO, injected};
    if (refused.code != 0) {
      *bad_ = request;
      last_refusal = refused.why;
      break;
    }
    if (request->opcode == IBV_WR_BIND_MW) pending_.push_change(binding::of(*request));
    admit(*request);
    for (request = request->next; doomed == nullptr && is_warm(request);) {
      if (auto *const rest = cached.chains[request->opcode](*this, request);
          std::exchange(request, rest) == rest)
        break;
    }
  }
  finish_posting();
  return refused.code;
}

[[gnu::noinline]] int send_queue::post_any(ibv_send_wr *request, ibv_send_wr **bad) {
  completions_.guard.lock();
  bad_ = bad;
  return is_warm(request) ? post_chain(request) : post_rest(request);
}

int send_queue::post_whole(ibv_send_wr *request, std::uint32_t count, std::list<key_change> &changes) {
  completions_.guard.lock();
  refusal refused = is_injected("ibv_post_send") ? refusal{EIO, injected} : refusal();
  // What is warm has passed all that a builder does not check itself, but for the opcodes.
  for (auto const *each = request; each != nullptr && refused.code == 0; each = each->next) {
    if (!is_warm(each) || each->opcode >= IBV_WR_RDMA_READ) refused = vet(*each);
  }
  if (refused.code == 0 && count > full_at_ - posted_) refused = {ENOMEM, full};
  if (refused.code != 0) {
    last_refusal = refused.why;
    request = nullptr;
  } else {
    for (auto &change : changes) pending_.push_change(std::move(change));
  }
  responder.begin_run();
  while (request != nullptr) {
    auto *const rest = is_warm(request) ? cached.chains[request->opcode](*this, request) : request;
    if (rest == request) admit(*request);
    request = rest == request ? request->next : rest;
  }
  finish_posting();
  return refused.code;
}

void send_queue::finish_posting() {
  bool const is_unfinished =
      !pending_.empty() || owner_.row.state() == IBV_QPS_ERR || completions_.has_overrun();
  completions_.guard.unlock();
  if (is_unfinished) node_.scheduler.attend(owner_);
}

// Runs a request that has been vetted, or keeps it.
void send_queue::admit(ibv_send_wr const &request) {
  auto posted = request;
  if (device_quirks().reads_entry_zero && posted.num_sge == 0 && posted.sg_list != nullptr &&
      !is_inline(posted) && (posted.opcode == IBV_WR_RDMA_WRITE || posted.opcode == IBV_WR_RDMA_READ))
    posted.num_sge = 1;
  // Read first: whatever changes from here on begins another.
  auto const epoch = head_.epoch.load();
  warm_epoch_ = 0;
  if (must_wait(posted) || run(posted, posted_ + 1) == progress::waiting) {
    is_stranded_ |= full_at_ - posted_ == about_.sizes.max_send_wr && owner_.misses_flush();
    pending_.push(posted, {device_clock::now(), pending_.has_fills() ? std::nullopt : digest(posted)});
  } else if (responder.is_cacheable() && keys_epoch_ == epoch && owner_.row.state() == IBV_QPS_RTS &&
             !fault_injector::is_on() && !completions_.keeps_times() && !completions_.has_overrun()) {
    warm_epoch_ = epoch;
    mtu_bits_ = static_cast<std::uint32_t>(std::countr_zero(responder.link().mtu));
  }
  ++posted_;
}

bool send_queue::must_wait(ibv_send_wr const &request) {
  if (fault_injector::is_on() && fault_injector::instance().is_chaotic()) {
    auto &dice = fault_injector::instance();
    // The post ends by giving the pending requests a chance, so at least that one must pass.
    lateness_ = pending_.empty() ? 1 + dice.roll(2) * dice.roll(8) : std::max(lateness_, 1U);
    return true;
  }
  if (!pending_.empty() || owner_.row.state() != IBV_QPS_RTS) return true;
  // What a bind or a configuration asks is kept beside the pending queue.
  if (is_local(request)) return request.opcode != IBV_WR_LOCAL_INV;
  auto const *const far = about_.type != IBV_QPT_UD ? responder.far_link() : nullptr;
  return head_.links[completions_.device()].is_slow() || (far != nullptr && far->is_slow());
}

send_queue::progress send_queue::run(ibv_send_wr const &request, std::uint32_t sequence) {
  if (is_local(request)) return conclude(request, sequence, change_key(request), 0);
  auto result = gather(request);
  if (result.is_success()) result = execute(request, completions_.scratch.local);
  return conclude(request, sequence, result, completions_.scratch.local.length());
}

// Leaves the request's own bytes in the CQ's scratch list, and their regions in the cache.
outcome send_queue::gather(ibv_send_wr const &request) {
  if (auto const epoch = head_.epoch.load(); std::exchange(keys_epoch_, epoch) != epoch) local_keys_.clear();
  auto &[pieces, local] = completions_.scratch;
  std::uint32_t const rights = opcodes[request.opcode].fills_local_memory ? IBV_ACCESS_LOCAL_WRITE : 0;
  local.clear();
  for (auto const &[address, length, key] : list_of(request)) {
    if (is_inline(request)) {
      local.add(address, length);
    } else if (auto const &known = local_keys_.place_of(key);
               known.allows(key, address, length, key_cache::use_of(rights))) {
      local.add(reinterpret_cast<std::uint64_t>(known.at(address)), length);
    } else {
      pieces.clear();
      auto const *const wrong =
          translate(node_.segment, true, {key, address, length, owner_.about.domain, rights}, pieces);
      if (wrong != nullptr) return {IBV_WC_LOC_PROT_ERR, wrong};
      for (auto const &each : pieces) local.add(each.address(), each.size);
      if (!pieces.empty() && pieces.front().region.value() == key) {
        auto const &region = pieces.front().region;
        local_keys_.add(region, reinterpret_cast<std::byte const *>(region.address), IBV_ACCESS_LOCAL_WRITE);
      }
    }
  }
  if (is_atomic(request) && local.length() != sizeof(std::uint64_t))
    return {IBV_WC_LOC_LEN_ERR, "an atomic has 8 bytes"};
  if (local.length() > longest_) return {IBV_WC_LOC_LEN_ERR, "it is longer than the port allows"};
  return {};
}

// An unreliable request succeeds whatever the far end makes of it.
outcome send_queue::execute(ibv_send_wr const &request, local_bytes const &local) {
  auto const result = head_.links[completions_.device()].down ? outcome::unanswered("this end's link is down")
                      : about_.type == IBV_QPT_UD ? datagrams_.execute(request, local, owner_.about.qkey)
                                                  : responder.execute(request, local);
  if (about_.type == IBV_QPT_RC || result.is_success() || result.is_under_way()) return result;
  if (auto const *const watcher = observer::current.load())
    watcher->on_drop(about_.number, request, about_.type, result);
  return {};
}

outcome send_queue::change_key(ibv_send_wr const &request) {
  auto const result = request.opcode == IBV_WR_LOCAL_INV
                          ? node_.keys.invalidate(owner_.about, owner_.row, request.invalidate_rkey)
                          : std::visit([&](auto &change) { return node_.keys.apply(owner_.about, change); },
                                       pending_.front_change());
  if (result.is_busy) return outcome::under_way();
  return result.refusal != nullptr ? outcome(IBV_WC_MW_BIND_ERR, result.refusal) : outcome();
}

send_queue::progress send_queue::conclude(ibv_send_wr const &request, std::uint32_t sequence, outcome result,
                                          std::size_t length) {
  last_outcome = result;
  if (may_wait(result)) return progress::waiting;
  waiting_for_ = {};
  due_ = 0;
  if (!result.is_success()) owner_.row.fail(head_, owner_.row.now.load().incarnation);
  if (!result.is_success() || ((request.send_flags | always_set_flags_) & IBV_SEND_SIGNALED) != 0) {
    completions_.add({request.wr_id, result.status, opcodes[request.opcode].completes_as, this, sequence,
                      result.is_success() ? static_cast<std::uint32_t>(length) : 0});
  }
  return result.is_success() ? progress::done : progress::failed;
}

// Without chaos, a request is tried at every chance. The retry counts only say for how long.
bool send_queue::may_wait(outcome result) {
  constexpr std::uint8_t endless_rnr_retries = 7;
  bool const is_rnr = result.status == IBV_WC_RNR_RETRY_EXC_ERR;
  if (!is_rnr && result.status != IBV_WC_RETRY_EXC_ERR && !result.is_under_way()) return false;
  bool const is_new = std::exchange(waiting_for_, result).status != result.status;
  if (auto const *const watcher = observer::current.load(); watcher != nullptr && is_rnr && is_new)
    watcher->on_missing_receive(about_.number, rnr_delay(responder.rnr_timer()));
  if (is_rnr && fault_injector::is_on() && fault_injector::instance().is_chaotic())
    rnr_timer_end_ = clock::now() + rnr_delay(responder.rnr_timer());
  if (result.is_under_way() || (is_rnr ? retrying.rnr_retries == endless_rnr_retries : retrying.timeout == 0))
    return true;
  auto const now = clock::now();
  if (is_new) {
    deadline_ = now + (is_rnr ? rnr_delay(responder.rnr_timer()) * retrying.rnr_retries
                              : std::chrono::nanoseconds(std::int64_t{4096} << retrying.timeout) *
                                    (retrying.retries + 1));
  }
  return now < deadline_;
}

bool send_queue::advance(prompter who) {
  if (who == prompter::timer) lateness_ = 0;
  if (lateness_ != 0) {
    --lateness_;
    return pending_.empty();
  }
  auto &dice = fault_injector::instance();
  bool const is_chaotic = fault_injector::is_on() && dice.is_chaotic();
  // Before the try, so that what comes just after it rings.
  if (who != prompter::caller && !waiting_for_.is_success()) responder.ask_to_be_rung();
  responder.begin_run();
  while (owner_.row.state() == IBV_QPS_RTS && !pending_.empty() && lateness_ == 0 && is_due()) {
    if (is_chaotic && waiting_for_.status == IBV_WC_RNR_RETRY_EXC_ERR && clock::now() < rnr_timer_end_) break;
    bool const shuffles = is_chaotic && pending_.size() > 1 && dice.roll(2) == 1;
    if ((shuffles ? run_first_out_of_order() : run_first()) != progress::done) break;
    if (is_chaotic && who != prompter::timer) lateness_ = dice.roll(4) / 3;
  }
  if (owner_.row.state() == IBV_QPS_ERR) {
    owner_.raise_noted_events();
    if (is_stranded_) return true;
    for (; !pending_.empty(); pending_.pop()) {
      auto const &request = pending_.front();
      completions_.add(
          {request.wr_id, IBV_WC_WR_FLUSH_ERR, opcodes[request.opcode].completes_as, this, first_waiting()});
    }
  }
  return pending_.empty();
}

// A request's bytes take their time on each slow link in turn, and then arrive after both delays.
bool send_queue::is_due() {
  auto const &request = pending_.front();
  if (due_ == 0 && !is_local(request)) {
    auto *const near = &head_.links[completions_.device()];
    auto *const far = about_.type != IBV_QPT_UD ? responder.far_link() : nullptr;
    if (!near->is_slow() && (far == nullptr || !far->is_slow())) return true;
    auto const left = occupy(*near, pending_.front_notes().time, length_of(request));
    due_ = left + near->delay;
    if (far != nullptr && far != near)
      due_ = std::max(left, occupy(*far, pending_.front_notes().time, length_of(request))) + near->delay +
             far->delay;
  }
  return due_ == 0 || device_clock::now() >= due_;
}

// Of the bytes that it would send now, if anybody asks.
std::optional<std::size_t> send_queue::digest(ibv_send_wr const &request) {
  if (observer::current == nullptr || is_local(request) || is_inline(request) ||
      opcodes[request.opcode].fills_local_memory || owner_.row.state() == IBV_QPS_ERR ||
      !gather(request).is_success())
    return std::nullopt;
  std::size_t sum = 0;
  for (auto const part : completions_.scratch.local.parts())
    sum =
        sum * 31 + std::hash<std::string_view>()({reinterpret_cast<char const *>(part.data()), part.size()});
  return sum;
}

send_queue::progress send_queue::run_first() {
  // Before the run, after which the peer's answer may land in the buffer.
  auto const posted = pending_.front_notes().digest;
  bool const has_changed = posted && digest(pending_.front()).value_or(*posted) != posted;
  auto const result = run(pending_.front(), first_waiting());
  if (result == progress::done && has_changed)
    observer::current.load()->on_changed_bytes(about_.number, pending_.front(), about_.type);
  if (result != progress::waiting) pending_.pop();
  return result;
}

// The responder accepts a read in its turn, but its bytes move only after those of the unfenced sends and
// writes behind it. Our lock keeps the read's completion from being polled meanwhile.
send_queue::progress send_queue::run_first_out_of_order() {
  constexpr std::size_t longest_passed = 1U << 20;
  auto const read = pending_.front();
  if (read.opcode != IBV_WR_RDMA_READ || !gather(read).is_success() ||
      completions_.scratch.local.length() - 1 >= longest_passed)
    return run_first();
  auto const local = completions_.scratch.local;
  std::vector<std::byte> in_turn(local.length());
  local_bytes aside;
  aside.add(reinterpret_cast<std::uint64_t>(in_turn.data()), in_turn.size());
  auto result = conclude(read, first_waiting(), execute(read, aside), local.length());
  if (result != progress::waiting) pending_.pop();
  if (result != progress::done) return result;
  while (result == progress::done && !pending_.empty() && may_pass_a_read(pending_.front()) && is_due())
    result = run_first();
  if (!responder.read_again(read, local)) local.unpack(in_turn);
  return result;
}

void send_queue::clear() {
  pending_.clear();
  datagrams_.clear();
  responder.aim({});
  responder.set_next_psn(0);
  completions_.erase(*this);
  retire(posted_);
  warm_epoch_ = due_ = 0;
  waiting_for_ = {};
  is_stranded_ = false;
  last_outcome = {};
}

}  // namespace soft
