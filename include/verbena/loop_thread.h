#pragma once

#include <exception>
#include <future>
#include <thread>

#include <verbena/cancellation.h>
#include <verbena/event.h>
#include <verbena/loop.h>

namespace verbena {

/// A loop on a thread of its own. Give it work with `loop().spawn(...)` or `run_on`.
class loop_thread {
 public:
  explicit loop_thread(loop_options options = {});
  loop_thread(loop_thread const &) = delete;
  /// Cancels the loop's tasks, and waits for them and the thread.
  ~loop_thread();

  verbena::loop &loop() { return *loop_; }

  /// As the destructor, and then throws the first exception that a spawned task let out. Such an exception
  /// cancels the loop's other tasks, but the loop goes on.
  void stop();

 private:
  void serve();
  void end();

  std::optional<verbena::loop> loop_;
  event stopping_;
  std::exception_ptr failure_;
  std::thread thread_;
};

namespace detail {

// What a task on another loop shares with its caller.
template <class T>
struct errand {
  std::stop_source stop;
  std::optional<value_t<T>> value;
  std::exception_ptr failure;
  event done;
  std::promise<void> ended;
};

template <awaitable Work>
task<void> run_errand(Work work, std::shared_ptr<errand<awaited_t<Work>>> shared) {
  try {
    co_await with_stop_token(shared->stop.get_token(), store(std::move(work), shared->value));
  } catch (...) {
    shared->failure = std::current_exception();
  }
  shared->ended.set_value();
  shared->done.set();
}

// The work may refer to the caller's frame, so even a frame that is being destroyed waits for it.
struct errand_guard {
  errand_guard(std::stop_source &source, std::promise<void> &end) : stop(source), ended(end.get_future()) {}
  ~errand_guard() {
    stop.request_stop();
    ended.wait();
  }

  std::stop_source &stop;
  std::future<void> ended;
};

}  // namespace detail

/// Runs `work` on another loop, and resumes the caller on its own with the value or the exception.
/// Cancellation follows it there. `target` must live until the work has begun.
template <awaitable Work>
task<awaited_t<Work>> run_on(loop &target, Work work) {
  if (&target == loop::current()) co_return co_await std::move(work);
  auto const shared = std::make_shared<detail::errand<awaited_t<Work>>>();
  target.spawn(detail::run_errand(std::move(work), shared));
  detail::errand_guard const guard(shared->stop, shared->ended);
  auto const waited = co_await as_result(shared->done.wait());
  if (!waited) {
    shared->stop.request_stop();
    co_await uncancellable(shared->done.wait());
  }
  if (auto const failure = std::exchange(shared->failure, nullptr)) {
    try {
      std::rethrow_exception(failure);
    } catch (error const &failed) {
      // A stop request cannot say that it came from a deadline.
      if (waited || failed.code() != std::errc::operation_canceled) throw;
      throw error(waited.error().code(), failed.what(),
                  failed.may_have_taken_effect() ? error::effect::possible : error::effect::none);
    }
  }
  co_return static_cast<awaited_t<Work>>(std::move(*shared->value));
}

}  // namespace verbena
