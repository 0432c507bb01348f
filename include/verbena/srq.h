#pragma once

#include <memory>
#include <optional>

#include <verbena/detail/returnable.h>
#include <verbena/message.h>
#include <verbena/pd.h>

namespace verbena {

/// What is left unset gets a default that fits the device.
struct srq_options {
  /// How many receives can be posted at once; by default 1024.
  std::optional<std::uint32_t> depth;
  /// Entries in the scatter list of a raw post; by default 4.
  std::optional<std::uint32_t> entries;
  /// The size of the library's receive buffers, and so the longest message that `receive()` takes.
  std::size_t message_size = 4096;
  /// How many of them to keep posted from the start. With 0, that begins at the first `receive()`, and
  /// covers the whole depth.
  std::uint32_t ahead = 0;
  /// It posts no more buffers while this many bytes of them are unread, or in messages that the program
  /// holds. Senders then wait.
  std::size_t held_limit = std::size_t{32} << 20;
};

/// A receive queue for many QPs, on any loops. Awaited receives land in
/// buffers of the library's, so they can always be cancelled, and no message is lost by that.
class srq : public std::enable_shared_from_this<srq> {
 public:
  /// Caps `max_wr` at the device's limit.
  explicit srq(std::shared_ptr<pd> domain, std::size_t max_wr = 1024);
  /// Throws `EINVAL` for an option beyond the device's limit.
  srq(std::shared_ptr<pd> domain, srq_options const &options);
  srq(srq const &) = delete;
  srq &operator=(srq const &) = delete;
  ~srq();

  std::shared_ptr<pd> const &pd_ptr() const;

  /// A task that gives the next message from any of the QPs, without a copy. On any thread. It waits on,
  /// whichever QPs come and go, and gives `errc::closed` if the SRQ is destroyed.
  detail::returnable<message> receive();

  /// Raises one `IBV_EVENT_SRQ_LIMIT_REACHED` in `device_events` when fewer than `receives` are posted.
  void set_limit(std::uint32_t receives);

  /// Posting through it is unsupported.
  ibv_srq *native_handle() const;

  /// @cond
  class impl;
  /// @endcond

 private:
  friend detail::impl_access;
  std::shared_ptr<impl> impl_;
};

}  // namespace verbena
