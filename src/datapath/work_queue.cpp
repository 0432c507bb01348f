#include <cstring>

#include "base/errors.h"
#include "datapath/completion_queue.h"
#include "datapath/explain.h"
#include "loop/reactor.h"

namespace verbena::detail {

static_assert(offsetof(ibv_recv_wr, wr_id) == offsetof(ibv_send_wr, wr_id) &&
              offsetof(ibv_recv_wr, next) == offsetof(ibv_send_wr, next) &&
              offsetof(ibv_recv_wr, sg_list) == offsetof(ibv_send_wr, sg_list) &&
              offsetof(ibv_recv_wr, num_sge) == offsetof(ibv_send_wr, num_sge));

using outcome = request::outcome;
using role = request::role;

// NOLINTNEXTLINE(bugprone-copy-constructor-init): the base is copied as bytes, since most of it is unset.
request::request(request const &other) noexcept
    : queue(other.queue), what(other.what), keeps_completion(other.keeps_completion), plays(other.plays) {
  std::memcpy(static_cast<ibv_send_wr *>(this), static_cast<ibv_send_wr const *>(&other),
              offsetof(ibv_send_wr, qp_type));
  std::memcpy(&entry, &other.entry, sizeof entry);
  std::memcpy(&length, &other.length, sizeof length);
}

request &new_unawaited(work_queue &on, verb kind, local_slice const &bytes) {
  auto &made = *new request(on, kind);
  made.aim_at(bytes);
  made.send_flags = 0;
  made.wr.rdma = {};
  made.call_at_end<[](request &ended) { delete &ended; }>();
  return made;
}

work_queue::work_queue(connection &of, ibv_qp *handle, completion_queue &completions, side kind,
                       shape const &sizes)
    : queue_tail(&completions),
      which(kind),
      limits(sizes),
      qp_(handle),
      cq_(&completions),
      connection_(&of),
      share_(completions.credits.reserve_least(std::min(sizes.depth, cq_credits::least_share))) {
  fiber::cancel_request.store(
      [](void *awaited, std::errc reason) {
        auto &queued = *static_cast<request *>(awaited);
        queue_of(queued).cancel(queued, reason);
      },
      std::memory_order_relaxed);
  longest_inline = sizes.inline_size;
  longest_plain = sizes.depth != 0 ? sizes.longest : 0;
}

work_queue::work_queue(ibv_srq *handle)
    : queue_tail(nullptr), which(side::receives), limits{}, srq_(handle) {}

work_queue::~work_queue() {
  if (share_ != 0) cq_->credits.release(share_);
}

// The one short cut. On an idle loop there is no chain to wait for, and no reason to leave the caller.
bool queue_tail::post_alone(request &only) {
  auto &queue = static_cast<work_queue &>(*this);
  assert(queue.cq_->is_owned_here());
  if (!queue.posted_.empty() || queue.window_ == 0 || !reactor::current()->take_idle_round()) [[unlikely]] {
    queue.cq_->mark_dirty(queue);
    return true;
  }
  queue.post_all(only, only);
  auto &completions = *queue.cq_;
  // One at a time: asking for a second would have the device look at another cache line first. And no
  // spinning for a request in the background, since whoever began that has more to do.
  if (completions.poll<1>() == 0 && completions.background.request != &only) [[unlikely]]
    completions.spin(reactor::current()->spins_in_place());
  if (!completions.ended.begins_with(only)) [[unlikely]]
    return true;
  completions.ended.pop_terminated(only);
  return false;
}

[[gnu::noinline]] void completion_queue::spin(unsigned polls) {
  while (polls-- != 0 && poll<1>() == 0) {
  }
}

void work_queue::enqueue(request &added) {
  if (admit(added)) cq_->mark_dirty(*this);
}

void work_queue::enqueue(std::span<request> chain, std::uint64_t bytes) {
  signal_pending();
  auto number = queued_;
#pragma GCC unroll 8
  for (auto &each : chain) each.number = ++number;
  queued_ = number;
  if (chain.front().posts_itself()) window_ = 0;
  if (which == side::sends) bytes_queued += bytes;
  if (pending_.push_back(chain.front(), chain.back())) cq_->mark_dirty(*this);
}

int work_queue::post_shared(request &receive) {
  receive.status = outcome::ok;
  append(receive);
  int const number = ring_doorbell<true>(receive, receive);
  pending_.clear();
  return number;
}

void work_queue::hold_fences(fence_hold &held, std::size_t count) {
  held.from = queued_ + count + 1;
  holds_.push_back(held);
  window_ = 0;
}

void work_queue::release(fence_hold &held) {
  held.unlink();
  if (!pending_.empty()) cq_->mark_dirty(*this);
}

bool work_queue::is_held(request const &next) const {
  return !holds_.empty() && next.number >= holds_.front().from && next.what <= verb::fetch_and_add &&
         (next.send_flags & IBV_SEND_FENCE) != 0;
}

std::uint32_t work_queue::free_slots() {
  if (!pending_.empty()) return 0;
  auto const in_use = posted_.empty() ? 0 : queued_ - retired_;
  borrow_for(limits.depth);
  return static_cast<std::uint32_t>(std::max<std::uint64_t>(share_ + borrowed_, in_use) - in_use);
}

std::uint32_t work_queue::reserve(std::uint32_t wanted) {
  wanted = std::min(wanted, limits.depth - borrowed_);
  if (wanted > share_) share_ += cq_->credits.reserve_up_to(wanted - share_);
  return share_;
}

void work_queue::borrow_for(std::uint64_t wanted) {
  constexpr std::size_t most_busy_borrowers = 4;
  auto const missing = [&] {
    return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(wanted, share_ + borrowed_, limits.depth)) -
           share_ - borrowed_;
  };
  borrower::unlink();
  if (missing() != 0) borrowed_ += cq_->credits.borrow(which, missing());
  if (missing() != 0) {
    cq_->recall_credits(which, most_busy_borrowers);
    borrowed_ += cq_->credits.borrow(which, missing());
  }
  if (borrowed_ != 0 || (which == side::sends && cq_->counts_senders))
    cq_->borrowers[index(which)].push_back(*this);
}

