#pragma once

#include <verbena/pd.h>

#include <functional>

#include "queue/operation_queue.h"

namespace verbena::detail {

// Receives through buffers of the library's own. A caller only waits in line for the next message, so it
// can leave at any time, and the message goes to the one behind it. Its owner does the locking.
class mailbox {
 public:
  // A buffer that is posted, or holds a message.
  class letter final : public own_request {
   public:
    letter(operation_queue &on, mailbox &box) : own_request(on, verb::receive, form::message), box_(box) {}
    void end(ibv_wc const &completion) override { box_.arrive(*this, completion); }

    pooled buffer;
    std::weak_ptr<qp> from;
    detail::sender sender;

   private:
    mailbox &box_;
  };

  // `post` takes a letter to the device, and tells whether there was room for it.
  mailbox(operation_queue &queue, std::shared_ptr<pd> domain, std::size_t message_size,
          std::function<bool(letter &)> post)
      : queue_(queue), domain_(std::move(domain)), message_size_(message_size), post_(std::move(post)) {}

  // Keeps this many letters posted or unread, even when nobody waits.
  void keep_ahead(std::uint32_t letters) { ahead_ = std::max(ahead_, letters); }
  bool is_ahead() const { return ahead_ != 0; }

  // Gives the receive the oldest unread message, if there is one, without ending it.
  bool fill(operation &receive);
  void expect(operation &receive);
  // One more is posted for the first who waits, so that its message leaves nothing to post before the reply.
  bool is_short() const {
    return in_use_ < std::max(expecting_count_, ahead_ + (expecting_.empty() ? 0 : 1));
  }
  void refill();

  list<operation> &expecting() { return expecting_; }
  // One of those has been unlinked.
  void note_departure() { --expecting_count_; }

  void drop_unread();

 private:
  void arrive(letter &ended, ibv_wc const &completion);
  void recycle(letter &done);
  std::size_t size_for_next();

  operation_queue &queue_;
  std::shared_ptr<pd> domain_;
  std::size_t message_size_;
  std::function<bool(letter &)> post_;
  std::vector<std::unique_ptr<letter>> letters_;
  list<operation> spare_;
  list<operation> unread_;
  list<operation> expecting_;
  std::uint32_t in_use_ = 0;  // posted or unread
  std::uint32_t expecting_count_ = 0;
  std::uint32_t ahead_ = 0;
};

}  // namespace verbena::detail
