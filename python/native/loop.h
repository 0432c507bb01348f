#pragma once

#include <verbena/loop.h>

#include <deque>
#include <functional>
#include <stop_token>

#include "binding.h"

namespace verbena::python {

// The thread that made an object. No other may use it: it would wait for a loop that may not be running.
class owner {
 public:
  void check() const;

 private:
  // Not its id, which a later thread may get.
  static std::uint64_t this_thread();

  std::uint64_t thread_ = this_thread();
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
  bool closes = false;  // It must run even if it is cancelled first.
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
  // For one that is cancelled before its start.
  void discard(std::shared_ptr<operation> const &cancelled);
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
// A function of verbena._driver.
py::object driver_function(char const *name);

template <awaitable Work, class Convert = as_it_is>
std::shared_ptr<operation> operation_of(owner const &thread, Work work, std::vector<keeper> kept,
                                        Convert convert = {}) {
  auto made = std::make_shared<operation>();
  made->owner = thread;
  made->kept = std::move(kept);
  made->work = keep_value(std::move(work), std::move(convert), *made);
  return made;
}

// A Python coroutine that awaits `work`, and gives its value through `convert`. What `convert` captures must
// be in `kept` too.
template <awaitable Work, class Convert = as_it_is>
py::object coroutine(owner const &thread, Work work, std::vector<keeper> kept = {}, Convert convert = {}) {
  return coroutine_of(operation_of(thread, std::move(work), std::move(kept), std::move(convert)));
}

// The same for a `close`, which closes even when it is cancelled.
template <awaitable Work>
py::object closing(owner const &thread, Work work, std::vector<keeper> kept = {}) {
  auto made = operation_of(thread, std::move(work), std::move(kept));
  made->closes = true;
  return coroutine_of(std::move(made));
}

// Lets `async with` close an object, by the driver's function `exit`.
template <class Class>
Class closed_by_async_with(Class bound, char const *exit = "close") {
  bound.def("__aenter__", [](py::object const &self) { return driver_function("itself")(self); })
      .def("__aexit__", [exit](py::object const &self, py::args const &raised) {
        return driver_function(exit)(self, *raised);
      });
  return bound;
}

}  // namespace verbena::python
