#pragma once

#include <mutex>

#include "datapath/work_queue.h"

namespace verbena::detail {

// A CQ's entries, as credits. Every posted request holds one, since a flush completes the unsignalled too.
//
//   [        shares, reserved by queues        ][ spare for receives ][  spare for sends  ]
//
// A queue can always post its share, so idle receives starve nobody. It borrows more until it is found idle.
// Safe from any thread. The CQ grows only for a share, and never on the data path.
class cq_credits {
 public:
  static constexpr std::uint32_t least_share = 2;

  struct limits {
    std::uint32_t size;
    std::uint32_t most;  // that it can safely grow to
  };

  cq_credits(ibv_cq &queue, limits const &sizes) : queue_(queue), size_(sizes.size), most_(sizes.most) {}

  // Throws ENOSPC, with the numbers, unless it gets all.
  std::uint32_t reserve_least(std::uint32_t count);
  std::uint32_t reserve_up_to(std::uint32_t count);
  void release(std::uint32_t count);
  // Grows, if it can, until one side could borrow that many.
  void make_spare(std::uint32_t count);
  // Whether no more than half of the shares would be taken with these, or else none is yet.
  bool has_room_for(std::uint32_t count) const;
  std::uint32_t size() const;
  std::string why_fixed() const;

  // Gives as many as it has.
  std::uint32_t borrow(side which, std::uint32_t count);
  void repay(side which, std::uint32_t count);

 private:
  std::uint32_t spare() const { return size_ / 16 * 4; }
  std::uint32_t shares() const { return size_ - 2 * spare(); }
  std::uint32_t make_free(std::uint32_t count);
  bool grow();

  ibv_cq &queue_;
  mutable std::mutex mutex_;
  std::uint32_t size_;
  std::uint32_t most_;
  std::uint32_t reserved_ = 0;
  std::array<std::uint32_t, 2> borrowed_{};
  std::atomic<int> obstacle_ = 0;
};

}  // namespace verbena::detail
