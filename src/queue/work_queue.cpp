#include "queue/work_queue.h"

#include "base/errors.h"
#include "queue/explain.h"
#include "queue/queue_pair.h"

namespace verbena::detail {

using stage_of = operation::stage;

work_queue::work_queue(queue_pair &owner, completion_queue &completions, side which, std::uint32_t depth,
                       std::uint64_t longest_message)
    : operation_queue(completions.sound_owner(), longest_message),
      owner_(owner),
      cq_(completions),
      handle_(owner.handle()),
      side_(which),
      free_slots_(depth) {}

bool work_queue::join_line(operation &started) {
  if (last_of_run != nullptr) {
    started.join_run(*this);
  } else if (waiting.empty()) {
    started.now = operation::stage::posted;
    last_of_run = &started.request;
    run_length = 1;
    waiting.push_back(started);
    cq_.mark_dirty(*this);
  } else {
    wait_in_line(started);
  }
  return true;
}

bool work_queue::wait_refused(operation &started, int number) {
  wait_in_line(started);
  refuse({number});
  return true;
}

bool work_queue::wait_after(operation &started, int count, ibv_wc const &completion) {
  wait_posted(started, side_);
  cq_.hand_on(count, completion);
  return true;
}

work_queue::refusal work_queue::count_accepted(int number, ibv_send_wr const &first, ibv_send_wr const *bad) {
  refusal outcome{number};
  for (auto const *each = &first; each != bad; each = each->next) ++outcome.accepted;
  return outcome;
}

work_queue::refusal work_queue::post_custom() {
  auto &first = waiting.front();
  // Soft-RoCE repeats a bind when it retries a request before it, and the second time fails the QP. Waiting
  // here also lets a bind behind a stalled send be cancelled without harm.
  if (first.what == verb::bind && !posted_.empty() && posted_.back().what != verb::bind)
    return {refusal::not_yet};
  if (int const number = first.post_itself(handle_); number != 0) return {number};
  first.now = stage_of::posted;
  mark_posted(first, 1, side_);
  return {};
}

// A receive's buffer may be longer than any message.
ibv_sge *work_queue::gather(operation &listed, ibv_sge *into) const {
  listed.request.sg_list = into;
  for (auto const &part : listed.list()) {
    if (part.length() == 0) continue;
    *into++ = {reinterpret_cast<std::uintptr_t>(part.addr()),
               static_cast<std::uint32_t>(std::min(part.length(), longest)), part.lkey()};
  }
  listed.request.num_sge = static_cast<int>(into - listed.request.sg_list);
  return into;
}

void work_queue::submit(operation &started) {
  if (!cq_.is_owned_here()) cq_.attach_to_current_loop();
  if (cq_.is_owned_here()) return enqueue(started);

  // Once it is enqueued, another thread may resume its caller and drop the QP.
  static std::atomic<std::uint64_t> tickets = 1;
  std::shared_ptr<work_queue> const self(owner_.shared_from_this(), this);
  started.more().queue = self;
  started.more().ticket = tickets++;
  if (cq_.try_locked([&] { enqueue(started); })) return;
  started.now = stage_of::handed;
  cq_.later([self, &started] { self->enqueue(started); });
}

std::uint32_t work_queue::make_room() {
  if (cq_.room.grow()) return allowance();
  cq_.mark_starved(*this);
  return 0;
}

operation &work_queue::accept_part(std::uint32_t count) {
  for (; count != 0; --count) mark_posted(waiting.front(), 1, side_);
  auto &refused = waiting.pop_front();
  for (auto &behind : waiting) {
    if (behind.now != stage_of::posted) break;
    behind.now = stage_of::waiting;
  }
  return refused;
}

std::uint32_t work_queue::raw_allowance() {
  flush();
  if (auto const cause = owner_.failure()) {
    throw error(completion_code(IBV_WC_WR_FLUSH_ERR),
                fmt::format("a raw request was not posted: {}", cause->what()), error::effect::none,
                cause->code());
  }
  if (side_ == side::sends && !owner_.can_send())
    throw failure(errc::not_connected, "a raw request was not posted: the QP is not connected");
  if (auto const most = waiting.empty() ? allowance() : 0; most != 0) return most;
  throw failure(
      errno_code(ENOMEM),
      "a raw request was not posted: the {} queue is full; wait for completions, or raise its depth",
      side_ == side::sends ? "send" : "receive");
}

void work_queue::cancel(operation &cancelled, std::errc reason) {
  auto const *kept = cancelled.find_extras();
  if (kept == nullptr || !kept->queue) return cancel_now(cancelled, reason);
  // By the time this runs the operation may be gone, so it is sought, not believed.
  cq_.later([this, alive = kept->queue, sought = &cancelled, ticket = kept->ticket, reason] {
    if (holds(sought, ticket)) cancel_now(*sought, reason);
  });
}

bool work_queue::holds(operation const *sought, std::uint64_t ticket) {
  for (auto *line : {&posted_, &waiting, expected()}) {
    if (line == nullptr) continue;
    for (auto &each : *line) {
      if (&each == sought) return each.find_extras() != nullptr && each.find_extras()->ticket == ticket;
    }
  }
  return false;
}

// The sends of a run leave for their loop without a mark.
bool work_queue::has_ended(operation &asked) {
  return asked.now == stage_of::ended ||
         (asked.is_at_home && asked.now == stage_of::posted && !holds(&asked, asked.more().ticket));
}

void work_queue::cancel_now(operation &cancelled, std::errc reason) {
  undo_run();
  // Its pieces may still say that they wait, and its link is its loop's by now.
  if (has_ended(cancelled)) return;
  auto &kept = cancelled.more();
  auto const first = kept.pieces.empty() ? cancelled.now : kept.pieces.front()->now;
  if (first == stage_of::waiting || first == stage_of::expecting) {
    if (first == stage_of::expecting) stop_expecting();
    for (auto const &piece : kept.pieces) piece->unlink();
    cancelled.unlink();
    return end_unposted(cancelled, explain_cancellation(cancelled, reason, error::effect::none));
  }
  if (cancelled.now != stage_of::posted && cancelled.now != stage_of::waiting) return;
  if (std::exchange(kept.cancelled, reason) != std::errc()) return;
  auto const cause = explain_cancellation(cancelled, reason, error::effect::possible);
  // If it has completed already, the connection is spared. Its caller may then be on its way.
  auto const ticket = kept.ticket;
  cq_.drain();
  if (holds(&cancelled, ticket)) owner_.fail(cause);
}

void work_queue::reclaim(operation &dropped) {
  for (bool ended = false;; std::this_thread::yield()) {
    cq_.call([&] {
      cancel_now(dropped, std::errc::operation_canceled);
      // The jobs that would see to this cannot run while we block their loop. A poller's can, and it may
      // hold completions that it has not yet dispatched.
      if (!cq_.is_driven_elsewhere()) {
        cq_.drain();
        if (!has_ended(dropped) && owner_.has_failed()) settle(false);
      }
      ended = has_ended(dropped);
    });
    if (ended) break;
  }
  cq_.withdraw(dropped);
}

void work_queue::complete_badly(operation &named, ibv_wc const &completion) {
  bool const is_flush = completion.status == IBV_WC_WR_FLUSH_ERR;
  std::optional<error> own;
  if (is_flush) {
    owner_.note_flush();
  } else {
    owner_.fail(own.emplace(explain_completion(named, completion, owner_.describe())));
  }
  failing_ = true;
  // The requests before a failed one succeeded. Before a flushed one, nobody can tell.
  std::uint32_t count = 0;
  for (bool last = false; !last; ++count) {
    auto &ended = posted_.pop_front();
    last = &ended == &named;
    if (is_flush) {
      end_flushed(ended);
    } else {
      if (last) ended.more().failure = own;
      finish(ended, completion);
    }
  }
  free_up(count, side_);
}

void work_queue::end_flushed(operation &flushed) {
  auto &kept = flushed.more();
  bool const was_posted = flushed.now == stage_of::posted;
  auto const so_far = was_posted || !kept.pieces.empty() ? error::effect::possible : error::effect::none;
  kept.failure = kept.cancelled != std::errc() ? explain_cancellation(flushed, kept.cancelled, so_far)
                                               : explain_flush(flushed, *owner_.failure(), so_far);
  flushed.now = stage_of::ended;
  flushed.end({.wr_id = was_posted ? reinterpret_cast<std::uintptr_t>(&flushed) : 0,
               .status = IBV_WC_WR_FLUSH_ERR,
               .qp_num = owner_.number()});
}

// Waiting operations end after the posted ones: a split transfer's pieces are posted on its memory.
void work_queue::flush_failed() {
  failing_ = true;
  if (!posted_.empty()) return;
  while (!waiting.empty()) end_flushed(waiting.pop_front());
  if (!wind_up() || !closing_) return;
  unlink();
  drained_ = true;
  cq_.defer(make_job([closed = std::move(closing_)] { closed->side_drained(); }));
  --cq_.closing_queues;
}

void work_queue::settle(bool closing) {
  undo_run();
  if (closing && !drained_ && !closing_) {
    closing_ = owner_.shared_from_this();
    ++cq_.closing_queues;
  }
  // Soft-RoCE flushes only at the transition, and this side may have posted since.
  if (!posted_.empty()) owner_.move_to_error();
  if (owner_.is_silenced()) {
    cq_.drain();
    std::uint32_t count = 0;
    for (; !posted_.empty(); ++count) end_flushed(posted_.pop_front());
    free_up(count, side_);
  }
  unlink();
  flush_failed();
}

}  // namespace verbena::detail
