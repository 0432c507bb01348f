// The requests that hit the caches: one entry, on regions that an earlier request has had checked. They can
// only succeed. Whatever misses is left untouched, for send_queue::run() to check, and to cache or refuse.
#include "engine/send_queue.h"
#include "os/prefetch.h"

namespace soft {
namespace {

using shm::receive_slot;

// The first hazard slot of the target, for as long as a chain writes there.
class chain_hazard {
 public:
  explicit chain_hazard(responder::validated const &far) : far_(far) {}

  // Tells whether all that is cached still holds.
  [[gnu::always_inline]] bool name(std::uint64_t word) {
    if (word == held_) return true;
    if (!far_.row->hazards[0].compare_exchange_strong(held_, word)) [[unlikely]] {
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

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_one_sided(responder::validated const &far, chain_hazard &hazard,
                                                 ibv_send_wr const &request, std::byte *local,
                                                 std::uint32_t length) {
  constexpr auto right = opcodes[Opcode].right;
  auto const key = right == IBV_ACCESS_REMOTE_ATOMIC ? request.wr.atomic.rkey : request.wr.rdma.rkey;
  auto const address = request.wr.rdma.remote_addr;
  auto const &region = far.keys.place_of(key);
  if (!region.allows(key, address, length, right | key_cache::mapped)) return false;
  auto *const remote = region.at(address);
  if constexpr (Opcode == IBV_WR_RDMA_READ) {
    if (!far.holds()) [[unlikely]]
      return false;
    copy_bytes(local, remote, length);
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

// Tells where the message is, unless it misses.
[[gnu::always_inline]] inline std::optional<std::uint64_t> place_message(responder::validated const &far,
                                                                         chain_hazard &hazard,
                                                                         receive_slot &slot,
                                                                         std::byte const *local,
                                                                         std::uint32_t length) {
  auto const [address, room, key] = slot.only;
  auto const &region = far.keys.place_of(key);
  if (length > room) [[unlikely]]
    return std::nullopt;
  if (length <= slot.message.size()) [[likely]] {
    if (!region.allows(key, address, length, IBV_ACCESS_LOCAL_WRITE | key_cache::in_place))
      return std::nullopt;
    copy_short(slot.message.data(), local, length);
    return receive_slot::direct;
  }
  if (!region.allows(key, address, length, IBV_ACCESS_LOCAL_WRITE | key_cache::mapped) ||
      !hazard.name(region.hazard))
    return std::nullopt;
  copy_in_order(region.at(address), local, length);
  return 0;
}

template <ibv_wr_opcode Opcode>
[[gnu::always_inline]] inline bool run_two_sided(responder::validated const &far, chain_hazard &hazard,
                                                 ibv_send_wr const &request, std::byte *local,
                                                 std::uint32_t length) {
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
    auto const form = place_message(far, hazard, slot, local, length);
    if (!form) [[unlikely]]
      return false;
    result.form = *form;
  }
  slot.length = length;
  slot.immediate = Opcode != IBV_WR_SEND ? request.imm_data : 0;
  // Pairs with the load in receive_queue::take().
  slot.state.store(result.state(far.completions->arrived.load(std::memory_order_relaxed)),
                   std::memory_order_release);
  far.row->taken.store(taken + 1, std::memory_order_relaxed);
  return true;
}

}  // namespace

template <ibv_wr_opcode Opcode>
ibv_send_wr *send_queue::run_cached(send_queue &self, ibv_send_wr *request) {
  constexpr auto facts = opcodes[Opcode];
  auto const &far = self.responder.known;
  chain_hazard hazard(far);
  if (facts.takes_receive && (far.slots == nullptr || !hazard.name(far.hazard))) [[unlikely]] {
    hazard.release();
    return request;
  }
  auto const first = self.posted_;
  unsigned flags = 0;
  do {
    if (self.posted_ == self.full_at_ || request->num_sge != 1) [[unlikely]]
      break;
    auto const [address, length, key] = *request->sg_list;
    auto *local = reinterpret_cast<std::byte *>(address);
    if (!facts.fills_local_memory && (request->send_flags & IBV_SEND_INLINE) != 0) [[likely]] {
      if (length - 1 >= self.about_.sizes.max_inline_data) [[unlikely]]
        break;
    } else {
      auto const &region = self.local_keys_.place_of(key);
      if (length - 1 >= self.longest_ ||
          !region.allows(key, address, length, facts.fills_local_memory ? IBV_ACCESS_LOCAL_WRITE : 0))
          [[unlikely]]
        break;
      local = region.at(address);
    }
    if (!(facts.takes_receive ? run_two_sided<Opcode>(far, hazard, *request, local, length)
                              : run_one_sided<Opcode>(far, hazard, *request, local, length))) [[unlikely]]
      break;
    self.responder.psn += ((length - 1) >> self.mtu_bits_) + 1;
    ++self.posted_;
    auto const asked = request->send_flags | self.always_set_flags_;
    flags |= asked;
    if ((asked & IBV_SEND_SIGNALED) != 0)
      self.completions_.add_quietly(
          {request->wr_id, &self, self.posted_, length, IBV_WC_SUCCESS, facts.completes_as});
    request = request->next;
  } while (request != nullptr && request->opcode == Opcode);

  // A reader that has been stopped may store this in a later incarnation, whose tag it lacks.
  if (self.posted_ != first) [[likely]] {
    far.row->expected_psn.store(self.responder.psn, std::memory_order_relaxed);
    if (facts.takes_receive) self.responder.count_arrivals(self.posted_ - first);
  }
  hazard.release();
  if (facts.takes_receive && self.posted_ != first)
    self.responder.announce((flags & IBV_SEND_SOLICITED) != 0);
  if ((flags & IBV_SEND_SIGNALED) != 0) self.completions_.wake(false);
  return request;
}

// Indexed by opcode.
constinit std::array<send_queue::runner, IBV_WR_LOCAL_INV> const send_queue::cached_runners{
    run_cached<IBV_WR_RDMA_WRITE>,
    run_cached<IBV_WR_RDMA_WRITE_WITH_IMM>,
    run_cached<IBV_WR_SEND>,
    run_cached<IBV_WR_SEND_WITH_IMM>,
    run_cached<IBV_WR_RDMA_READ>,
    run_cached<IBV_WR_ATOMIC_CMP_AND_SWP>,
    run_cached<IBV_WR_ATOMIC_FETCH_AND_ADD>};

}  // namespace soft
