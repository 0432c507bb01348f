#pragma once

#include <verbena/loop.h>

#include <deque>
#include <functional>
#include <stop_token>
#include <thread>

#include "binding.h"

namespace verbena::python {

// The thread that made an object. No other may use it: it would wait for a loop that may not be running.
class owner {
 public:
  void check() const;

 private:
  std::thread::id thread_ = std::this_thread::get_id();
};

// One awaitable of the library's, as Python sees it.
struct operation {
  python::owner owner;
  std::vector<keeper> kept;  // until it has ended; first, so that it outlives the rest
  std::optional<task<void>> work;
  std::stop_source stop;

  std::function<py::object()> convert;  // set by work that succeeds
  std::exception_ptr failure;
  py::object value;
  py::object on_end;
  bool has_ended = false;
};

// A thread's loop, which asyncio steps. No Python code runs during a turn, and the GIL is held throughout. So
// no finalizer, signal handler or other thread can meet the library in mid-turn.
class guest_loop {
 public:
  guest_loop() = default;
  guest_loop(guest_loop const &) = delete;
  ~guest_loop() { close(); }

  // For a task that has something to do with Python: calls `function` once the turn is over.
  static void defer(std::function<void()> function);

  int fd() { return opened().fd(); }
  // Tells whether it has ended already.
  bool start(std::shared_ptr<operation> const &started);
  // Tells whether there was work. If not, `fd()` becomes readable when there is.
  bool turn();
  // Cancels what is left, and waits for the device to let go.
  void close();

 private:
  loop &opened();
  bool step_while_busy();
  void spin();
  void run_deferred();

  std::deque<std::function<void()>> deferred_;
  std::optional<loop> loop_{std::in_place};
  unsigned spins_to_skip_ = 0;
  unsigned back_off_ = 0;
};

template <class T>
py::object to_object(T value) {
  if constexpr (std::derived_from<T, py::object>) {
    return value;
  } else {
    return py::cast(std::move(value));
  }
}

struct as_it_is {
  auto operator()(auto value) const { return value; }
};

template <awaitable Work, class Convert>
task<void> keep_value(Work work, Convert convert, operation &into) {
  if constexpr (std::is_void_v<awaited_t<Work>>) {
    co_await Work(std::move(work));
    into.convert = [] { return py::none(); };
  } else {
    auto const value = std::make_shared<awaited_t<Work>>(co_await Work(std::move(work)));
    into.convert = [value, convert] { return to_object(convert(std::move(*value))); };
  }
}

py::object coroutine_of(std::shared_ptr<operation> made);

// A Python coroutine that awaits `work`, and gives its value through `convert`. What `convert` captures must
// be in `kept` too.
template <awaitable Work, class Convert = as_it_is>
py::object coroutine(owner const &thread, Work work, std::vector<keeper> kept = {}, Convert convert = {}) {
  auto made = std::make_shared<operation>();
  made->owner = thread;
  made->kept = std::move(kept);
  made->work = keep_value(std::move(work), std::move(convert), *made);
  return coroutine_of(std::move(made));
}

}  // namespace verbena::python
