#pragma once

#include <algorithm>

#include "fabric/names.h"
#include "os/spin_lock.h"
#include "shared/layout.h"

namespace soft {

// This process's id on the fabric, and the ways to wait on shared memory that outlive a killed process.
// An id is alive while its name is held, which ends only after the last thread of its process.
class identity {
 public:
  explicit identity(names const &fabric);

  shared::node_id id() const { return id_; }
  bool is_alive(shared::node_id other) const;

  // Tells whether the lock was taken from a dead holder, whose work may be half done.
  [[gnu::always_inline]] bool lock(shared::lock_word &word) const {
    shared::node_id free = 0;
    // Acquire pairs with the release in unlock().
    if (word.compare_exchange_strong(free, id_, std::memory_order_acquire)) [[likely]]
      return false;
    return wait_for(word);
  }
  static void unlock(shared::lock_word &word) { word.store(0, std::memory_order_release); }

  // Claims a visitor's seat in `host`, beginning the search at `hint`.
  shared::visitor &sit(shared::segment &host, std::uint32_t hint, std::uint64_t word) const {
    auto &seat = host.visitors[hint % shared::max_visitors];
    std::uint64_t free = 0;
    return seat.word.compare_exchange_strong(free, word) ? seat : find_seat(host, hint, word);
  }

  // Whether a live visitor of `host` has a word that `concerns` us.
  template <class Concerns>
  bool is_seated(shared::segment const &host, Concerns concerns) const {
    return std::ranges::any_of(host.visitors, [&](shared::visitor const &seat) {
      auto const word = seat.word.load();
      return word != 0 && concerns(word) && is_alive(shared::visitor::node_of(word));
    });
  }

  // Waits for the visits that are under way. A later one sees whatever the caller has withdrawn.
  template <class Concerns>
  void wait_while_seated(shared::segment const &host, Concerns concerns) const {
    for (auto const &seat : host.visitors) {
      auto const departures = seat.departures.load();
      for (backoff waiting; seat.departures.load() == departures; waiting.pause()) {
        auto const word = seat.word.load();
        if (word == 0 || !concerns(word) || (waiting.is_long() && !is_alive(shared::visitor::node_of(word))))
          break;
      }
    }
  }

  void abandon() { name_ = descriptor(); }

 private:
  bool wait_for(shared::lock_word &word) const;
  static shared::visitor &find_seat(shared::segment &host, std::uint32_t hint, std::uint64_t word);

  names const &fabric_;
  shared::node_id id_ = 0;
  descriptor name_;
};

std::uint32_t random_word();

}  // namespace soft
