#pragma once

#include <verbena/detail/queued_wait.h>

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

  explicit semaphore(std::size_t units);
  semaphore(semaphore const &) = delete;

  /// Waits until that many are free, and takes them. Cancelling it ends it at once, with an error and no
  /// units.
  acquiring acquire(std::size_t units = 1);
  /// Takes them if that needs no wait. Tells whether it did.
  [[nodiscard]] bool try_acquire(std::size_t units = 1);
  /// From any thread. A coroutine that is no Verbena task has no loop, and resumes inside this call, or
  /// inside the outermost if it is one of a chain.
  void release(std::size_t units = 1);
  std::size_t available() const;

 private:
  std::shared_ptr<detail::wait_queue> const queue_;
  std::size_t available_;
};

/// What `semaphore::acquire` gives, to be awaited.
class [[nodiscard]] semaphore::acquiring final : public detail::awaiter<acquiring>, detail::queued_wait {
 public:
  acquiring(acquiring &&) noexcept = default;
  // Units that it was given and never saw go back.
  ~acquiring() {
    if (is_waiting() && abandon()) of_.release(units_);
  }

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure();
  void await_resume() { detail::throw_if(take_failure()); }
  auto undoer() const {
    return [&of = of_, units = units_](auto const & /*nothing*/) { return of.release(units), true; };
  }

 private:
  friend semaphore;
  acquiring(semaphore &of, std::size_t units) : of_(of), units_(units) {}

  bool try_take() override;

  semaphore &of_;
  std::size_t units_;
};

inline semaphore::acquiring semaphore::acquire(std::size_t units) { return {*this, units}; }

}  // namespace verbena
