// The requests that hit the caches: one entry, on regions that an earlier request has had checked. They can
// only succeed. Whatever misses is left untouched, for send_queue::run() to check, and to cache or refuse.
#include "engine/work_queues.h"

namespace soft {

using shm::receive_slot;

// The first hazard slot of the target, for as long as a chain writes there.
class chain_hazard {
 public:
  explicit chain_hazard(responder::validated const &far) : far_(far) {}

  // A receive may be looked at only under a hazard, and only a ring's is cached.
  [[gnu::always_inline]] bool may_begin(ibv_wr_opcode opcode) {
    return !opcodes[opcode].takes_receive || (far_.slots != nullptr && name(far_.hazard));
  }

  // Tells whether all that is cached still holds.
  [[gnu::always_inline]] bool name(std::uint64_t word) {
    if (word == 0) __builtin_unreachable();
    if (word == held_) return true;
    if (auto before = held_; !far_.row->hazards[0].compare_exchange_strong(before, word)) [[unlikely]] {
      held_ = 0;
      return false;
    }
    held_ = word;
    return far_.holds();
  }
  [[gnu::always_inline]] void release() const {
    // Pairs with the loads in hazard::is_held().
    if (held_ != 0) far_.row->hazards[0].store(0, std::memory_order_release);
  }