void work_queue::close_window() {
  window_ = 0;
  borrower::unlink();
  if (borrowed_ != 0) cq_->credits.repay(which, std::exchange(borrowed_, 0));
}

bool completion_queue::recall_credits(side which, std::size_t most_busy) {
  auto &queue = borrowers[index(which)];
  std::size_t busy = 0;
  while (!queue.empty() && busy < most_busy) {
    auto &next = static_cast<work_queue &>(queue.pop_front());
    if (next.posted().empty()) {
      next.close_window();
    } else {
      queue.push_back(next);
      ++busy;
    }
  }
  return busy == 0;
}

void work_queue::post_what_fits() {
  window_ = 0;
  if (which == side::sends && !connection_->can_send() && !connection_->has_failed()) {
    while (!pending_.empty()) end_badly(pending_, outcome::unconnected);
    return;
  }
  while (!pending_.empty() && !is_stopped_ && !connection_->has_failed()) {
    if (posted_.empty()) retired_ = pending_.front().number - 1;
    borrow_for(queued_ - retired_);
    if (!post_some(retired_ + share_ + borrowed_)) break;
  }
  if (is_stopped_) return drain();
  if (pending_.empty()) {
    if (posted_.empty()) retired_ = queued_;
    borrow_for(0);
    if (!is_dirty() && holds_.empty()) window_ = share_ + borrowed_ + 1;
  } else {
    waits_ += queued_ - std::max(std::exchange(last_counted_wait_, queued_), pending_.front().number - 1);
  }
}

// Posts one chain, of those numbered up to `through`. One that posts itself is a chain of its own.
bool work_queue::post_some(std::uint64_t through) {
  auto *last = &pending_.front();
  if (last->number > through || is_held(*last)) return false;
  refused_ = last;
  int number = last->posts_itself() ? last->post_itself(*last, qp_) : request::as_usual;
  if (number == request::not_yet) return false;
  if (number == request::as_usual) {
    while (last != &pending_.back() && last->following().number <= through &&
           !last->following().posts_itself() && !is_held(last->following()))
      last = &last->following();
    auto *const rest = last->next;
    number = ring_doorbell(pending_.front(), *last);
    last->next = rest;
  }
  if (last != &pending_.back()) ++splits_;
  number == 0 ? mark_posted(*last) : refuse(*last, number);
  return true;
}

void work_queue::post_after_refusal(int number) {
  refuse(pending_.back(), number);
  post_what_fits();
}

// Fails the one that the device names, of a chain that ended with `last`, and lets those behind it go on.
void work_queue::refuse(request &last, int number) {
  // Soft-RoCE names none if it has queued them all and its doorbell fails.
  if (refused_ == nullptr) {
    mark_posted(last);
    return connection_->abort(explain_refused_post(last, number, connection_->capacities()));
  }
  auto &refused = static_cast<request &>(*refused_);
  bool const leaves_unsignalled = which == side::sends && &refused != &pending_.front();
  if (&refused != &pending_.front()) mark_posted(*refused.previous);
  // A datagram QP has no request that could serve as a marker.
  if (refused.plays == role::piece || refused.plays == role::vital || (is_stream && is_send(refused.what)) ||
      (leaves_unsignalled && limits.is_datagram))
    return connection_->abort(explain_refused_post(refused, number, connection_->capacities()));
  refused.refusal = number;
  end_badly(pending_, outcome::refused);
  while (refused.plays == role::raw && !pending_.empty()) end_badly(pending_, outcome::unposted);
  if (!leaves_unsignalled) return;
  // Nothing would ever retire the part that was accepted, so a signalled marker takes the refused one's slot.
  auto &marker = new_unawaited(*this);
  marker.wr_id = reinterpret_cast<std::uintptr_t>(&marker);
  marker.number = refused.number;
  auto rest = std::exchange(pending_, {});
  pending_.push_back(marker, marker);
  number = ring_doorbell(marker, marker);
  if (number == 0) mark_posted(marker);
  if (!rest.empty()) pending_.push_back(rest.front(), rest.back());
  if (number != 0) connection_->abort(explain_refused_post(marker, number, connection_->capacities()));
}

queue_stats work_queue::stats() const {
  std::uint64_t queued = 0;
  std::uint64_t bytes = 0;
  for (auto const *requests : {&posted_, &pending_}) {
    requests->for_each([&](request const &each) {
      ++queued;
      bytes += each.length;
    });
  }
  return {.operations = queued_ + refusals_ - std::min(queued_ + refusals_, queued + failures_),
          .bytes = which == side::sends ? bytes_queued - bytes : bytes_arrived_,
          .failures = failures_,
          .waits = waits_,
          .in_flight = queued};
}

}  // namespace verbena::detail
