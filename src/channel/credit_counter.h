#pragma once

#include <cstdint>
#include <utility>

namespace verbena::detail {

// One end's account of credits. A frame of messages spends one, which comes back once the reader has taken
// them all and posted its receive again:
//
//   ours:    usable ──> spent ─────────────────────> locked ──> usable
//                         └── beside a message ─────────────────┘
//   theirs:  theirs ──> unread ──> taken ──> owed ──> theirs
//
// An end posts two receives for each credit: one for the peer's messages, and one for the frame that returns
// ours. Such a frame returns one credit at least, and they are locked until its receive is posted again. So
// there are never more of those frames than receives for them, and returning credit needs none.
class credit_counter {
 public:
  // The peer's hello is the frame that gives us the first credits.
  void open(std::uint32_t window) { window_ = locked_ = theirs_ = window; }

  bool can_spend(std::size_t count = 1) const { return usable_ >= count; }
  void spend() {
    --usable_;
    ++spent_;
  }
  std::uint32_t spent() const { return spent_; }
  void regain(std::uint32_t count, bool in_own_frame) {
    spent_ -= count;
    (in_own_frame ? locked_ : usable_) += count;
  }

  std::uint32_t peer_credits() const { return theirs_; }
  void note_arrival() { --theirs_; }
  void note_taken(std::uint32_t frames) { taken_ += frames; }
  void note_receives_posted() {
    owed_ += std::exchange(taken_, 0);
    usable_ += std::exchange(locked_, 0);
  }

  // Whether enough has gathered to be worth a frame of its own.
  bool has_batch() const { return 2 * (owed_ + taken_) > window_; }
  // Whether receives must be posted again now. They gather for a while, since a chain of them costs less.
  bool must_restock() const { return 4 * taken_ > window_ || locked_ != 0 || has_batch() || theirs_ == 0; }
  bool must_repay() const { return owed_ != 0 && (has_batch() || theirs_ == 0); }
  std::uint16_t repay() {
    theirs_ += owed_;
    return static_cast<std::uint16_t>(std::exchange(owed_, 0));
  }

  // The last frame can use the receive of a credit of either kind. So two ends whose windows are full can
  // both close.
  bool can_end() const { return usable_ != 0 || theirs_ != window_; }

 private:
  std::uint32_t window_ = 0;
  std::uint32_t usable_ = 0;
  std::uint32_t locked_ = 0;
  std::uint32_t theirs_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t owed_ = 0;
  std::uint32_t spent_ = 0;
};

}  // namespace verbena::detail