 private:
  responder::validated const &far_;
  std::uint64_t held_ = 0;
};

namespace {

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_one_sided(responder::validated const &far, chain_hazard &hazard,
                                                 ibv_send_wr const &request, std::byte *local,
                                                 std::uint32_t length) {
  constexpr auto right = opcodes[Opcode].right;
  auto const key = right == IBV_ACCESS_REMOTE_ATOMIC ? request.wr.atomic.rkey : request.wr.rdma.rkey;
  auto const address = request.wr.rdma.remote_addr;
  auto const &region = far.keys.place_of(key);
  if (!region.allows(key, address, length, key_cache::use_of(right))) return false;
  auto *const remote = region.at(address);
  if constexpr (Opcode == IBV_WR_RDMA_READ) {
    if (!far.holds()) [[unlikely]]
      return false;
    length <= longest_short_copy ? copy_short(local, remote, length) : copy_in_order(local, remote, length);
    std::atomic_thread_fence(std::memory_order_acquire);  // keeps the second look behind the copy
    return far.holds();
  }
  if (!hazard.name(region.hazard)) [[unlikely]]
    return false;
  if constexpr (right == IBV_ACCESS_REMOTE_WRITE) {
    copy_in_order(remote, local, length);
    return true;
  }
  if (length != sizeof(std::uint64_t) || (address | reinterpret_cast<std::uintptr_t>(remote)) % length != 0)
      [[unlikely]]
    return false;
  auto const before = apply_atomic(Opcode, remote, request.wr.atomic.compare_add, request.wr.atomic.swap);
  std::memcpy(local, &before, sizeof before);
  return true;
}

// Leaves in `form` where the message is, unless it misses.
[[gnu::always_inline]] inline bool place_message(responder::validated const &far, chain_hazard &hazard,
                                                 receive_slot &slot, std::byte const *local,
                                                 std::uint32_t length, std::uint64_t &form) {
  auto const [address, room, key] = slot.only;
  auto const &region = far.keys.place_of(key);
  if (length > room) [[unlikely]]
    return false;
  if (length <= slot.message.size()) [[likely]] {
    if (!region.allows(key, address, length, key_cache::write_by_owner)) return false;
    copy_short(slot.message.data(), local, length);
    form = receive_slot::direct;
    return true;
  }
  if (!region.allows(key, address, length, key_cache::local_write) || !hazard.name(region.hazard))
    return false;
  copy_in_order(region.at(address), local, length);
  return true;
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_two_sided(responder::validated const &far, chain_hazard &hazard,
                                                 ibv_send_wr const &request, std::byte *local,
                                                 std::uint32_t length, receive_queue &replies) {
  auto const taken = far.row->taken.load(std::memory_order_relaxed);
  auto &slot = far.slots[taken & far.mask];
  // Pairs with the store in receive_queue::post_to_ring().
  auto const state = slot.state.load(std::memory_order_acquire);
  auto result = completion_of(Opcode);
  if constexpr (Opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    if ((state & receive_slot::posted) == 0 || !run_one_sided<Opcode>(far, hazard, request, local, length))
      return false;
  } else {
    if ((state & ~std::uint64_t{receive_slot::ahead}) != (1 << 8 | receive_slot::posted)) [[unlikely]]
      return false;
    if (!place_message(far, hazard, slot, local, length, result.form)) [[unlikely]]
      return false;
  }
  slot.length = length;
  slot.immediate = Opcode != IBV_WR_SEND ? request.imm_data : 0;
  // Pairs with the load in receive_queue::take().
  slot.state.store(result.state(far.completions->arrived.load(std::memory_order_relaxed)),
                   std::memory_order_release);
  far.row->taken.store(taken + 1, std::memory_order_relaxed);
  replies.reply_slot.store(&slot + 1, std::memory_order_relaxed);
  return true;
}

}  // namespace

// `Longest` bounds a request that is alone, so that its code needs no loop and no call.
template <ibv_wr_opcode Opcode, std::uint32_t Longest>
[[gnu::always_inline]] inline bool send_queue::run_one(ibv_send_wr const &request, chain_hazard &hazard,
                                                       unsigned &flags) {
  constexpr auto facts = opcodes[Opcode];
  auto const &far = responder.known;
  if (posted_ == full_at_ || request.num_sge != 1) [[unlikely]]
    return false;
  auto const [address, length, key] = *request.sg_list;
  if (length - 1 >= (Longest != 0 ? Longest : longest_)) [[unlikely]]
    return false;
  auto *local = reinterpret_cast<std::byte *>(address);
  if (!facts.fills_local_memory && (request.send_flags & IBV_SEND_INLINE) != 0) [[likely]] {
    if (length > about_.sizes.max_inline_data) [[unlikely]]
      return false;
  } else {
    auto const &region = local_keys_.place_of(key);
    if (!region.allows(key, address, length,
                       facts.fills_local_memory ? key_cache::local_write : key_cache::local_read))
      return false;
    local = region.at(address);
  }
  if (!(facts.takes_receive ? run_two_sided<Opcode>(far, hazard, request, local, length, owner_.receives)
                            : run_one_sided<Opcode>(far, hazard, request, local, length))) [[unlikely]]
    return false;
  // A reader that has been stopped may store this in a later incarnation, whose tag it lacks.
  responder.psn += Longest != 0 ? 1 : ((length - 1) >> mtu_bits_) + 1;
  if (Longest != 0) far.row->expected_psn.store(responder.psn, std::memory_order_relaxed);
  auto const sequence = ++posted_;
  flags |= request.send_flags;
  if (((request.send_flags | always_set_flags_) & IBV_SEND_SIGNALED) == 0) return true;
  if (Longest != 0 || completions_.has_sure_room()) [[likely]] {
    completions_.append({request.wr_id, IBV_WC_SUCCESS, facts.completes_as, this, sequence, length});
  } else {
    completions_.add({request.wr_id, IBV_WC_SUCCESS, facts.completes_as, this, sequence, length});
  }
  return true;
}

// What follows `count` requests that have run.
template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline void send_queue::end_run(std::uint32_t count, chain_hazard const &hazard,
                                                       unsigned flags) {
  if (opcodes[Opcode].takes_receive) responder.count_arrivals(count);
  hazard.release();
  if (opcodes[Opcode].takes_receive) responder.announce((flags & IBV_SEND_SOLICITED) != 0);
}

template <ibv_wr_opcode Opcode>
ibv_send_wr *send_queue::run_cached(send_queue &self, ibv_send_wr *request) {
  chain_hazard hazard(self.responder.known);
  auto const first = self.posted_;
  unsigned flags = 0;
  if (hazard.may_begin(Opcode)) [[likely]] {
    while (self.run_one<Opcode, 0>(*request, hazard, flags) && (request = request->next) != nullptr &&
           request->opcode == Opcode)
      continue;
  }
  if (self.posted_ == first) [[unlikely]] {
    hazard.release();
    return request;
  }
  self.responder.known.row->expected_psn.store(self.responder.psn, std::memory_order_relaxed);
  self.end_run<Opcode>(self.posted_ - first, hazard, flags);
  return request;
}

template <ibv_wr_opcode Opcode>
int send_queue::post_alone(send_queue &self, ibv_send_wr *request) {
  chain_hazard hazard(self.responder.known);
  unsigned flags = 0;
  if (!self.completions_.has_sure_room() || !hazard.may_begin(Opcode) ||
      !self.run_one<Opcode, longest_short_copy>(*request, hazard, flags)) [[unlikely]] {
    hazard.release();
    return self.post_chain(request);
  }
  self.end_run<Opcode>(1, hazard, flags);
  self.completions_.guard.unlock();
  return 0;
}

[[gnu::noinline]] int send_queue::post_chain(ibv_send_wr *request) {
  request = cached.chains[request->opcode](*this, request);
  if (request != nullptr) [[unlikely]]
    return post_rest(request);
  completions_.guard.unlock();
  return 0;
}

constinit send_queue::runners const send_queue::cached =
    []<std::size_t... Opcode>(std::index_sequence<Opcode...>) {
      return runners{{post_alone<static_cast<ibv_wr_opcode>(Opcode)>...},
                     {run_cached<static_cast<ibv_wr_opcode>(Opcode)>...}};
    }(std::make_index_sequence<cached_opcodes>());

}  // namespace soft
