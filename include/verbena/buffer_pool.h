#pragma once

#include <exception>
#include <memory>

#include <verbena/detail/queued_wait.h>
#include <verbena/pd.h>
#include <verbena/pooled_buffer.h>

namespace verbena {
namespace detail {

class buffer_store;

}  // namespace detail

/// How a `buffer_pool` gets its memory.
struct pool_options {
  /// The most bytes that it has registered at once. A multiple of `huge_page_size` if those are required.
  std::size_t cap = std::size_t{64} << 20;
  /// How many of them it registers at the start, and keeps even when locked memory runs short.
  std::size_t reserve = 0;
  /// What peers may do through `pooled_buffer::remote()`. Buffers are always locally writable.
  access rights = access::none;
  huge_pages pages = huge_pages::none;
};

/// Registered buffers in size classes: the powers of two from 64 bytes. Once it has grown to its load,
/// taking and returning one is neither a system call nor an allocation.
///
/// Safe to use from any thread. The first thread to take from it needs no lock, until another takes too. A
/// forked child gets `EPERM` from its parent's pool.
class buffer_pool {
 public:
  class taking;

  /// Throws `EINVAL` for options that contradict themselves, and what `pd::allocate` would for the reserve.
  explicit buffer_pool(std::shared_ptr<pd> const &domain, pool_options const &options = {});
  buffer_pool(buffer_pool const &) = delete;
  buffer_pool &operator=(buffer_pool const &) = delete;
  /// Those who wait get `errc::closed`. Buffers that are out stay valid.
  ~buffer_pool();

  /// Gives a `pooled_buffer` of that length. At the cap it waits, behind those who came before.
  /// - **Lifetime:** the pool must live until this is awaited.
  /// - **Thread:** any. A coroutine that is no Verbena task resumes inside the call that made room.
  /// - **Errors:** `errc::too_long` at once for more than the cap, and those of `pd::allocate`.
  /// - **Cancelling:** gives up its place in the queue. One that was served meanwhile keeps its buffer.
  taking take(std::size_t size);

  /// The same, but where `take` would wait it gives a buffer that holds nothing.
  [[nodiscard]] pooled_buffer try_take(std::size_t size);

  /// How many bytes it has registered now, lent or idle.
  std::size_t registered_bytes() const;

 private:
  detail::buffer_store *store_;
};

/// What `buffer_pool::take` gives, to be awaited.
class [[nodiscard]] buffer_pool::taking final : public detail::awaiter<taking>, detail::queued_wait {
 public:
  taking(taking &&) noexcept = default;
  ~taking() {
    if (is_waiting()) [[unlikely]]
      abandon();
  }

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain);
  std::optional<error> take_failure() {
    end_wait();
    return taken_ || failure_ ? std::nullopt : std::optional(cancellation());
  }
  static auto undoer() { return detail::nothing_to_undo; }
  pooled_buffer await_resume() {
    end_wait();
    if (!taken_) [[unlikely]]
      throw_failure();
    return {std::move(taken_), size_};
  }

 private:
  friend buffer_pool;
  taking(detail::buffer_store &from, std::size_t size) : from_(&from), size_(size) {}

  bool try_take() override;
  error cancellation() const;
  [[noreturn]] void throw_failure() const;

  detail::buffer_store *from_;
  std::size_t size_;
  detail::pooled taken_;
  std::exception_ptr failure_;
};

inline buffer_pool::taking buffer_pool::take(std::size_t size) { return {*store_, size}; }

}  // namespace verbena
