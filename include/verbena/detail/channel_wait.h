#pragma once

#include <exception>

#include <verbena/detail/pooled.h>
#include <verbena/detail/waiter.h>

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
  std::exception_ptr failure;

 protected:
  channel_wait(channel_core &on, local_slice const &range, memory kind)
      : core(&on), bytes(range), whose(kind) {}
  channel_wait(channel_wait &&) noexcept = default;
  ~channel_wait() {
    if (now != stage::idle) [[unlikely]]
      abandon();
  }

  bool start_receiving(std::coroutine_handle<> caller, fiber *chain);

  void conclude() {
    if (now == stage::idle) return;
    now = stage::idle;
    end_wait();
    if (failure) [[unlikely]]
      std::rethrow_exception(std::exchange(failure, nullptr));
  }

 private:
  void cancel(std::errc reason) override;
  void abandon() noexcept;
};

}  // namespace verbena::detail
