#pragma once

#include <verbena/detail/triggers.h>

#include <optional>
#include <vector>

namespace verbena::detail {

// A binary heap whose timers know their place, so that stopping one costs no search.
class timer_heap {
 public:
  timer_heap() = default;
  timer_heap(timer_heap const &) = delete;
  ~timer_heap() {
    for (auto *left : timers_) left->loop_ = nullptr;
  }

  void add(timer &added, reactor &loop, clock::time_point due) {
    timers_.push_back(&added);
    added.loop_ = &loop;
    added.due_ = due;
    sift(added, timers_.size() - 1);
  }

  void remove(timer &removed) {
    removed.loop_ = nullptr;
    auto &last = *timers_.back();
    timers_.pop_back();
    if (&last != &removed) sift(last, removed.place_);
  }

  std::optional<clock::time_point> earliest() const {
    return timers_.empty() ? std::nullopt : std::optional(timers_.front()->due_);
  }

  void take_due(clock::time_point now, list<job> &ready) {
    while (!timers_.empty() && timers_.front()->due_ <= now) {
      auto &first = *timers_.front();
      remove(first);
      ready.push_back(first);
    }
  }

 private:
  // Moves the hole at `place` up or down until `moving` fits it.
  void sift(timer &moving, std::size_t place) {
    for (; place > 0 && moving.due_ < timers_[(place - 1) / 2]->due_; place = (place - 1) / 2)
      put(*timers_[(place - 1) / 2], place);
    for (auto child = 2 * place + 1; child < timers_.size(); place = child, child = 2 * child + 1) {
      if (child + 1 < timers_.size() && timers_[child + 1]->due_ < timers_[child]->due_) ++child;
      if (moving.due_ <= timers_[child]->due_) break;
      put(*timers_[child], place);
    }
    put(moving, place);
  }

  void put(timer &placed, std::size_t place) {
    timers_[place] = &placed;
    placed.place_ = place;
  }

  std::vector<timer *> timers_;
};

}  // namespace verbena::detail
