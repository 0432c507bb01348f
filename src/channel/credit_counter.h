#pragma once

#include <cstdint>
#include <utility>

namespace verbena::detail {

// One end's account of credits. A frame of messages spends one, which comes back once the reader has taken
// them all:
//
//   ours:    usable ──> spent ──> usable
//   theirs:  theirs ──> unread ──> owed ──> theirs
//
// An end keeps two receives posted for each credit: one for the peer's messages, and one for the frame that
// returns ours. Such a frame returns one credit at least, so there are never more of them than receives for
// them, and returning credit needs none. The ring has replaced a frame's receive by the time it gives us
// that frame, and receives are posted before sends.
class credit_counter {
 public:
  // The peer's hello is the frame that gives us the first credits.
  void open(std::uint32_t window) { window_ = usable_ = theirs_ = window; }

  bool can_spend(std::size_t count = 1) const { return usable_ >= count; }
  void spend() { --usable_; }
  std::uint32_t spent() const { return window_ - usable_; }
  void regain(std::uint32_t count) { usable_ += count; }

  std::uint32_t peer_credits() const { return theirs_; }
  void note_arrival() { --theirs_; }
  void note_taken(std::uint32_t frames) { owed_ += frames; }

  // Whether enough has gathered to be worth a frame of its own.
  bool has_batch() const { return 2 * owed_ > window_; }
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
  std::uint32_t theirs_ = 0;
  std::uint32_t owed_ = 0;
};

}  // namespace verbena::detail
