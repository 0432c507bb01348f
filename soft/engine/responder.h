#pragma once

#include "engine/outcome.h"
#include "fabric/address.h"
#include "fabric/directory.h"
#include "memory/copy.h"
#include "memory/key_cache.h"
#include "memory/translate.h"
#include "shm/hazard.h"
#include "shm/receives.h"

namespace soft {

// Sequence numbers count on in 32 bits, of which only these mean anything.
inline constexpr std::uint32_t psn_bits = 0xffffff;

// The InfiniBand encoding of an RNR timer: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 the longest.
inline std::chrono::microseconds rnr_delay(std::uint32_t code) {
  if (code == 0) code = 32;
  return std::chrono::microseconds((code % 2 == 1 && code > 1 ? 15 : 10) << code / 2);
}

// The responder's part of each request, played by the initiator against the target's shared memory.
//
// It checks the connection once in each of the target's epochs, and every key as it comes. What has passed it
// leaves in `known`, so that the next request of the kind need only compare.
class responder {
 public:
  // The initiator's end.
  struct origin {
    shm::destination address{};
    std::uint32_t number = 0;
    std::uint32_t target_number = 0;
    std::uint32_t mtu = 0;
    std::uint32_t rights = 0;  // that the requests of its type and device can use
    ibv_qp_type type = IBV_QPT_RC;
    std::uint16_t pkey = 0;
    std::uint8_t read_depth = 0;  // how many reads and atomics it may have outstanding
    device_index device = 0;
  };
  // True for as long as the target's epoch is `epoch`.
  struct validated {
    bool holds() const { return current_epoch->load() == epoch; }

    std::atomic<std::uint64_t> const *current_epoch = nullptr;
    std::uint64_t epoch = 0;
    shm::queue_pair *row = nullptr;
    std::uint64_t hazard = 0;            // with no key
    shm::receive_slot *slots = nullptr;  // null unless it has a ring
    std::uint32_t mask = 0;
    std::uint32_t room_until = 0;  // of its CQ, or less
    shm::completion_queue *completions = nullptr;
    key_cache keys;
  };

  responder(directory &peers, std::vector<piece> &scratch) : directory_(peers), pieces_(scratch) {}

  // Forgets the target, and all that was known of it.
  void aim(origin const &from, route to = {});
  // Keeps it.
  void adjust(origin const &from);
  // The requests of one run are on the wire together.
  void begin_run() { reads_ = 0; }

  outcome execute(ibv_send_wr const &request, local_bytes const &local);
  // Fetches the bytes of a read that has succeeded once more, if its key still allows that.
  bool read_again(ibv_send_wr const &request, local_bytes const &local);
  // Asks the target to ring once it has a receive, or an answer.
  void ask_to_be_rung() const;

  // After receives have been completed under a hazard. The first needs that still held, and the second should
  // not, since it may make system calls.
  [[gnu::always_inline]] void count_arrivals(std::uint32_t count) {
    if (static_cast<std::int32_t>(shm::count_arrivals(*known.completions, count) - known.room_until) > 0)
        [[unlikely]]
      check_room();
  }
  [[gnu::always_inline]] void announce(bool solicited) const {
    if (!known.row->watched || (known.completions->arming & shm::completion_queue::armed) != 0) [[unlikely]]
      ring(solicited);
  }

  // Whether `known` says all that a request must be checked against.
  bool is_cacheable() const { return is_cacheable_; }
  // The link of the target's device, if the target is known.
  shm::link *far_link();
  origin const &link() const { return from_; }
  route const &target() const { return target_; }
  std::uint32_t rnr_timer() const { return about_.rnr_timer; }

  std::uint32_t next_psn() const { return static_cast<std::uint32_t>(psn); }
  void set_next_psn(std::uint32_t value) { psn = value; }

  validated known;
  std::uint64_t psn = 0;  // tagged, as the target keeps it

 private:
  outcome dispatch(ibv_send_wr const &request, local_bytes const &local);
  bool collect_atomic(local_bytes const &local);
  outcome validate();
  outcome check_connection() const;
  outcome establish(shm::queue_pair::status now);
  bool still_accepts();
  outcome refuse(ibv_wc_status status, char const *why);
  outcome authorize(key_use use);
  char const *translate(key_use const &use);
  outcome transfer(ibv_send_wr const &request, local_bytes const &local, shm::hazard const *held);
  outcome copy(direction way, local_bytes const &local, shm::hazard const *held);
  outcome atomic(ibv_send_wr const &request, local_bytes const &local, shm::hazard const &held);
  outcome deliver(ibv_send_wr const &request, local_bytes const &local, shm::hazard &held);
  outcome check_receive(shm::next_receive const &receive, std::uint64_t length);
  bool travels_in_slot(shm::next_receive const &receive, local_bytes const &local) const;
  outcome invalidate(std::uint32_t value, bool withdraws);
  shm::completion fill(shm::next_receive const &receive, ibv_send_wr const &request, local_bytes const &local,
                       shm::hazard const &held, outcome &verdict);
  void check_room();
  void ring(bool solicited) const;

  directory &directory_;
  std::vector<piece> &pieces_;
  origin from_;
  route target_;
  shm::connection_attributes about_{};
  shm::shared_queue *shared_ = nullptr;
  std::uint32_t incarnation_ = 0;  // of the target, once it has taken a request
  std::uint32_t reads_ = 0;
  std::uint32_t invalidating_ = 0;  // a key that we have withdrawn, and whose writers have yet to leave
  std::optional<std::uint32_t> delegated_;  // the number of an atomic that the target has been asked for
  bool is_cacheable_ = false;
};

// The atomic, on a word in our address space. Gives what it held. Built-ins take on their caller's
// sanitizers.
[[gnu::always_inline]] inline std::uint64_t apply_atomic(ibv_wr_opcode opcode, std::byte *place,
                                                         std::uint64_t compare_add, std::uint64_t swap) {
  auto *const word = reinterpret_cast<std::uint64_t *>(place);
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return __atomic_fetch_add(word, compare_add, __ATOMIC_SEQ_CST);
  if (opcode == IBV_WR_ATOMIC_WRITE) return __atomic_exchange_n(word, swap, __ATOMIC_SEQ_CST);
  __atomic_compare_exchange_n(word, &compare_add, swap, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return compare_add;
}

}  // namespace soft
