#include "datapath/receive_ring.h"

#include "datapath/explain.h"
#include "memory/pd_impl.h"

namespace verbena::detail {

receive_ring::receive_ring(work_queue &queue, std::shared_ptr<pd> domain, std::size_t message_size)
    : message_size_(message_size), queue_(queue), domain_(std::move(domain)) {}

receive_ring::buffer &receive_ring::spare_buffer() {
  if (!spare_.empty()) return static_cast<buffer &>(spare_.pop_front());
  auto &made = buffers_.emplace_back(queue_, *this);
  made.plays = request::role::piece;  // Nobody awaits it, so only the QP's failure would be heard.
  made.call_at_end<end_buffer>();
  return made;
}

// One more is posted for the first who waits, so that its message leaves nothing to post before the reply.
std::optional<error> receive_ring::refill() {
  auto const unread = has_sinks_ ? 0 : unread_count_;
  while ((posted_count_ < wait_count_ || posted_count_ + unread < ahead_ + (waits_.empty() ? 0 : 1)) &&
         may_refill()) {
    auto const &port = impl_of(*domain_).port;
    auto const wanted = waits_.empty() ? 0
                                       : std::max(static_cast<wait &>(waits_.front()).wanted,
                                                  static_cast<wait &>(waits_.back()).wanted);
    auto const size = std::min<std::size_t>(
        {std::max(message_size_, wanted), port.at_opening.max_msg_sz, port.limits.max_mr_size});
    auto &next = spare_buffer();
    std::optional<error> shortage;
    try {
      if (!next.content.buffer_) next.content.buffer_ = borrow(domain_, size);
      next.aim_at(next.content.buffer_.slice().slice(0, size));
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
    next.content = {};
    spare_.push_back(next);
    return shortage;
  }
  return std::nullopt;
}

void receive_ring::shrink_to_fit(buffer &filled) try {
  auto const bytes = filled.completion.opcode == IBV_WC_RECV ? filled.completion.byte_len : 0;
  if (filled.length <= message_size_ || bytes > filled.length / 2) return;
  auto smaller = borrow(domain_, bytes);
  std::ranges::copy(filled.slice().bytes().first(bytes), smaller.slice().bytes().begin());
  filled.content.buffer_ = std::move(smaller);
} catch (error const &) {  // NOLINT(bugprone-empty-catch): the message is still whole in its large buffer.
}

void receive_ring::arrive(buffer &ended, sender_queue *from, bool is_filled) {
  --posted_count_;
  if (!is_filled) {
    ended.content = {};
    return spare_.push_back(ended);
  }
  auto const &report = ended.completion;
  auto &content = ended.content;
  content.length_ = report.byte_len;
  content.has_bytes_ = report.opcode == IBV_WC_RECV;
  if ((report.wc_flags & IBV_WC_WITH_IMM) != 0) content.immediate_ = report.imm_data;
  if ((report.wc_flags & impl_of(*domain_).port.invalidation_flags()) != 0)
    content.invalidated_key_ = report.invalidated_rkey;
  content.sender_ = {report.src_qp, report.slid, report.sl, static_cast<std::uint8_t>(report.wc_flags)};
  file(ended, from, false);
}

void receive_ring::file(buffer &filled, sender_queue *from, bool is_oldest) {
  ++unread_count_;
  if (auto &takers = from != nullptr && !from->waiting.empty() ? from->waiting : waiting_for_any_;
      !takers.empty()) {
    auto &first = static_cast<wait &>(takers.front());
    hand_out(filled, &first);
    return wake(first);
  }
  is_oldest ? unread_.push_front(filled) : unread_.push_back(filled);
  if (from != nullptr) is_oldest ? from->unread.push_front(filled) : from->unread.push_back(filled);
}

void receive_ring::hand_out(buffer &filled, wait *taker) {
  --unread_count_;
  filled.from_sender::unlink();
  filled.in_ring::unlink();
  note_leaving(filled.content, taker == nullptr);
  if (taker != nullptr) taker->taken.emplace(std::move(filled.content)).from_ = filled.sender.lock();
  filled.content = {};
  spare_.push_back(filled);
}

void receive_ring::put_back(message returned, sender_queue *from) {
  auto &holder = spare_buffer();
  holder.sender = std::exchange(returned.from_, nullptr);
  holder.content = std::move(returned);
  file(holder, from, true);
}

bool receive_ring::take(wait &taker) {
  if (taker.from != nullptr ? taker.from->unread.empty() : unread_.empty()) return false;
  hand_out(taker.from != nullptr ? static_cast<buffer &>(taker.from->unread.front())
                                 : static_cast<buffer &>(unread_.front()),
           &taker);
  return true;
}

void receive_ring::expect(wait &taker) {
  (taker.from != nullptr ? taker.from->waiting : waiting_for_any_).push_back(taker);
  waits_.push_back(taker);
  ++wait_count_;
}

bool receive_ring::withdraw(wait &leaver) {
  if (!leaver.in_ring::is_linked()) return false;
  leaver.in_ring::unlink();
  leaver.waiter::unlink();
  --wait_count_;
  return true;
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
  while (from != nullptr && !from->unread.empty())
    hand_out(static_cast<buffer &>(from->unread.front()), nullptr);
  while (from == nullptr && !unread_.empty()) hand_out(static_cast<buffer &>(unread_.front()), nullptr);
}

}  // namespace verbena::detail
