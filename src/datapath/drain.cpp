// How requests end early: by an error, a cancellation, or their QP's end.
#include <verbena/completion_status.h>

#include <thread>

#include "base/errors.h"
#include "datapath/completion_queue.h"
#include "datapath/explain.h"

namespace verbena::detail {
namespace {

void note_drained(request &last) {
  auto &queue = queue_of(*std::unique_ptr<request>(&last));
  queue.watched::unlink();
  queue.qp().note_drained(queue.which);
}

}  // namespace

void work_queue::count_failure(request const &failed) {
  ++failures_;
  if (which == side::sends) bytes_queued -= failed.length;
}

void work_queue::end_badly(request_list &from, request::outcome how) {
  auto &first = from.front();
  first.status = how;
  count_failure(first);
  if (&from == &posted_) retired_ = first.number;
  cq_->ended.push_terminated(from.pop_through(first), first);
}

void work_queue::complete_slowly(request &named, ibv_wc const &report, completion_queue &from) {
  auto const status = report.status;
  named.completion = report;
  if (srq_ != nullptr) {
    named.completed_on = &from;
    return from.ended.push_terminated(named, named);
  }
  if (status == IBV_WC_SUCCESS) {
    retire(named, report, from);
  } else if (status == IBV_WC_WR_FLUSH_ERR) {
    // Of the unsignalled requests before a flushed one, nobody can tell.
    while (retired_ != named.number) end_badly(posted_, request::outcome::flushed);
    connection_->note_flush();
  } else {
    if (&named != &posted_.front())
      from.ended.push_terminated(posted_.pop_through(*named.previous), *named.previous);
    end_badly(posted_, request::outcome::failed);
    connection_->fail(explain(named));
  }
  if (!pending_.empty() || is_stopped_) from.mark_dirty(*this);
}

void work_queue::withdraw(request &queued, std::errc reason) {
  pending_.remove(queued);
  queued.status = request::outcome::unposted;
  queued.cancelled = static_cast<std::uint8_t>(reason);
  count_failure(queued);
  window_ = 0;
  cq_->mark_dirty(*this);  // It may have held up those behind it.
}

void work_queue::cancel(request &queued, std::errc reason, bool may_fail_qp) {
  assert(cq_->is_owned_here());
  if (has_ended(queued) || queued.cancelled != 0) return;
  if (is_pending(queued)) {
    withdraw(queued, reason);
    return cq_->ended.push_terminated(queued, queued);
  }
  queued.cancelled = static_cast<std::uint8_t>(reason);
  queued.grace_ends =
      (may_fail_qp ? after(limits.grace) : clock::time_point::max()).time_since_epoch().count();
  cq_->watch(*this);
  if (limits.grace > limits.grace.zero()) return;
  cq_->poll_all();  // If it has completed already, the connection is spared.
  if (!is_stopped_) check_deadlines(clock::now());
}

void work_queue::reclaim(request &dropped) {
  for (cancel(dropped, std::errc::operation_canceled); !has_ended(dropped);) cq_->turn_while_blocked();
}

void work_queue::stop() {
  if (!std::exchange(is_stopped_, true)) drain_ends_ = after(connection_->longest_drain(which));
  if (is_drained_) return;
  window_ = longest_inline = longest_plain = 0;
  cq_->mark_dirty(*this);
  cq_->watch(*this);
}

// Pending requests end after the posted ones: the pieces of one transfer may be among both.
void work_queue::drain() {
  if (is_drained_) return;
  if (connection_->is_destroyed()) {
    cq_->poll_all();
    while (!posted_.empty()) end_badly(posted_, request::outcome::flushed);
  }
  if (!posted_.empty()) return;
  while (!pending_.empty()) end_badly(pending_, request::outcome::unposted);
  if (which == side::receives && connection_->may_use_srq()) return;
  // Destroying the QP would erase its completions, and an SRQ's messages with them.
  if (which == side::receives && limits.depth == 0) cq_->poll_all();
  if (is_dirty()) return;  // It comes here again, and its CQ must not list it after that.
  is_drained_ = true;
  close_window();
  cq_->credits.release(std::exchange(share_, 0));
  auto &last = *new request(*this, verb::receive);
  last.call_at_end<note_drained>();
  cq_->ended.push_terminated(last, last);
}

bool work_queue::check_deadlines(clock::time_point now) {
  if (is_stopped_) {
    if (!is_drained_ && now >= drain_ends_) connection_->give_up_draining(which);
    return true;
  }
  bool any_left = false;
  request const *overdue = nullptr;
  posted_.for_each([&](request const &each) {
    any_left |= each.cancelled != 0;
    if (each.cancelled != 0 && each.grace_ends <= now.time_since_epoch().count() && overdue == nullptr)
      overdue = &each;
  });
  if (overdue != nullptr) connection_->fail(explain_cancellation(*overdue, error::effect::possible));
  return any_left;
}

void completion_queue::watch(work_queue &queue) {
  if (!queue.watched::is_linked()) watched_.push_back(queue);
  start_ticking();
}

void completion_queue::check_deadlines() {
  if (watched_.empty()) return;
  poll_all();
  list<watched> unchecked;
  unchecked.take_all(watched_);
  for (auto const now = clock::now(); !unchecked.empty();) {
    auto &next = static_cast<work_queue &>(unchecked.pop_front());
    if (next.check_deadlines(now) && !next.watched::is_linked()) watched_.push_back(next);
  }
}

void completion_queue::turn_while_blocked() {
  serve_other_threads();
  check_deadlines();
  post_pending();
  std::this_thread::yield();
}

// Polling then costs no question of its own.
void completion_queue::stop_polling() {
  static auto silent = [] {
    static ibv_context context{};
    context.ops.poll_cq = [](ibv_cq *, int, ibv_wc *) { return 0; };
    return ibv_cq{.context = &context};
  }();
  polled_ = &silent;
}

}  // namespace verbena::detail
