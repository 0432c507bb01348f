#pragma once

#include <string_view>

#include <verbena/detail/channel_head.h>
#include <verbena/detail/pooled.h>
#include <verbena/task.h>

namespace verbena::detail {

class channel_core;

// By its members: a wide load of what has just been stored in parts would stall.
inline local_slice copy_of(local_slice const &range) { return {range.addr(), range.length(), range.lkey()}; }

// Messages that are handed over together: a packed frame's, or just one.
struct delivery {
  delivery() = default;
  delivery(pooled &&in, std::span<std::byte const> content, std::uint32_t packed = 0)
      : buffer(std::move(in)), bytes(content.data(), content.size()), records(packed) {}

  pooled buffer;  // which holds them, unless the caller's memory does
  std::span<std::byte const> bytes;
  std::uint32_t records = 0;  // if they are packed

  std::uint32_t count() const { return std::max(records, 1U); }
  std::span<std::byte const> front() const { return records != 0 ? first_record(bytes) : bytes; }
};

// A caller's place in one of a channel's queues. It allocates nothing, and once it has ended it no longer
// refers to the channel. The members are public to the channel.
class channel_wait : public waiter {
 public:
  // A send is `packed` while its copy waits in the open frame. `watching` is for a change of state.
  enum class stage : std::uint8_t { idle, detoured, packed, ended, sending, receiving, watching };
  // An `offer` is a large message's place among the senders.
  enum class purpose : std::uint8_t { send, enqueue, offer, receive, receive_many, receive_into, watch };

  using waiter::is_waiting;
  using waiter::wait_in;

  channel_head *head;
  local_slice bytes;
  pieces gathered;  // of a send, which may be just `bytes`
  purpose wants;
  stage now = stage::idle;
  std::optional<delivery> taken;

  // Apart, so that a wait which has none of these pays for one.
  struct rare_state {
    rare_state() noexcept;
    rare_state(rare_state &&) noexcept = default;
    ~rare_state();

    std::optional<error> failure;
    std::optional<task<void>> detour;    // for a large message, device memory, or a caller off the CQ's owner
    std::weak_ptr<channel_core> source;  // of a message that its caller has yet to resume for
  };
  rare_state &rare() { return rare_ ? *rare_ : rare_.emplace(); }

  channel_core &core() const;
  VERBENA_DETAIL_INLINE std::optional<error> take_failure() {
    return has_succeeded() ? std::nullopt : conclude_slowly();
  }

 protected:
  VERBENA_DETAIL_INLINE channel_wait(channel_head &on, purpose kind, local_slice const &range = {})
      : head(&on), bytes(copy_of(range)), wants(kind) {}
  channel_wait(channel_wait &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~channel_wait() {
    if (now != stage::idle) [[unlikely]]
      abandon();
  }

  VERBENA_DETAIL_INLINE bool start_sending(pieces message, std::coroutine_handle<> caller, fiber *chain) {
    bool const waits = wants == purpose::send;
    if (chain == nullptr || !head->try_pack(chain->live_home, message))
      return start_frame(message, caller, chain);
    if (waits) wait_for_frame(caller, chain);
    return waits;
  }
  bool start_frame(pieces message, std::coroutine_handle<> caller, fiber *chain);
  bool start_receiving(std::coroutine_handle<> caller, fiber *chain);
  // Gives the channel its messages back, and tells whether it could.
  static bool put_back(std::weak_ptr<channel_core> const &into, delivery returned);
  std::weak_ptr<channel_core> weak_core() const;

  VERBENA_DETAIL_INLINE void conclude() {
    if (!has_succeeded()) [[unlikely]]
      conclude_or_throw();
  }

 private:
  friend channel_core;

  VERBENA_DETAIL_INLINE void wait_for_frame(std::coroutine_handle<> caller, fiber *chain) {
    wait_in(caller, chain);
    now = stage::packed;
    head->packed_senders.push_back(*this);
  }
  VERBENA_DETAIL_INLINE bool has_succeeded() {
    if (now == stage::detoured) return false;
    if (std::exchange(now, stage::idle) != stage::idle) end_wait();
    return !rare_ || !rare_->failure;
  }
  void cancel(std::errc reason) override;
  void abandon() noexcept;
  std::optional<error> conclude_slowly();
  void conclude_or_throw();

  std::optional<rare_state> rare_;
};

inline local_slice piece_of(local_slice const &bytes) { return copy_of(bytes); }
inline local_slice piece_of(std::span<std::byte const> bytes) {
  return {const_cast<std::byte *>(bytes.data()), bytes.size(), 0};
}
inline local_slice piece_of(std::span<std::uint8_t const> bytes) { return piece_of(std::as_bytes(bytes)); }
inline local_slice piece_of(std::string_view text) { return piece_of(std::as_bytes(std::span(text))); }

}  // namespace verbena::detail
