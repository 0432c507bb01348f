// The receiver's side of a rendezvous: an offer is read, or dropped if it is withdrawn first.
#include "channel/channel_core.h"

namespace verbena::detail {

// With no receiver, it reads ahead.
void channel_core::start_read(arrivals::iterator offered, channel_wait *receive) {
  // This loop may have been held up for longer than the sender's grace, and a read with a dead key would fail
  // the QP.
  if (pair_->has_failed() || has_sent_end_ || is_coming(wire::kind::withdrawal)) return;
  // Behind this read, the answer to the last would come too late for the peer to offer the next meanwhile.
  return_credit();
  auto const &domain = pair_->domain();
  auto const size = offered->offered;
  bool const is_for_caller = receive != nullptr && receive->wants == purpose::receive_into;
  bool const is_unregistered = is_for_caller && receive->bytes.lkey() == 0;
  pooled buffer;
  std::optional<local_mr> registration;
  if (!is_for_caller || (is_unregistered && size <= staging_pool::copy_limit)) {
    buffer = borrow(domain, size);
  } else if (is_unregistered) {
    registration = domain->reg_mr(receive->bytes.addr(), size, access::local_write);
  }
  auto const into = buffer ? buffer.slice() : registration ? registration->slice() : receive->bytes;
  auto *const receiver = buffer ? nullptr : receive;
  read_ = {offered, std::move(buffer), std::move(registration), receiver};
  auto const begun = read_offer(into.slice(0, size));
  if (read_) read_->reading = begun;
}

// The peer may be waiting in a send just as we are, and then neither would ever receive.
void channel_core::read_ahead() try {
  if (open_offers_.empty() || read_ || !receivers_.empty() || is_over()) return;
  auto const first =
      std::ranges::find_if(unread_, [](arrival const &each) { return each.offered != 0 || each.was_read; });
  if (first != unread_.end() && !first->was_read) start_read(first, nullptr);
} catch (error const &shortage) {
  fail(shortage);
}

// Each step is posted at once, while what is known of withdrawals is fresh, and is short enough for one to be
// answered within the grace.
background channel_core::read_offer(local_slice into) {
  auto const longest_step = std::min<std::size_t>(std::size_t{4} << 20, pair_->sends.limits.longest);
  auto range = read_->of->ranges.begin();
  for (std::size_t done = 0;;) {
    auto const step = into.slice(0, std::min(range->length() - done, longest_step));
    auto read = qp_->read(range->slice(done), step);
    if (auto const why = co_await flushed(*qp_, read)) {
      if (!pair_->has_failed()) fail(*why);
      break;
    }
    into = into.slice(step.length());
    if (into.length() == 0 || read_->is_withdrawn || pair_->has_failed() || is_coming(wire::kind::withdrawal))
      break;
    done = (done + step.length()) % range->length();
    if (done == 0) ++range;
  }
  finish_read(into.length() == 0);
}

// What is read after a withdrawal is dropped: its key may since have been given to other bytes.
void channel_core::finish_read(bool is_filled) {
  auto &read = *read_;
  auto *const receiver = read.receiver;
  auto const cancelled = read.receiver_cancelled;
  bool const is_whole = is_filled && !read.is_withdrawn && !is_stopped_;
  if (is_whole || read.is_withdrawn) wire::answer{read.of->number, is_whole}.append_to(answers_);
  if (is_whole && receiver != nullptr) {
    receiver->taken.emplace(pooled(), receiver->bytes.bytes().first(read.of->offered));
    ++taken_;
    drop(read.of);
    wake(*receiver);
  } else if (is_whole) {
    read.of->rest.bytes = read.buffer.slice().bytes().first(std::exchange(read.of->offered, 0));
    read.of->rest.buffer = std::move(read.buffer);
    read.of->was_read = true;
  } else if (read.is_withdrawn || is_stopped_) {
    drop(read.of);
  }
  read_.reset();
  if (!is_whole && cancelled != std::errc()) cancel_wait(*receiver, cancelled);
  run_soon();
}

// It may have crossed our answer.
void channel_core::accept_withdrawal(std::uint64_t number) {
  auto const found = std::ranges::find_if(
      unread_, [&](arrival const &each) { return each.offered != 0 && each.number == number; });
  if (found == unread_.end()) return;
  if (read_ && read_->of == found) {
    read_->is_withdrawn = true;
  } else {
    wire::answer{found->number, false}.append_to(answers_);
    drop(found);
  }
}

}  // namespace verbena::detail
