#pragma once

#include <string_view>

#include <verbena/detail/pooled.h>
#include <verbena/task.h>

namespace verbena::detail {

class channel_core;

// A message, in the order of its pieces. One that is not registered has the key 0.
using pieces = std::span<local_slice const>;

// A caller's place in one of a channel's queues. It allocates nothing, and once it has ended it no longer
// refers to the channel. The members are public to the channel.
class channel_wait : public waiter {
 public:
  // A send is `packed` while its copy waits in the open frame. `watching` is for a change of state.
  enum class stage : std::uint8_t { idle, sending, packed, receiving, watching, ended };
  // An `offer` is a large message's place among the senders.
  enum class purpose : std::uint8_t { send, enqueue, offer, receive, receive_into, watch };

  using waiter::is_waiting;
  using waiter::wait_in;

  channel_core *core;
  local_slice bytes;
  pieces gathered;  // of a send, which may be just `bytes`
  purpose wants;
  stage now = stage::idle;
  bool has_message = false;
  std::size_t length = 0;  // of the message
  pooled buffer;           // which holds one that was received, unless the caller's memory does
  std::optional<error> failure;
  std::optional<task<void>> detour;    // for a large message, device memory, or a caller off the CQ's owner
  std::weak_ptr<channel_core> source;  // of a message that its caller has yet to resume for

  std::optional<error> take_failure() {
    if (detour) [[unlikely]]
      return conclude_detour();
    if (std::exchange(now, stage::idle) != stage::idle) end_wait();
    return std::move(failure);
  }

 protected:
  // The range is copied by its members: a wide load of what has just been stored in parts would stall.
  channel_wait(channel_core &on, purpose kind, local_slice const &range = {})
      : core(&on), bytes(range.addr(), range.length(), range.lkey()), wants(kind) {}
  channel_wait(channel_wait &&) noexcept = default;
  ~channel_wait() {
    if (now != stage::idle || detour) [[unlikely]]
      abandon();
  }

  bool start_sending(std::coroutine_handle<> caller, fiber *chain);
  bool start_receiving(std::coroutine_handle<> caller, fiber *chain);
  // Gives the channel a message back, and tells whether it could.
  static bool put_back(std::weak_ptr<channel_core> const &into, pooled buffer,
                       std::span<std::byte const> copy);
  std::weak_ptr<channel_core> weak_core() const;

  void conclude() {
    if (now == stage::idle && !detour && !failure) return;
    if (auto const why = take_failure()) [[unlikely]]
      throw error(*why);
  }

 private:
  void cancel(std::errc reason) override;
  void abandon() noexcept;
  std::optional<error> conclude_detour();
};

inline local_slice piece_of(local_slice const &bytes) { return bytes; }
inline local_slice piece_of(std::span<std::byte const> bytes) {
  return {const_cast<std::byte *>(bytes.data()), bytes.size(), 0};
}
inline local_slice piece_of(std::span<std::uint8_t const> bytes) { return piece_of(std::as_bytes(bytes)); }
inline local_slice piece_of(std::string_view text) { return piece_of(std::as_bytes(std::span(text))); }

}  // namespace verbena::detail
