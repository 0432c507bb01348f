#include "queue/scheduler.h"

#include <bit>

#include "queue/queue_pair.h"

namespace soft {

void scheduler::add(std::uint32_t index, queue_pair &added) {
  std::scoped_lock const lock(lock_);
  queue_pairs_[index] = &added;
}

void scheduler::remove(std::uint32_t index) {
  std::scoped_lock const lock(lock_);
  auto *removed = std::exchange(queue_pairs_[index], nullptr);
  // What a peer left for the QP's CQ or SRQ must not go with it.
  removed->relay_neighbours_events();
  if (removed->is_stalled) std::erase(stalled_, removed);
}

void scheduler::attend(queue_pair &subject) {
  std::scoped_lock const lock(lock_);
  advance(subject, prompter::caller);
}

void scheduler::advance(queue_pair &subject, prompter who) {
  if (subject.advance(who) || std::exchange(subject.is_stalled, true)) return;
  stalled_.push_back(&subject);
  any_stalled_.set(true);
  if (std::exchange(quick_ticks_left_, quick_ticks) == 0) service_.ring();
}

void scheduler::retry_some(prompter who) {
  // A poll stays cheap however many QPs are stalled.
  constexpr std::size_t share_of_a_poll = 4;
  std::unique_lock const lock(lock_, std::try_to_lock);
  if (lock) retry(who == prompter::caller ? share_of_a_poll : SIZE_MAX, who);
}

void scheduler::retry(std::size_t count, prompter who) {
  for (count = std::min(count, stalled_.size()); count != 0; --count) {
    if (cursor_ == 0 || cursor_ > stalled_.size()) cursor_ = stalled_.size();
    auto *&subject = stalled_[--cursor_];
    if (!subject->advance(who)) continue;
    subject->is_stalled = false;
    subject = stalled_.back();
    stalled_.pop_back();
  }
  any_stalled_.set(!stalled_.empty());
}

std::optional<std::chrono::milliseconds> scheduler::serve() {
  std::scoped_lock const lock(lock_);
  for (std::uint32_t word = 0; word < segment_.attention.size(); ++word) {
    if (segment_.attention[word].load(std::memory_order_relaxed) == 0) continue;
    for (auto bits = segment_.attention[word].exchange(0); bits != 0; bits &= bits - 1) {
      auto *subject = queue_pairs_[word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits))];
      if (subject == nullptr) continue;
      subject->relay_neighbours_events();
      advance(*subject, prompter::timer);
    }
  }
  cursor_ = 0;
  retry(SIZE_MAX, prompter::timer);
  if (quick_ticks_left_ != 0) --quick_ticks_left_;
  if (quick_ticks_left_ != 0) return quick_tick;
  return stalled_.empty() ? std::nullopt : std::optional(slow_tick);
}

}  // namespace soft
