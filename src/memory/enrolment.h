#pragma once

#include <mutex>

#include <verbena/detail/list.h>

#include "base/process.h"

namespace verbena::detail {

// A place among all the Ts of this process, for failure paths to visit. It must be its T's last member, so
// that no visitor sees the T half made.
template <class T>
class enrolment : public link {
 public:
  explicit enrolment(T &member) : member_(member) {
    std::scoped_lock const lock(roll_.mutex);
    roll_.all.push_back(*this);
  }
  enrolment(enrolment const &) = delete;
  ~enrolment() {
    if (&roll_ != &per_process<roll>()) return;  // a forked child's copy
    std::scoped_lock const lock(roll_.mutex);
    unlink();
  }

  // The visitor must neither make nor destroy a T.
  template <class Visitor>
  static void for_each(Visitor visit) {
    auto &own = per_process<roll>();
    std::scoped_lock const lock(own.mutex);
    for (auto &each : own.all) visit(each.member_);
  }

 private:
  struct roll {
    std::mutex mutex;
    list<enrolment> all;
  };

  T &member_;
  roll &roll_ = per_process<roll>();
};

}  // namespace verbena::detail
