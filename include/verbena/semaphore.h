#pragma once

#include <memory>
#include <mutex>

#include <verbena/detail/waiter.h>

namespace verbena {

/// Counts units of something scarce, for tasks on any loops. Those who wait are served in order, and nobody
/// passes them. It must outlive them, and its permits.
class semaphore {
 public:
  class acquiring;

  /// Releases units that have been acquired, when it is destroyed.
  class [[nodiscard]] permit {
   public:
    explicit permit(semaphore &of, std::size_t units = 1) : held_(&of, {units}) {}

   private:
    struct releaser {
      void operator()(semaphore *of) const { of->release(units); }
      std::size_t units;
    };
    std::unique_ptr<semaphore, releaser> held_;
  };

  explicit semaphore(std::size_t units) : available_(units) {}

  /// Waits until that many are free, and takes them. Cancelling it ends it at once, with an error and no
  /// units.
  acquiring acquire(std::size_t units = 1);
  /// Takes them if that needs no wait. Tells whether it did.
  [[nodiscard]] bool try_acquire(std::size_t units = 1);
  /// From any thread. A coroutine that is no Verbena task has no loop, and resumes inside this call.
  void release(std::size_t units = 1);
  std::size_t available() const;

 private:
  // Unlocks.
  void serve(std::unique_lock<std::mutex> lock, detail::reactor *for_homeless = nullptr);

  mutable std::mutex mutex_;
  std::size_t available_;
  detail::list<detail::waiter> waiters_;
};

/// What `semaphore::acquire` gives, to be awaited.
class [[nodiscard]] semaphore::acquiring final : public detail::awaiter<acquiring>, detail::waiter {
 public:
  acquiring(acquiring &&) noexcept = default;
  ~acquiring();

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure();
  void await_resume() { detail::throw_if(take_failure()); }
  auto undoer() const {
    return [&of = of_, units = units_](auto const & /*nothing*/) { return of.release(units), true; };
  }

 private:
  friend semaphore;
  acquiring(semaphore &of, std::size_t units) : of_(of), units_(units) {}

  void cancel(std::errc reason) override;
  bool leave_queue();

  semaphore &of_;
  std::size_t units_;
  bool queued_ = false;
  std::errc reason_{};
};

inline semaphore::acquiring semaphore::acquire(std::size_t units) { return {*this, units}; }

}  // namespace verbena
