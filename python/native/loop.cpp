#include "loop.h"

#include <verbena/cancellation.h>

#include <atomic>

namespace verbena::python {
namespace {

using namespace std::chrono_literals;

// asyncio's own work waits for both of these.
constexpr auto longest_stepping = 200us;
constexpr auto longest_spin = 50us;
constexpr unsigned most_spins_skipped = 255;

// Where `defer` adds, while a loop of this thread turns.
thread_local std::deque<std::function<void()>> *deferring = nullptr;

void end(operation &ended) {
  try {
    if (ended.convert) ended.value = std::exchange(ended.convert, nullptr)();
  } catch (...) {
    ended.failure = std::current_exception();
  }
  ended.has_ended = true;
  ended.kept.clear();
  auto const callback = std::move(ended.on_end);
  try {
    if (callback) callback();
  } catch (py::error_already_set const &) {
    // A signal's handler has raised in it, and its task must still wake.
    guest_loop::defer([callback] { callback(); });
    throw;
  }
}

task<void> perform(task<void> work, std::shared_ptr<operation> started) {
  try {
    co_await with_stop_token(started->stop.get_token(), std::move(work));
  } catch (...) {
    started->failure = std::current_exception();
  }
  guest_loop::defer([started] { end(*started); });
}

}  // namespace

std::uint64_t owner::this_thread() {
  static std::atomic<std::uint64_t> threads = 0;
  thread_local std::uint64_t const serial = ++threads;
  return serial;
}

void owner::check() const {
  if (thread_ != this_thread())
    throw std::runtime_error("this object belongs to another thread: use it on the thread that made it");
}

void guest_loop::defer(std::function<void()> function) { deferring->push_back(std::move(function)); }

loop &guest_loop::opened() {
  if (!loop_) throw std::runtime_error("Verbena's loop has ended with its thread or the interpreter");
  deferring = &deferred_;
  return *loop_;
}

bool guest_loop::start(std::shared_ptr<operation> const &started) {
  started->owner.check();
  if (!started->work) throw std::logic_error("an operation was started twice");
  opened().spawn(perform(*std::exchange(started->work, std::nullopt), started));
  step_while_busy();
  if (deferred_.empty()) spin();
  run_deferred();
  return started->has_ended;
}

// The exception's traceback holds the operation, which must not hold the buffers for as long.
void guest_loop::discard(std::shared_ptr<operation> const &cancelled) {
  cancelled->stop.request_stop();
  if (cancelled->closes) {
    start(cancelled);
  } else {
    cancelled->work.reset();
    cancelled->kept.clear();
  }
}

bool guest_loop::turn() {
  if (!loop_) return false;
  if (!step_while_busy() && deferred_.empty()) return !loop_->prepare_to_sleep();
  run_deferred();
  return true;
}

bool guest_loop::step_while_busy() {
  auto &stepped = opened();
  if (!stepped.step()) return false;
  auto const until = clock::now() + longest_stepping;
  while (deferred_.empty() && stepped.step() && clock::now() < until) {
  }
  return true;
}

// A reply often comes sooner than asyncio could sleep and wake. It cannot if the peer needs this thread or
// this core, so each spin that is wasted doubles the number that are skipped.
void guest_loop::spin() {
  if (spins_to_skip_ > 0) {
    --spins_to_skip_;
    return;
  }
  auto const until = clock::now() + longest_spin;
  while (deferred_.empty() && clock::now() < until) loop_->step();
  if (deferred_.empty()) {
    spins_to_skip_ = back_off_;
    back_off_ = std::min(2 * back_off_ + 1, most_spins_skipped);
  } else {
    back_off_ /= 2;
  }
}

void guest_loop::run_deferred() {
  while (!deferred_.empty()) {
    auto const next = std::move(deferred_.front());
    deferred_.pop_front();
    next();
  }
}

void guest_loop::close() {
  deferring = &deferred_;
  loop_.reset();
  // Nobody is left to be told. The buffers go after the queue is empty, since their finalizers may come here.
  auto const dropped = std::exchange(deferred_, {});
}

py::object driver_function(char const *name) { return py::module_::import("verbena._driver").attr(name); }

py::object coroutine_of(std::shared_ptr<operation> made) {
  // It is never released, because a static's destructor would run after the interpreter's end.
  static py::handle run;
  if (!run) run = driver_function("run").release();
  return run(std::move(made));
}

void bind_loop(py::module_ &module) {
  sealed_class<operation>(module, "Operation")
      .def_property_readonly("has_ended", [](operation const &self) { return self.has_ended; })
      .def(
          "on_end", [](operation &self, py::function callback) { self.on_end = std::move(callback); },
          "callback"_a)
      .def("cancel", [](operation &self) { self.stop.request_stop(); })
      .def("result", [](operation const &self) {
        if (!self.has_ended) throw std::logic_error("the operation has not ended");
        if (self.failure) std::rethrow_exception(self.failure);
        return self.value;
      });

  sealed_class<guest_loop>(module, "Loop")
      .def_static("open", [] { return std::make_shared<guest_loop>(); })
      .def("fileno", by_reference(&guest_loop::fd))
      .def("start", by_reference(&guest_loop::start), py::arg("operation").none(false))
      .def("discard", by_reference(&guest_loop::discard), py::arg("operation").none(false))
      .def("turn", by_reference(&guest_loop::turn))
      .def("close", by_reference(&guest_loop::close));
}

}  // namespace verbena::python
