#pragma once

#include <atomic>
#include <memory>
#include <utility>

// What a fork must not share.
namespace verbena::detail {

// How many forks lie between this process and the first that made a mark. Only a new child changes it, while
// it has one thread.
inline constinit unsigned fork_depth = 0;

// Tells a forked child's copy of an object from the original. The copy shares the parent's queues, sockets
// and arenas, so its destructor must leave them alone.
class process_mark {
 public:
  process_mark() noexcept;

  bool is_inherited() const { return depth_ != fork_depth; }
  // Throws EPERM in such a child. `what` is the object, as in "a QP".
  void refuse_if_inherited(char const *what) const {
    if (is_inherited()) refuse(what);
  }

 private:
  [[noreturn]] static void refuse(char const *what);

  unsigned depth_ = fork_depth;
};

// This process's one T. A forked child gets a new one, since the parent's may even be locked.
template <class T>
T &per_process() {
  struct instance {
    process_mark mark;
    T value;
    instance *parents;
  };
  static std::atomic<instance *> latest = nullptr;
  for (auto *known = latest.load();;) {
    if (known != nullptr && !known->mark.is_inherited()) return known->value;
    auto made = std::make_unique<instance>();
    made->parents = known;
    if (latest.compare_exchange_strong(known, made.get())) return made.release()->value;
  }
}

// Keeps an object from ever being destroyed.
template <class Owner>
void leave_alone(Owner owner) {
  struct kept {
    Owner owner;
    kept *earlier;
  };
  static thread_local kept *latest = nullptr;  // Reachable, so that leak checkers stay quiet.
  latest = new kept{std::move(owner), latest};
}

}  // namespace verbena::detail
