#include "queue/hand_over.h"

#include <verbena/callback.h>

namespace verbena::detail {
namespace {

using namespace std::chrono_literals;

// The poller whose coroutines this thread resumes. One of those may finish an operation here, which spares
// waking two threads. Every so often it goes the long way, so that others get the thread.
thread_local std::uint64_t worker_of = 0;
thread_local unsigned finished_here = 0;
constexpr unsigned most_in_a_row = 512;
constexpr auto longest_in_place = 5us;

}  // namespace

// What the caller shares with the owner. The owner alone uses all but `now`, until that says it has ended.
struct hand_over::crossing {
  enum class stage : std::uint8_t { polling, waiting, ended };

  crossing(cq::impl &to, task<void> given, waiter &of)
      : owner(to.shared_from_this()), work(std::move(given)), caller(of) {}

  // Suspends the coroutine that carries it, and notes how to destroy that.
  struct start : std::suspend_always {
    bool await_suspend(std::coroutine_handle<> frame) const {
      self.carrier = frame;
      return self.work->suspend(frame, &self.chain);
    }
    crossing &self;
  };

  static detached carry(std::shared_ptr<crossing> self) {
    try {
      co_await start{{}, *self};
      self->failure = self->work->take_failure();
      if (!self->failure) self->work->await_resume();
    } catch (...) {
      self->thrown = std::current_exception();
    }
    self->carrier = nullptr;
    self->work.reset();
    if (self->now.exchange(stage::ended) == stage::waiting) self->owner->deliver(self->caller);
  }

  std::shared_ptr<cq::impl> const owner;
  std::optional<task<void>> work;
  waiter &caller;
  fiber chain;
  std::coroutine_handle<> carrier;
  std::optional<error> failure;
  std::exception_ptr thrown;
  std::atomic<stage> now = stage::waiting;
};

hand_over::hand_over(cq::impl &to, task<void> work)
    : shared_(std::make_shared<crossing>(to, std::move(work), *this)) {}

bool hand_over::suspend(std::coroutine_handle<> caller, fiber *chain) {
  using stage = crossing::stage;
  // Once it is posted, another thread may resume the caller.
  auto const shared = shared_;
  auto &owner = *shared->owner;
  if (chain != nullptr) shared->chain.open(nullptr, chain->reason);
  wait_in(caller, chain);
  bool const may_finish_here = home() == nullptr && worker_of != 0 && worker_of == owner.handing_poller() &&
                               ++finished_here % most_in_a_row != 0;
  if (may_finish_here) shared->now = stage::polling;
  owner.post([shared] {
    if (shared->work) crossing::carry(shared);
  });
  if (!may_finish_here) return true;
  for (std::optional<clock::time_point> until; owner.help_poller() && shared->now != stage::ended;) {
    if (!until) until = clock::now() + longest_in_place;
    if (clock::now() > *until) break;
  }
  return shared->now.exchange(stage::waiting) != stage::ended;
}

std::optional<error> hand_over::take_failure() {
  // A poller's own thread has a loop. Any other that resumes such a caller is one of its workers.
  if (home() == nullptr && reactor::current() == nullptr) worker_of = shared_->owner->handing_poller();
  end_wait();
  if (shared_->thrown) std::rethrow_exception(std::exchange(shared_->thrown, nullptr));
  return std::move(shared_->failure);
}

void hand_over::cancel(std::errc reason) {
  shared_->owner->post([shared = shared_, reason] { shared->chain.cancel(reason); });
}

hand_over::~hand_over() {
  if (!is_waiting() || shared_->owner->mark.is_inherited()) return;
  auto &shared = *shared_;
  shared.owner->call([&] {
    shared.work.reset();
    if (shared.carrier) std::exchange(shared.carrier, nullptr).destroy();
  });
  shared.owner->withdraw(*this);
  end_wait();
}

}  // namespace verbena::detail
