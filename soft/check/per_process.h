#pragma once

#include <pthread.h>

#include <atomic>

namespace soft::check {

// The one T of this process. It is never destroyed, since threads go on during exit. A forked child starts a
// new one: its parent's describes objects that the child cannot use, and may have been locked by another
// thread.
template <class T>
class per_process {
 public:
  static T &get() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;  // Unlike a static's guard, it starts over after a fork.
    pthread_once(&once, [] {
      renew();
      pthread_atfork(nullptr, nullptr, renew);
    });
    return current_.load()->value;
  }

 private:
  struct generation {
    generation *inherited;  // kept within reach of a leak checker
    T value{};
  };

  static void renew() { current_ = new generation{current_}; }

  static inline std::atomic<generation *> current_ = nullptr;
};

}  // namespace soft::check
