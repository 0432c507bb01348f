#include "queue/receive_queue.h"

#include "async/errors.h"
#include "queue/explain.h"
#include "queue/queue_pair.h"
#include "queue/raw_request.h"
#include "queue/shared_queue.h"
#include "queue/staging.h"

namespace verbena::detail {

receive_queue::receive_queue(queue_pair &owner, completion_queue &completions, shared_queue *shared,
                             ibv_qp_cap const &granted, open_port const &port)
    : work_queue(owner, completions, side::receives, granted.max_recv_wr),
      shared_(shared),
      longest_(port.at_opening.max_msg_sz),
      entries_(granted.max_recv_sge),
      depth_(granted.max_recv_wr) {}

bool receive_queue::start(operation &started) {
  if (shared_ != nullptr) [[unlikely]]
    return shared_->start_for(owner_, started);
  if (started.memory > form::region || started.length > longest_) [[unlikely]]
    prepare(started);
  submit(*this, started);
  return true;
}

void receive_queue::prepare(operation &started) {
  check_form(started);
  if (buffered_) return;
  if (started.memory == form::list && started.entries > entries_) {
    throw failure(errc::too_long, "{} has {} entries, and this QP takes {}: raise qp_options::entries",
                  describe(started), started.entries, entries_);
  }
  stage(started, owner_.domain());
}

[[gnu::always_inline]] inline void receive_queue::enqueue(operation &started) {
  if (mailbox_ || started.memory == form::message) [[unlikely]]
    return enqueue_buffered(started);
  wait_in_line(started);
}

void receive_queue::open_mailbox() {
  mailbox_ = std::make_unique<mailbox>(*this, owner_.domain(), owner_.options().message_size,
                                       [this](mailbox::letter &next) {
                                         wait_in_line(next);
                                         return true;
                                       });
  mailbox_->keep_ahead(std::min(owner_.options().ahead, depth_));
  buffered_ = true;
}

void receive_queue::enqueue_buffered(operation &started) {
  if (!mailbox_) open_mailbox();
  // What arrived before the peer left can still be read, but not after our own close.
  if (owner_.is_closing()) mailbox_->drop_unread();
  if (mailbox_->fill(started)) {
    end_unposted(started, IBV_WC_SUCCESS);
  } else {
    mailbox_->expect(started);
  }
  cq_.mark_dirty(*this);
}

void receive_queue::flush() {
  if (mailbox_ && !owner_.has_failed()) [[unlikely]]
    mailbox_->refill();
  while (!owner_.has_failed()) [[likely]] {
    if (waiting_.empty()) return;
    auto const most = allowance();
    if (most == 0) return;
    post_chain(most);
  }
  flush_failed();
}

[[gnu::always_inline]] inline void receive_queue::post_chain(std::uint32_t most) {
  auto *request = cq_.scratch.receives.data();
  auto *entry = cq_.scratch.entries.data();
  auto const *const no_more_entries = entry + most;
  operation *last = nullptr;
  for (auto &source : waiting_) {
    last = &source;
    source.now = operation::stage::posted;
    *request = {reinterpret_cast<std::uintptr_t>(&source), request + 1, entry,
                write_entries(source, entry, longest_)};
    entry += std::max(request->num_sge, 1);
    ++request;
    if (entry >= no_more_entries) break;
  }
  auto const [error, accepted] =
      post(static_cast<std::uint32_t>(request - cq_.scratch.receives.data()), *last);
  if (error == 0) [[likely]]
    return;
  auto &refused = accept_part(accepted);
  auto const why = explain_refused_post(describe(refused), error, owner_.capacities());
  // Nobody awaits a letter, so only the QP's failure would be heard.
  if (refused.memory == form::message) owner_.fail(why);
  end_unposted(refused, why);
}

// Gives the error, and how many the device accepted before it.
[[gnu::always_inline]] inline std::pair<int, std::uint32_t> receive_queue::post(std::uint32_t count,
                                                                                operation &last) {
  auto &requests = cq_.scratch.receives;
  requests[count - 1].next = nullptr;
  ibv_recv_wr *bad = requests.data();
  int const error = ibv_post_recv(owner_.handle(), requests.data(), &bad);
  if (error != 0) [[unlikely]]
    return {error, static_cast<std::uint32_t>(bad - requests.data())};
  mark_posted(last, count);
  return {0, count};
}

void receive_queue::complete(operation &named, ibv_wc const &completion, completion_queue & /*from*/) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return complete_badly(named, completion);
  named.unlink();
  note_reception(named, completion);
  finish(named, completion, cq_.owner());
  free_up(1);
  if (mailbox_) [[unlikely]]
    cq_.mark_dirty(*this);
}

bool receive_queue::wind_up() {
  if (shared_ != nullptr && !left_shared_) {
    if (!owner_.has_reached_last_wqe() && !owner_.is_silenced()) return false;
    // Only a poller's own thread can drain its CQ, and it has a job that will come here.
    if (cq_.is_driven_elsewhere()) return false;
    left_shared_ = true;
    // Destroying the QP would erase its completions, and their messages with them.
    cq_.drain();
    shared_->leave(owner_);
  }
  if (!mailbox_) return true;
  for (auto &line = mailbox_->expecting(); !line.empty(); mailbox_->note_departure()) {
    auto &left = line.pop_front();
    end_unposted(left, explain_flush(left, *owner_.failure(), error::effect::none));
  }
  return true;
}

void receive_queue::post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad) {
  while (next != nullptr) {
    bad = const_cast<ibv_recv_wr *>(next);
    auto const most = raw_allowance();
    std::uint32_t count = 0;
    for (; next != nullptr && count < most; next = next->next, ++count) {
      operation &stand_in = *new raw_request(*this, &cq_, *next);
      stand_in.now = operation::stage::posted;
      waiting_.push_back(stand_in);
      auto &request = cq_.scratch.receives[count];
      request = {reinterpret_cast<std::uintptr_t>(&stand_in), &request + 1, next->sg_list, next->num_sge};
    }
    auto const [error, accepted] = post(count, waiting_.back());
    if (error == 0) continue;
    for (auto skipped = accepted; skipped != 0; --skipped) bad = bad->next;
    end_unposted(accept_part(accepted));
    while (!waiting_.empty()) end_unposted(waiting_.pop_front());
    throw explain_refused_post("a raw receive", error, owner_.capacities());
  }
  bad = nullptr;
}

}  // namespace verbena::detail
