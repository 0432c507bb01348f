#include <verbena/loop_thread.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "loop/reactor.h"

namespace verbena {
namespace {

void print_failure(std::exception_ptr const &thrown) {
  std::string text = "something that is no std::exception";
  try {
    std::rethrow_exception(thrown);
  } catch (std::exception const &failure) {
    text = fmt::format("{:?}", std::string_view(failure.what()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): the text says so.
  }
  std::fprintf(stderr, "verbena: a task on a loop_thread threw %s, which cancels that loop's other tasks\n",
               text.c_str());
}

}  // namespace

loop_thread::loop_thread(loop_options options, std::function<void(std::exception_ptr)> on_failure)
    : loop_(options) {
  detail::impl_of(loop_).on_failure(on_failure ? std::move(on_failure) : print_failure);
  thread_ = std::thread(&loop_thread::serve, this);
}

loop_thread::~loop_thread() { end(); }

void loop_thread::serve() {
  while (!stopping_.is_set()) {
    try {
      loop_.run(detail::discard(as_result(stopping_.wait())));
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }
  detail::impl_of(loop_).shut_down();
}

void loop_thread::end() {
  if (!thread_.joinable()) return;
  // A forked child has no such thread to wait for.
  if (detail::impl_of(loop_).is_inherited()) return detail::leave_alone(std::move(thread_));
  loop_.post([this] {
    stopping_.set();
    detail::reactor::current()->dismiss_tasks();
  });
  thread_.join();
}

void loop_thread::stop() {
  end();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace verbena
