#include "engine/scheduler.h"

#include "engine/work_queues.h"

namespace soft {

void scheduler::add(std::uint32_t index, work_queues &added) {
  std::scoped_lock const lock(lock_);
  queue_pairs_[index] = &added;
  rows_used_ = std::max(rows_used_, index + 1);
}

void scheduler::remove(std::uint32_t index) {
  std::scoped_lock const lock(lock_);
  auto *removed = std::exchange(queue_pairs_[index], nullptr);
  // What a peer left for the QP's SRQ must not go with it.
  removed->relay_srq_events();
  if (removed->is_stalled) std::erase(stalled_, removed);
}

void scheduler::evict(shm::node_id dead) {
  std::scoped_lock const lock(lock_);
  for (std::uint32_t index = 0; index < rows_used_; ++index) {
    if (auto *const subject = queue_pairs_[index]; subject != nullptr && subject->evict(dead))
      advance(*subject, prompter::timer);
  }
}

void scheduler::attend(work_queues &subject) {
  std::scoped_lock const lock(lock_);
  advance(subject, prompter::caller);
}

void scheduler::advance(work_queues &subject, prompter who) {
  if (subject.advance(who) || std::exchange(subject.is_stalled, true)) return;
  stalled_.push_back(&subject);
  any_stalled_.set(true);
  if (std::exchange(quick_ticks_left_, quick_ticks) == 0) self_.ring();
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
  self_.segment.head().flagged_queue_pairs.take_all([&](std::uint32_t index) {
    for (; index < rows_used_; index += shm::ready_set::size) {
      if (queue_pairs_[index] == nullptr) continue;
      queue_pairs_[index]->relay_srq_events();
      advance(*queue_pairs_[index], prompter::timer);
    }
  });
  cursor_ = 0;
  retry(SIZE_MAX, prompter::timer);
  if (quick_ticks_left_ != 0) --quick_ticks_left_;
  if (quick_ticks_left_ != 0) return quick_tick;
  return stalled_.empty() ? std::nullopt : std::optional(slow_tick);
}

}  // namespace soft
