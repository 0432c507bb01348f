#pragma once

#include <pthread.h>

namespace soft {

// Only the verbs that block are cancellation points. Acting on a pthread_cancel anywhere else would unwind
// a half-made request, so each slow path that makes system calls holds it off with one of these.
class uncancellable {
 public:
  uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  uncancellable(uncancellable const &) = delete;
  ~uncancellable() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace soft
