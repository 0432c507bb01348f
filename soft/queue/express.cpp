#include "queue/queue_pair.h"

// The short way for the commonest requests: one entry, one packet, ordinary keys, memory that we can map.
// It makes every check that a visit does, and can only succeed. Whatever it doubts it leaves untouched, for
// a visit to run or refuse.
namespace soft {
namespace {

constexpr bool is_message(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
}
constexpr bool takes_receive(ibv_wr_opcode opcode) {
  return is_message(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}
constexpr bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

constexpr std::uint32_t right_for(ibv_wr_opcode opcode) {
  if (is_atomic(opcode)) return IBV_ACCESS_REMOTE_ATOMIC;
  return opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

template <ibv_wr_opcode Opcode>
std::uint32_t rkey_of(ibv_send_wr const &request) {
  return is_atomic(Opcode) ? request.wr.atomic.rkey : request.wr.rdma.rkey;
}

// Whether we may touch a range of the target's, and have it mapped. The seat must name the key.
[[gnu::always_inline]] inline bool reaches(express_route const &route, known_key &key, ibv_sge const &range,
                                           std::uint32_t right) {
  return key.admits(*route.segment, route.domain, range, right | known_key::mapped,
                    [&route](shared::key const &row) { return route.host->map(row); });
}

// Says which key we are about to check.
[[gnu::always_inline]] inline void announce(express_route const &route, std::uint32_t key) {
  auto const word = route.word | shared::visitor::digest(key);
  // We alone write a seat that we hold.
  if (route.seat->word.load(std::memory_order_relaxed) != word) route.seat->word = word;
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_one_sided(express_route &route, ibv_send_wr const &request,
                                                 std::byte *local, std::uint32_t length) {
  auto const address = request.wr.rdma.remote_addr;
  auto &key = route.remote_key;
  // Atomics on memory that others cannot map take a lock, even when it is our own.
  constexpr auto needs = right_for(Opcode) | (is_atomic(Opcode) ? known_key::in_a_file : 0);
  if (!reaches(route, key, {address, length, rkey_of<Opcode>(request)}, needs)) [[unlikely]]
    return false;
  auto *const remote = key.at(address);
  if constexpr (is_atomic(Opcode)) {
    if ((address | reinterpret_cast<std::uintptr_t>(remote)) % sizeof(std::uint64_t) != 0) [[unlikely]]
      return false;
    std::atomic_ref const word(*reinterpret_cast<std::uint64_t *>(remote));
    auto before = request.wr.atomic.compare_add;
    if constexpr (Opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      before = word.fetch_add(before);
    } else {
      word.compare_exchange_strong(before, request.wr.atomic.swap);
    }
    std::memcpy(local, &before, sizeof before);
  } else if constexpr (Opcode == IBV_WR_RDMA_READ) {
    copy_bytes(local, remote, length);
  } else {
    copy_in_order(remote, local, length);
  }
  return true;
}

// Moves a message that is too long for its completion. A short one is only checked.
[[gnu::always_inline]] inline bool place_message(express_route &route, taken_receive const &taken,
                                                 std::byte const *local, std::uint32_t length) {
  if (taken.scatter_list.size() != 1 || taken.scatter_list.front().length < length) [[unlikely]]
    return false;
  auto const &entry = taken.scatter_list.front();
  ibv_sge const range{entry.addr, length, entry.lkey};
  auto &key = route.receive_key;
  if (length <= sizeof(shared::completion::message))
    return key.admits(*route.segment, route.domain, range, IBV_ACCESS_LOCAL_WRITE, known_key::nowhere);
  announce(route, range.lkey);
  if (!reaches(route, key, range, IBV_ACCESS_LOCAL_WRITE)) return false;
  copy_in_order(key.at(range.addr), local, length);
  return true;
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_two_sided(express_route &route, connection const &link,
                                                 completion_writer &writer, ibv_send_wr const &request,
                                                 std::byte *local, std::uint32_t length) {
  auto const taken = peek_own_receive(*route.segment, *route.receives);
  if (!taken) [[unlikely]]
    return false;
  // Other initiators may need the CQ while we copy.
  if (length > visit::long_copy) writer.finish();
  if (is_message(Opcode) ? !place_message(route, *taken, local, length)
                         : !run_one_sided<Opcode>(route, request, local, length)) [[unlikely]] {
    return false;
  }
  bool const is_carried = is_message(Opcode) && length <= sizeof(shared::completion::message);
  constexpr bool has_immediate = Opcode != IBV_WR_SEND;
  auto const fill = [&](shared::completion &entry) __attribute__((always_inline)) {
    if (is_carried) copy_short(entry.message.data(), local, length);
    entry.about = {.queue_pair = link.target.index,
                   .ticket = taken->ticket,
                   .length = length,
                   .immediate = has_immediate ? request.imm_data : 0,
                   .source = link.own_number,
                   .slot = taken->slot,
                   .status = IBV_WC_SUCCESS,
                   .opcode = is_message(Opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                   .flags = has_immediate ? IBV_WC_WITH_IMM : 0,
                   .carries = is_carried ? shared::cargo::message : shared::cargo::none};
  };
  writer.add((request.send_flags & IBV_SEND_SOLICITED) != 0, fill,
             [&] { settle_own_receive(*route.receives, taken->ticket); });
  return true;
}

}  // namespace

// The request's own bytes: empty unless it has one entry, of one packet, that it may use.
template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline std::span<std::byte> send_queue::find_local(ibv_send_wr const &request) {
  if (request.num_sge != 1) [[unlikely]]
    return {};
  auto const [address, length, lkey] = *request.sg_list;
  if (is_atomic(Opcode) ? length != sizeof(std::uint64_t) : length - 1 >= longest_express_) [[unlikely]]
    return {};
  constexpr bool fills = opcodes[Opcode].fills_local_memory;
  if (!fills && (request.send_flags & IBV_SEND_INLINE) != 0)
    return {reinterpret_cast<std::byte *>(address), length <= sizes_.max_inline_data ? length : 0};
  if (!local_key_.admits(node_.segment, state_.domain, {address, length, lkey},
                         fills ? IBV_ACCESS_LOCAL_WRITE : 0, known_key::in_our_process)) [[unlikely]] {
    return {};
  }
  return {local_key_.at(address), length};
}

// Runs the requests of one opcode at the head of a chain, as far as it can, and gives the rest.
template <ibv_wr_opcode Opcode, class Run>
[[gnu::always_inline]] inline ibv_send_wr *send_queue::run_express(ibv_send_wr *request, Run run) {
  while (!is_full()) [[likely]] {
    auto const local = find_local<Opcode>(*request);
    auto const length = static_cast<std::uint32_t>(local.size());
    if (local.empty() || !run(*request, local.data(), length)) [[unlikely]]
      break;
    ++posted_;
    ++link.next_psn;
    if (((request->send_flags | always_set_flags_) & IBV_SEND_SIGNALED) != 0 &&
        !completions_.add_success({request->wr_id, &owner_, posted_, length, IBV_WC_SUCCESS,
                                   opcodes[Opcode].completes_as})) [[unlikely]] {
      owner_.call_service();
    }
    request = request->next;
    if (request == nullptr || request->opcode != Opcode) break;
    if (!is_message(Opcode) && !express_.remote_key.is(rkey_of<Opcode>(*request))) [[unlikely]]
      announce(express_, rkey_of<Opcode>(*request));
  }
  express_.target->expected_psn.store(link.next_psn, std::memory_order_relaxed);
  return request;
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline ibv_send_wr *send_queue::run_express(ibv_send_wr *request) {
  auto &route = express_;
  if constexpr (takes_receive(Opcode)) {
    if (route.receives == nullptr) return request;
    completion_writer writer(node_.identity, *route.host, *route.completions);
    request = run_express<Opcode>(request, [&](ibv_send_wr const &each, std::byte *local,
                                               std::uint32_t length) __attribute__((always_inline)) {
      if (each.next != nullptr) writer.prefetch_ahead();
      return run_two_sided<Opcode>(route, link, writer, each, local, length);
    });
    if (auto const *const next = writer.next_entry())
      hint.leave(next, &next_own_receive(*route.segment, *route.receives));
    writer.finish();
    if (writer.needs_attention()) [[unlikely]]
      link.call_owner();
    return request;
  } else {
    return run_express<Opcode>(request, [&](ibv_send_wr const &each, std::byte *local, std::uint32_t length)
                                            __attribute__((always_inline)) {
                                              return run_one_sided<Opcode>(route, each, local, length);
                                            });
  }
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline int send_queue::post_express_as(ibv_send_wr *request, ibv_send_wr **bad) {
  completions_.guard.lock();
  auto const &route = express_;
  auto const digest = is_message(Opcode) ? 0 : shared::visitor::digest(rkey_of<Opcode>(*request));
  std::uint64_t free = 0;
  if (route.is_open() && state_.state.load() == IBV_QPS_RTS &&
      route.seat->word.compare_exchange_strong(free, route.word | digest)) [[likely]] {
    auto const &target = *route.target;
    if (target.accepts_requests() && target.regular.load(std::memory_order_relaxed) == link.own_number &&
        route.segment->is_reachable() &&
        (is_message(Opcode) || (target.access.load(std::memory_order_relaxed) & right_for(Opcode)) != 0))
        [[likely]] {
      request = run_express<Opcode>(request);
    }
    // Pairs with the loads in identity::wait_while_seated().
    route.seat->word.store(0, std::memory_order_release);
  }
  if (request != nullptr) [[unlikely]]
    return post_locked(request, bad);
  completions_.guard.unlock();
  return 0;
}

// Indexed by opcode.
constinit std::array<send_queue::poster, common_opcodes> const send_queue::express_posters{
    post_express<IBV_WR_RDMA_WRITE>,
    post_express<IBV_WR_RDMA_WRITE_WITH_IMM>,
    post_express<IBV_WR_SEND>,
    post_express<IBV_WR_SEND_WITH_IMM>,
    post_express<IBV_WR_RDMA_READ>,
    post_express<IBV_WR_ATOMIC_CMP_AND_SWP>,
    post_express<IBV_WR_ATOMIC_FETCH_AND_ADD>};

[[gnu::noinline]] int send_queue::post_with_care(ibv_send_wr *request, ibv_send_wr **bad) {
  node_.scheduler.nudge(prompter::caller);
  if (is_common(request) && !hostility::is_on()) return express_posters[request->opcode](*this, request, bad);
  completions_.guard.lock();
  return post_locked(request, bad);
}

}  // namespace soft
