#pragma once

#include <verbena/detail/request.h>
#include <verbena/message.h>
#include <verbena/task.h>

namespace verbena::detail {

struct in_ring : link {};
struct sender_queue;

// A caller's place in a receive ring. The members are public to the ring.
class message_wait : public waiter, public in_ring {
 public:
  std::optional<error> take_failure() {
    end_wait();
    return std::move(failure);
  }
  message await_resume() {
    throw_if(take_failure());
    return std::move(*taken);
  }
  bool is_bound_to_cq() const { return waiting_fiber() != nullptr && home() == nullptr; }

  using waiter::wait_in;

  sender_queue *from = nullptr;  // or from any
  std::size_t wanted = 0;        // A buffer that is posted for it is at least that large.
  std::optional<message> taken;
  std::optional<error> failure;
};

// A wait for a QP's next message. On the owner of its receives it joins the ring, and the completion resumes
// it. From anywhere else, or with an SRQ, it is a detour.
class [[nodiscard]] next_message final : public awaiter<next_message>, message_wait {
 public:
  // With an SRQ it may be of `any_sender`.
  explicit next_message(queue_tail &receives, std::size_t size = 0, bool any_sender = false)
      : receives_(&receives), takes_any_sender_(any_sender) {
    wanted = size;
  }
  next_message(next_message &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~next_message() {
    if (is_waiting()) [[unlikely]]
      abandon();
  }

  bool suspend(std::coroutine_handle<> caller, fiber *chain);
  std::optional<error> take_failure();
  VERBENA_DETAIL_INLINE message await_resume() {
    end_wait();
    if (!taken) [[unlikely]]
      throw_if(take_failure());
    return std::move(*taken);
  }
  auto undoer() const {
    return [into = weak_qp()](message &given) { return put_back(into, given); };
  }

 private:
  task<void> take_detour();
  void cancel(std::errc reason) override;
  void abandon() noexcept;
  std::weak_ptr<void> weak_qp() const;
  static bool put_back(std::weak_ptr<void> const &into, message &given);

  queue_tail *receives_;
  bool takes_any_sender_;
  std::optional<task<void>> detour_;
};

}  // namespace verbena::detail
