#include "datapath/receive_ring.h"

#include "memory/pd_impl.h"

namespace verbena::detail {

receive_ring::receive_ring(work_queue &queue, std::shared_ptr<pd> domain, std::size_t message_size)
    : message_size_(message_size),
      queue_(queue),
      domain_(std::move(domain)),
      invalidation_flags_(impl_of(*domain_).port.invalidation_flags()) {}

receive_ring::buffer &receive_ring::spare_buffer() {
  if (!spare_.empty()) return static_cast<buffer &>(spare_.pop_front());
  auto &made = buffers_.emplace_back(queue_, *this);
  made.plays = request::role::piece;  // Nobody awaits it, so only the QP's failure would be heard.
  made.call_at_end<end_buffer>();
  return made;
}

std::optional<error> receive_ring::refill() {
  while (wants_more() && may_refill()) {
    auto const &port = impl_of(*domain_).port;
    auto const wanted = waits_.empty() ? 0
                                       : std::max(static_cast<wait &>(waits_.front()).wanted,
                                                  static_cast<wait &>(waits_.back()).wanted);
    auto const size = std::min<std::size_t>(
        {std::max(message_size_, wanted), port.at_opening.max_msg_sz, port.limits.max_mr_size});
    auto &next = spare_buffer();
    std::optional<error> shortage;
    try {
      next.memory = borrow(domain_, size);
      next.aim_at(next.memory.slice().slice(0, size));
      if (post(next)) {
        ++posted_count_;
        continue;
      }
    } catch (error const &failure) {
      shortage = failure;
      // With a buffer posted, the callers take turns at that one.
      while (posted_count_ == 0 && !waits_.empty()) {
        static_cast<wait &>(waits_.front()).failure = failure;
        wake(static_cast<wait &>(waits_.front()));
      }
    }
    discard(next);
    return shortage;
  }
  return std::nullopt;
}

void receive_ring::shrink_to_fit(buffer &filled) try {
  auto const bytes = filled.completion.opcode == IBV_WC_RECV ? filled.completion.byte_len : 0;
  if (filled.length <= message_size_ || bytes > filled.length / 2) return;
  auto smaller = borrow(domain_, bytes);
  std::ranges::copy(filled.slice().bytes().first(bytes), smaller.slice().bytes().begin());
  filled.memory = std::move(smaller);
} catch (error const &) {  // NOLINT(bugprone-empty-catch): the message is still whole in its large buffer.
}

void receive_ring::discard(buffer &spent) {
  spent.memory = {};
  spare_.push_back(spent);
}

void receive_ring::put_back(message returned, sender_queue *from) {
  auto &holder = spare_buffer();
  if (returned.origin_) holder.sender = returned.origin_->sender;
  holder.memory = std::move(returned.buffer_);
  holder.completion = returned.report_;
  if (auto *const served = file(holder, from, true)) woken_.push_back(*served);
}

// The oldest unread one.
receive_ring::buffer &receive_ring::take_out(sender_queue *from) {
  auto &oldest =
      from != nullptr ? static_cast<buffer &>(from->unread.front()) : static_cast<buffer &>(unread_.front());
  --unread_count_;
  oldest.from_sender::unlink();
  oldest.in_ring::unlink();
  return oldest;
}

bool receive_ring::take(wait &taker) {
  if (!has_unread(taker.from)) return false;
  hand_out(take_out(taker.from), taker);
  return true;
}

void receive_ring::expect(wait &taker) {
  (taker.from != nullptr ? taker.from->waiting : waiting_for_any_).push_back(taker);
  waits_.push_back(taker);
  ++wait_count_;
}

void receive_ring::wake(wait &ended) {
  withdraw(ended);
  woken_.push_back(ended);
}

void receive_ring::fail_waits(sender_queue *from, error const &cause, bool only_with_buffers) {
  auto &takers = from != nullptr ? from->waiting : waiting_for_any_;
  for (auto next = takers.begin(); next != takers.end();) {
    auto &each = static_cast<wait &>(*next);
    ++next;
    if (only_with_buffers && each.wanted == 0) continue;
    each.failure = cause;
    wake(each);
  }
}

void receive_ring::drop_unread(sender_queue *from) {
  while (has_unread(from)) {
    auto &dropped = take_out(from);
    note_leaving(dropped, nullptr);
    discard(dropped);
  }
}

}  // namespace verbena::detail
