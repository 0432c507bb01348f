#include "queue/mailbox.h"

#include "memory/domain.h"

namespace verbena::detail {

bool mailbox::fill(operation &receive) {
  if (unread_.empty()) return false;
  auto &oldest = static_cast<letter &>(unread_.pop_front());
  auto &kept = receive.more();
  if (!kept.staging && receive.memory != form::list) kept.staged_for = receive.bytes();
  kept.staging = std::move(oldest.buffer);
  if (receive.memory == form::message) kept.from = oldest.from.lock();
  kept.sender = oldest.sender;
  receive.received_opcode = oldest.received_opcode;
  receive.received_flags = oldest.received_flags;
  receive.received_length = oldest.received_length;
  receive.received_immediate = oldest.received_immediate;
  recycle(oldest);
  return true;
}

void mailbox::expect(operation &receive) {
  receive.now = operation::stage::expecting;
  expecting_.push_back(receive);
  ++expecting_count_;
}

// A letter that is posted for a caller is as large as that caller's buffer.
std::size_t mailbox::size_for_next() {
  auto const &port = inside::of(*domain_).port;
  auto const wanted = expecting_.empty() ? 0 : std::max(expecting_.front().length, expecting_.back().length);
  return std::min<std::size_t>(std::max<std::size_t>(message_size_, wanted),
                               std::min<std::size_t>(port.at_opening.max_msg_sz, port.limits.max_mr_size));
}

void mailbox::refill() {
  while (is_short()) {
    if (spare_.empty()) spare_.push_back(*letters_.emplace_back(std::make_unique<letter>(queue_, *this)));
    auto &next = static_cast<letter &>(spare_.pop_front());
    ++in_use_;
    try {
      auto const size = size_for_next();
      next.buffer = borrow(domain_, size);
      next.aim_at(next.buffer.slice().slice(0, size));
      if (!post_(next)) return recycle(next);
    } catch (error const &failure) {
      recycle(next);
      // With a letter posted, the callers take turns at that one.
      if (in_use_ != 0 || expecting_.empty()) return;
      note_departure();
      end_unposted(expecting_.pop_front(), failure);
    }
  }
}

void mailbox::arrive(letter &ended, ibv_wc const &completion) {
  if (completion.status != IBV_WC_SUCCESS) return recycle(ended);
  ended.sender = {completion.src_qp, completion.slid, completion.sl,
                  static_cast<std::uint8_t>(completion.wc_flags)};
  unread_.push_back(ended);
  if (expecting_.empty()) return;
  auto &first = expecting_.pop_front();
  note_departure();
  fill(first);
  end_unposted(first, IBV_WC_SUCCESS);
}

void mailbox::recycle(letter &done) {
  done.buffer = {};
  if (auto *kept = done.find_extras()) kept->failure.reset();
  spare_.push_back(done);
  --in_use_;
}

void mailbox::drop_unread() {
  while (!unread_.empty()) recycle(static_cast<letter &>(unread_.pop_front()));
}

}  // namespace verbena::detail
