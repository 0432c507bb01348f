#include "queue/queue_pair.h"

// The short way for the commonest requests: one entry, one packet, ordinary keys, memory that we can map.
// It makes every check that a visit does, and can only succeed. Whatever it doubts it leaves untouched, for
// a visit to run or refuse.
//
// A request that is `Lone`, in no chain, has its own copy of this code, without the loop and the calls that
// learn keys. That copy leaves its doubts to the other.
namespace soft {
namespace {

// How many cache lines a chain of sends fetches ahead, so that their misses overlap.
constexpr std::uint32_t chain_lead = 8;
constexpr std::uint32_t slots_in_a_line = shared::cache_line / sizeof(shared::receive_slot);
constexpr std::uint32_t longest_carried = sizeof(shared::completion::message);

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

// Whether we may touch a range of the target's, and have it mapped. The seat must name the key that it knows.
template <bool Lone>
[[gnu::always_inline]] inline bool reaches(express_route const &route, known_key &key, ibv_sge const &range,
                                           std::uint32_t right) {
  return key.admits<!Lone>(range, right | known_key::mapped, [&] { route.learn_to_reach(key, range.lkey); });
}

template <ibv_wr_opcode Opcode, bool Lone>
[[gnu::always_inline]] inline bool run_one_sided(express_route &route, ibv_send_wr const &request,
                                                 std::byte *local, std::uint32_t length) {
  auto const address = request.wr.rdma.remote_addr;
  auto &key = route.remote_key;
  // Atomics on memory that others cannot map take a lock, even when it is our own.
  constexpr auto needs = right_for(Opcode) | (is_atomic(Opcode) ? known_key::in_a_file : 0);
  if (!reaches<Lone>(route, key, {address, length, rkey_of<Opcode>(request)}, needs)) [[unlikely]]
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

// A message that its completion will carry is only checked. A longer one is moved.
template <bool Carried, bool Lone>
[[gnu::always_inline]] inline bool place_message(express_route &route, ibv_sge const &room,
                                                 std::byte const *local, std::uint32_t length) {
  if (room.length < length) [[unlikely]]
    return false;
  ibv_sge const range{room.addr, length, room.lkey};
  auto &key = route.receive_key;
  if (Carried)
    return key.admits<!Lone>(range, IBV_ACCESS_LOCAL_WRITE, [&] { route.learn_receive_key(range.lkey); });
  route.announce(range.lkey);
  if (!reaches<Lone>(route, key, range, IBV_ACCESS_LOCAL_WRITE)) return false;
  copy_in_order(key.at(range.addr), local, length);
  return true;
}

template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
[[gnu::always_inline]] inline bool run_two_sided(express_route &route, connection const &link,
                                                 completion_writer &writer, ibv_send_wr const &request,
                                                 std::byte *local, std::uint32_t length) {
  using shared::receive_slot;
  auto &receives = *route.receives;
  auto const ticket = receives.taken.load(std::memory_order_relaxed) + 1;
  auto const index = (ticket - 1) & receives.mask;
  auto const &slot = route.slots[index];
  // Pairs with the store in receive_queue::post().
  auto const state = slot.state.load(std::memory_order_acquire);
  if (is_message(Opcode) ? state != receive_slot::posted(ticket, 1)
                         : receive_slot::ticket_of(state) != ticket) [[unlikely]] {
    return false;
  }
  auto const prefetch_slots = [&](std::uint32_t lines) {
    __builtin_prefetch(&route.slots[(index + lines * slots_in_a_line) & receives.mask]);
  };
  route.posts_ahead = slot.is_ahead;
  if (route.posts_ahead) prefetch_slots(1);
  if (!Lone && request.next != nullptr) {
    prefetch_slots(chain_lead);
    writer.prefetch_ahead(chain_lead);
  }
  // Other initiators may need the CQ while we copy.
  if (!Carried && length > visit::long_copy) writer.finish();
  if (is_message(Opcode) ? !place_message<Carried, Lone>(route, slot.only, local, length)
                         : !run_one_sided<Opcode, Lone>(route, request, local, length)) [[unlikely]] {
    return false;
  }
  constexpr bool has_immediate = Opcode != IBV_WR_SEND;
  auto const fill = [&](shared::completion &entry) __attribute__((always_inline)) {
    if (Carried) copy_short(entry.message.data(), local, length);
    entry.about = {.queue_pair = link.target.index,
                   .ticket = ticket,
                   .length = length,
                   .immediate = has_immediate ? request.imm_data : 0,
                   .source = link.own_number,
                   .slot = static_cast<std::uint16_t>(index),
                   .status = IBV_WC_SUCCESS,
                   .opcode = is_message(Opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                   .flags = has_immediate ? IBV_WC_WITH_IMM : 0,
                   .carries = Carried ? shared::cargo::message : shared::cargo::none};
  };
  writer.add((request.send_flags & IBV_SEND_SOLICITED) != 0, fill,
             [&] { settle_own_receive(receives, ticket); });
  return true;
}

}  // namespace

void send_queue::learn_local_key(std::uint32_t key) {
  local_key_.learn(node_.segment, state_.domain, key, known_key::in_our_process);
}

// Finds a request's own bytes, if it has one entry, of one packet, that it may use.
template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
[[gnu::always_inline]] inline bool send_queue::find_local(ibv_send_wr const &request, std::byte *&bytes,
                                                          std::uint32_t &length) {
  if (request.num_sge != 1) [[unlikely]]
    return false;
  auto const &entry = *request.sg_list;
  length = entry.length;
  if (is_atomic(Opcode) ? length != sizeof(std::uint64_t) : length - 1 >= longest_express_) [[unlikely]]
    return false;
  if (is_message(Opcode) && (length <= longest_carried) != Carried) [[unlikely]]
    return false;
  constexpr bool fills = opcodes[Opcode].fills_local_memory;
  if (!fills && SOFT_LIKELY((request.send_flags & IBV_SEND_INLINE) != 0)) {
    bytes = reinterpret_cast<std::byte *>(entry.addr);
    return length <= sizes_.max_inline_data;
  }
  ibv_sge const range{entry.addr, length, entry.lkey};
  if (!local_key_.admits<!Lone>(range, fills ? IBV_ACCESS_LOCAL_WRITE : 0,
                                [&] { learn_local_key(range.lkey); })) [[unlikely]] {
    return false;
  }
  bytes = local_key_.at(range.addr);
  return true;
}

// Runs the requests of one kind at the head of a chain, as far as it can, and gives the rest.
template <ibv_wr_opcode Opcode, bool Carried, bool Lone, class Run>
[[gnu::always_inline]] inline ibv_send_wr *send_queue::run_express(ibv_send_wr *request, Run run) {
  auto const full = retired_ + sizes_.max_send_wr;
  auto posted = posted_;
  while (posted != full) [[likely]] {
    std::byte *local = nullptr;
    std::uint32_t length = 0;
    if (!find_local<Opcode, Carried, Lone>(*request, local, length) || !run(*request, local, length))
        [[unlikely]]
      break;
    ++posted;
    if (__builtin_expect(((request->send_flags | always_set_flags_) & IBV_SEND_SIGNALED) != 0, Lone) &&
        !completions_.add_success({request->wr_id, &owner_, posted, length, IBV_WC_SUCCESS,
                                   opcodes[Opcode].completes_as})) [[unlikely]] {
      owner_.call_service();
    }
    request = Lone ? nullptr : request->next;
    if (request == nullptr || request->opcode != Opcode) break;
  }
  link.next_psn += posted - std::exchange(posted_, posted);
  express_.target->expected_psn.store(link.next_psn, std::memory_order_relaxed);
  return request;
}

template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
[[gnu::always_inline]] inline ibv_send_wr *send_queue::run_express(ibv_send_wr *request) {
  auto &route = express_;
  if constexpr (takes_receive(Opcode)) {
    if (route.receives == nullptr) [[unlikely]]
      return request;
    completion_writer writer(node_.identity, *route.host, *route.segment, *route.completions);
    if (Carried) {
      writer.lock();
      writer.prefetch_ahead(0);
    }
    auto *const rest = run_express<Opcode, Carried, Lone>(
        request,
        [&](ibv_send_wr const &each, std::byte *local, std::uint32_t length) __attribute__((always_inline)) {
          return run_two_sided<Opcode, Carried, Lone>(route, link, writer, each, local, length);
        });
    if (auto const *const next = writer.next_entry(); next != nullptr && rest != request) {
      auto const &receives = *route.receives;
      auto const *const slot = &route.slots[receives.taken.load(std::memory_order_relaxed) & receives.mask];
      // A hint that has been followed means that this answers a message. A peer that posts its receive only
      // after its send would keep us waiting for that line anyway.
      if (Carried && !hint.is_set() && route.posts_ahead) owner_.receive_completions().lull.begin(next, slot);
      hint.leave(next, slot);
    }
    writer.finish();
    if (writer.needs_attention()) [[unlikely]]
      link.call_owner();
    return rest;
  } else {
    return run_express<Opcode, false, Lone>(
        request, [&](ibv_send_wr const &each, std::byte *local, std::uint32_t length) __attribute__((
                     always_inline)) { return run_one_sided<Opcode, Lone>(route, each, local, length); });
  }
}

// Takes our seat, runs what it can if the target is as it was, and gives the rest.
template <ibv_wr_opcode Opcode, bool Carried, bool Lone>
[[gnu::always_inline]] inline ibv_send_wr *send_queue::sit_and_run(ibv_send_wr *request) {
  auto const &route = express_;
  auto const digest = is_message(Opcode) ? 0 : shared::visitor::digest(rkey_of<Opcode>(*request));
  std::uint64_t free = 0;
  if (!SOFT_LIKELY(route.is_open() && state_.state.load() == IBV_QPS_RTS &&
                   route.seat->word.compare_exchange_strong(free, route.word | digest)))
    return request;
  auto const &target = *route.target;
  if (SOFT_LIKELY(
          target.accepts_requests() && target.regular.load(std::memory_order_relaxed) == link.own_number &&
          route.segment->is_reachable() &&
          (is_message(Opcode) || (target.access.load(std::memory_order_relaxed) & right_for(Opcode)) != 0))) {
    request = run_express<Opcode, Carried, Lone>(request);
  }
  // Pairs with the loads in identity::wait_while_seated().
  route.seat->word.store(0, std::memory_order_release);
  return request;
}

// For a chain, or a lone request whose key is not known. Takes over the lock from its caller.
template <ibv_wr_opcode Opcode, bool Carried>
[[gnu::noinline]] int send_queue::post_express_locked(ibv_send_wr *request, ibv_send_wr **bad) {
  if (auto *const rest = sit_and_run<Opcode, Carried, false>(request); rest != nullptr) [[unlikely]]
    return post_locked(rest, bad);
  completions_.guard.unlock();
  return 0;
}

template <ibv_wr_opcode Opcode, bool Carried>
[[gnu::always_inline]] inline int send_queue::post_express_as(ibv_send_wr *request, ibv_send_wr **bad) {
  completions_.guard.lock();
  if (!SOFT_LIKELY(request->next == nullptr && (sit_and_run<Opcode, Carried, true>(request) == nullptr)))
    return post_express_locked<Opcode, Carried>(request, bad);
  completions_.guard.unlock();
  return 0;
}

template <ibv_wr_opcode Opcode>
int send_queue::post_express(send_queue &self, ibv_send_wr *request, ibv_send_wr **bad) {
  if constexpr (is_message(Opcode)) {
    if (SOFT_LIKELY(request->num_sge == 1 && request->sg_list->length <= longest_carried))
      return self.post_express_as<Opcode, true>(request, bad);
  }
  return self.post_express_as<Opcode, false>(request, bad);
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
