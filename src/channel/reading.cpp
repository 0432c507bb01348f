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
  auto &read = read_.emplace(*this, offered);
  read.into = (buffer         ? buffer.slice()
               : registration ? registration->slice()
                              : receive->bytes)
                  .slice(0, size);
  read.receiver = buffer ? nullptr : receive;
  read.buffer = std::move(buffer);
  read.registration = std::move(registration);
  read.post_next();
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

// It is posted at once, while what is known of withdrawals is fresh.
void channel_core::rendezvous_read::post_next() {
  constexpr std::size_t longest_step = std::size_t{4}
                                       << 20;  // A withdrawal must be answered within the grace.
  auto &sends = core.pair_->sends;
  auto const &from = of->ranges[range];
  aim_at(into.slice(0, std::min({from.length() - done, sends.limits.longest, longest_step})));
  wr.rdma = {reinterpret_cast<std::uintptr_t>(from.addr()) + done, from.rkey()};
  sends.post_now(this);
}

void channel_core::rendezvous_read::end() {
  if (status == outcome::ok) {
    into = into.slice(length);
    done += length;
    if (done == of->ranges[range].length()) {
      ++range;
      done = 0;
    }
    if (into.length() != 0 && !is_withdrawn && !core.pair_->has_failed() &&
        !core.is_coming(wire::kind::withdrawal))
      return post_next();
  }
  core.finish_read();
}

// What is read after a withdrawal is dropped: its key may since have been given to other bytes.
void channel_core::finish_read() {
  auto &read = *read_;
  auto *const receiver = read.receiver;
  auto const cancelled = read.receiver_cancelled;
  bool const is_whole = read.into.length() == 0 && !read.is_withdrawn && !is_stopped_;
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
