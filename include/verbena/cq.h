#pragma once

#include <functional>
#include <memory>
#include <span>

#include <verbena/device.h>

namespace verbena {

/// What wakes the sleeping loop that drives a CQ.
enum class wake_on : std::uint8_t {
  anything,
  /// Only messages sent `.solicited()`, errors, and anything while it has sends in flight. Other messages are
  /// seen when it next runs.
  solicited,
};

/// How a `cq` is sized, and what wakes its loop.
struct cq_options {
  /// A minimum. It grows as QPs are made on it, where that is safe. Otherwise it has 4,096 at least, and a QP
  /// that does not fit is refused.
  std::size_t entries = 128;
  wake_on wake = wake_on::anything;
};

/// A completion queue. The first loop to await one of its operations drives it, for as long as that loop
/// lives; so does a `cq_poller`. After either, another loop that has used the CQ takes over. With no driver,
/// its operations are posted at once, under a lock, and `poll` completes them.
class cq : public std::enable_shared_from_this<cq> {
 public:
  /// `entries` is only the size that it starts with.
  explicit cq(std::shared_ptr<device> opened, std::size_t entries = 128)
      : cq(std::move(opened), cq_options{.entries = entries}) {}
  cq(std::shared_ptr<device> opened, cq_options const &options);
  cq(cq const &) = delete;
  cq &operator=(cq const &) = delete;
  ~cq();

  std::shared_ptr<device> const &device_ptr() const;

  /// Has the current loop drive this CQ, unless something does already. Raw posts alone do not do that.
  /// Throws `EPERM` outside a loop.
  void attach();

  /// Takes the completions of raw posts, with their `wr_id`s, and gives how many there were. It writes no
  /// further element. From any thread. If nothing drives the CQ, awaited operations resume inside this call.
  std::size_t poll(std::span<ibv_wc> into);
  std::size_t poll(ibv_wc *into, std::size_t count) { return poll(std::span(into, count)); }
  /// Tells whether there was one.
  bool poll(ibv_wc &into) { return poll(&into, 1) == 1; }

  /// Sends the completions of raw posts to `callback`, wherever the CQ is driven, and no longer to `poll`.
  /// An empty function undoes that.
  void on_completion(std::function<void(ibv_wc const &)> callback);

  /// Polling or arming it is unsupported.
  ibv_cq *native_handle() const;

  /// @cond
  class impl;
  /// @endcond

 private:
  friend detail::impl_access;
  std::shared_ptr<impl> impl_;
};

}  // namespace verbena
