#pragma once

#include <verbena/detail/pooled.h>
#include <verbena/task.h>

namespace verbena::detail {

class channel_core;

// A caller's place in one of a channel's lines. It allocates nothing, and once it has ended it no longer
// refers to the channel. The members are public to the channel.
class channel_wait : public waiter {
 public:
  // A send is `offered` once the peer has been told where to read it. `watching` is for any change of state.
  enum class stage : std::uint8_t { idle, sending, offered, receiving, watching, ended };
  // Whose memory `bytes` is.
  enum class memory : std::uint8_t { library, registered, unregistered, lent };

  using waiter::is_waiting;
  using waiter::wait_in;

  channel_core *core;
  local_slice bytes;
  memory whose;
  stage now = stage::idle;
  bool has_message = false;
  std::size_t length = 0;  // of that message
  pooled buffer;           // which holds it, unless the caller's memory does
  std::optional<error> failure;
  std::optional<task<void>> detour;    // for a large message, or a caller that is not on the CQ's owner
  std::weak_ptr<channel_core> source;  // of a message that its caller has yet to resume for

  std::optional<error> take_failure() {
    if (detour) [[unlikely]]
      return conclude_detour();
    if (std::exchange(now, stage::idle) != stage::idle) end_wait();
    return std::move(failure);
  }

 protected:
  channel_wait(channel_core &on, local_slice const &range, memory kind)
      : core(&on), bytes(range), whose(kind) {}
  channel_wait(channel_wait &&) noexcept = default;
  ~channel_wait() {
    if (now != stage::idle || detour) [[unlikely]]
      abandon();
  }

  bool start_receiving(std::coroutine_handle<> caller, fiber *chain);
  // Gives the channel a message back, and tells whether it could.
  static bool put_back(std::weak_ptr<channel_core> const &into, pooled buffer,
                       std::span<std::byte const> copy);
  std::weak_ptr<channel_core> weak_core() const;

  void conclude() {
    if (auto const why = take_failure()) [[unlikely]]
      throw error(*why);
  }

 private:
  void cancel(std::errc reason) override;
  void abandon() noexcept;
  std::optional<error> conclude_detour();
};

}  // namespace verbena::detail
