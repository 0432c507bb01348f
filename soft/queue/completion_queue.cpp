#include "queue/completion_queue.h"

#include <bit>

#include "queue/footprint.h"
#include "queue/queue_pair.h"

namespace soft {
namespace {

constexpr std::uint32_t longest_lead = 32;

}  // namespace

completion_queue::completion_queue(soft::context &owner, int entries, void *user_context,
                                   completion_channel *events, bool keeps_times)
    : child(owner),
      extensible{
          {.context = owner.native(), .channel = events, .cq_context = user_context, .handle = serial()}},
      scheduler_(node().scheduler),
      channel_(events),
      ring_block_(node().heap.allocate(sizeof(shared::completion_ring))),
      ring_(*ring_block_.as<shared::completion_ring>()),
      keeps_times_(keeps_times) {
  ring_.channel = channel_ ? channel_->file() : 0;
  ring_.serial = serial();
  allocate(entries);
  if (channel_) channel_->attach(*this);
  node().completion_queues.add(*this);
}

completion_queue::~completion_queue() {
  node().completion_queues.remove(*this);
  if (channel_) channel_->detach(*this);
  owner().retire(*this);
  if (!owner().is_closing()) completion_events.wait_for_none();
}

void completion_queue::resize(int entries) {
  if (device_limits().cq_resize != 0) return allocate(entries);
  if (device_quirks().resize_breaks_cq) {
    lock_ring(node().identity, node().segment, ring_);
    ring_.known_head = ring_.tail - ring_.capacity;
    ring_.overrun = true;
    identity::unlock(ring_.lock);
    relay_events();
  }
  fail(EOPNOTSUPP);
}

void completion_queue::allocate(int entries) {
  require(entries > 0 && std::cmp_less_equal(entries, device_limits().cq_depth));
  auto const capacity = static_cast<std::uint32_t>(entries);
  auto const mask = std::bit_ceil(std::max(capacity, 2U)) - 1;
  auto pinned = node().pin(footprint::of_cq(capacity));
  auto block = node().heap.allocate((std::size_t{mask} + 1) * sizeof(shared::completion));
  auto *receives = block.as<shared::completion>();
  auto sends = std::make_unique_for_overwrite<send_completion[]>(mask + 1);
  auto send_times = keeps_times_ ? std::make_unique_for_overwrite<std::uint64_t[]>(mask + 1) : nullptr;
  auto receive_times =
      keeps_times_ ? node().heap.allocate((std::size_t{mask} + 1) * sizeof(std::uint64_t)) : heap::block();
  // A zero would pass for the stamp of the last position before the count wraps.
  receives[mask].stamp = 1;

  std::scoped_lock const lock(guard);
  lock_ring(node().identity, node().segment, ring_);
  auto const head = receives_head_.load();
  bool const fits = (ring_.tail - head) + (sends_tail_ - sends_head_) <= capacity;
  if (fits) {
    for (auto position = head; position != ring_.tail; ++position) {
      auto &moved = receives[position & mask];
      moved.about = receive_at(position).about;
      moved.message = receive_at(position).message;
      moved.stamp = position + 1;
      if (keeps_times_)
        receive_times.as<std::uint64_t>()[position & mask] =
            receive_times_.as<std::uint64_t>()[position & mask_];
    }
    for (auto position = sends_head_.load(); position != sends_tail_; ++position) {
      sends[position & mask] = sends_[position & mask_];
      if (keeps_times_) send_times[position & mask] = send_times_[position & mask_];
    }
    std::swap(send_times_, send_times);
    std::swap(receive_times_, receive_times);
    ring_.times = receive_times_.offset();
    std::swap(pinned_, pinned);
    std::swap(sends_, sends);
    std::swap(receives_block_, block);
    receives_ = receives;
    ring_.entries = receives_block_.offset();
    ring_.mask = mask_ = mask;
    ring_.capacity = capacity_ = capacity;
    ring_.known_head = ring_.overrun ? ring_.tail - capacity : head;
    next_receive_ = &receive_at(head);
    cqe = device_quirks().doubles_cqe ? 2 * entries : entries;
  }
  identity::unlock(ring_.lock);
  require(fits);
}

[[gnu::always_inline]] inline void completion_queue::set_head(std::uint32_t position) {
  // The first two pair with the loads in may_have_receives(), the last with completion_writer::has_room().
  next_receive_.store(&receive_at(position), std::memory_order_release);
  receives_head_.store(position, std::memory_order_release);
  ring_.head.store(position, std::memory_order_release);
}

template <class Take>
[[gnu::always_inline]] inline int completion_queue::poll_with(Take take_some) {
  scheduler_.nudge(prompter::caller);
  if (hostility::is_on()) [[unlikely]] {
    if (is_struck("ibv_poll_cq")) return -EIO;
    if (node().holding_completions) return 0;
  }
  if (looks_empty()) return 0;
  std::scoped_lock const lock(guard);
  if (concealed_ != 0 && hostility::instance().roll(8) == 0) reveal_locked();
  return static_cast<int>(take_some());
}

[[gnu::always_inline]] inline void completion_queue::hand_out(send_completion const &entry, ibv_wc &into) {
  into = {.wr_id = entry.wr_id};
  into.status = entry.status;
  into.opcode = entry.opcode;
  into.byte_len = entry.length;
  into.qp_num = entry.source->qp_num;
  entry.source->sends().retire(entry.sequence);
}

[[gnu::always_inline]] inline std::size_t completion_queue::take_sends(std::span<ibv_wc> into) {
  auto head = sends_head_.load(std::memory_order_relaxed);
  auto const count =
      std::min<std::size_t>(sends_tail_.load(std::memory_order_relaxed) - concealed_ - head, into.size());
  for (auto &polled : into.first(count)) hand_out(sends_[head++ & mask_], polled);
  sends_head_.store(head, std::memory_order_relaxed);
  return count;
}

[[gnu::always_inline]] inline std::size_t completion_queue::take_receives(std::span<ibv_wc> into) {
  auto const first = receives_head_.load(std::memory_order_relaxed);
  auto head = first;
  for (auto &polled : into) {
    auto const &entry = receive_at(head);
    if (entry.stamp.load() != head + 1) break;
    __builtin_prefetch(&receive_at(++head + lead_));
    if (auto &target = scheduler_.at(entry.about.queue_pair); !target.finish_plain_receive(entry, polled))
        [[unlikely]] {
      target.finish_receive(entry, polled);
    }
  }
  // After a full poll, more are likely to be waiting. Otherwise a long lead would take lines from their
  // writer.
  lead_ = head - first == into.size() ? std::min(head - first, longest_lead) : 0;
  set_head(head);
  return head - first;
}

[[gnu::always_inline]] inline std::size_t completion_queue::take(std::span<ibv_wc> into) {
  if (!is_published(receives_head_.load(std::memory_order_relaxed))) return take_sends(into);
  if (sends_tail_.load(std::memory_order_relaxed) - sends_head_.load(std::memory_order_relaxed) >=
      into.size()) [[unlikely]]
    return take_in_turns(into);
  auto const sends = take_sends(into);
  return sends + take_receives(into.subspan(sends));
}

// Sends complete inside their post, so a program that posts one for each that it polls would never see a
// receive. Later sends therefore wait behind the receives that are here now.
std::size_t completion_queue::take_in_turns(std::span<ibv_wc> into) {
  if (receives_due_ == 0) {
    sends_due_ = sends_tail_ - sends_head_;
    for (auto position = receives_head_.load(); is_published(position); ++position) ++receives_due_;
  }
  auto const sends = take_sends(into.first(std::min(into.size(), sends_due_)));
  sends_due_ = sends == into.size() ? sends_due_ - sends : 0;
  auto const wanted = std::min(into.size() - sends, receives_due_);
  auto const receives = take_receives(into.subspan(sends, wanted));
  receives_due_ = receives == wanted ? receives_due_ - receives : 0;
  return sends + receives;
}

[[gnu::noinline]] int completion_queue::poll_sends(int most, ibv_wc *into) {
  if (!guard.try_lock()) [[unlikely]]
    return poll_with_care(most, into);
  auto const head = sends_head_.load(std::memory_order_relaxed);
  // A chain has one completion, so there is seldom a second.
  if (sends_tail_.load(std::memory_order_relaxed) - concealed_ != head + 1) [[unlikely]] {
    guard.unlock();
    return poll_with_care(most, into);
  }
  hand_out(sends_[head & mask_], *into);
  sends_head_.store(head + 1, std::memory_order_relaxed);
  guard.unlock();
  return 1;
}

[[gnu::noinline]] int completion_queue::poll_after_reply(int most, ibv_wc *into) {
  if (most == 1 && has_sends() && lull.put_off()) return poll_sends(most, into);
  return poll_as(lull.end_with([this] { return may_have_receives(); }), most, into);
}

[[gnu::noinline]] int completion_queue::poll_one_receive(ibv_wc *into) {
  if (!guard.try_lock()) [[unlikely]]
    return poll_with_care(1, into);
  auto const next = receives_head_.load(std::memory_order_relaxed) + 1;
  auto const &entry = *next_receive_.load(std::memory_order_relaxed);
  if (entry.stamp.load() != next || !scheduler_.at(entry.about.queue_pair).finish_plain_receive(entry, *into))
      [[unlikely]] {
    guard.unlock();
    return poll_receives(1, into);
  }
  set_head(next);
  guard.unlock();
  return 1;
}

[[gnu::noinline]] int completion_queue::poll_receives(int most, ibv_wc *into) {
  std::scoped_lock const lock(guard);
  return static_cast<int>(take_receives({into, static_cast<unsigned>(most)}));
}

[[gnu::noinline]] int completion_queue::poll_with_care(int most, ibv_wc *into) {
  return poll_with([&] { return take({into, static_cast<unsigned>(std::max(most, 0))}); });
}

int completion_queue::advance_cursor() {
  return poll_with([&] {
    auto const send = sends_head_.load();
    auto const receive = receives_head_.load();
    // Read first: once the entry is taken, a peer may use its place.
    auto const received_at =
        keeps_times_ && is_published(receive) ? receive_times_.as<std::uint64_t>()[receive & mask_] : 0;
    auto const count =
        received_at == 0 && keeps_times_ ? take_sends({&cursor.entry, 1}) : take({&cursor.entry, 1});
    if (keeps_times_) cursor.time = send != sends_head_ ? send_times_[send & mask_] : received_at;
    return count;
  });
}

void completion_queue::stamp_time(std::uint32_t position) {
  send_times_[position & mask_] = device_clock::now();
}

void completion_queue::arm(bool solicited_only) {
  {
    std::scoped_lock const lock(guard);
    // A wider request that is still pending stands.
    auto unarmed = shared::arming::none;
    if (solicited_only) {
      ring_.armed.compare_exchange_strong(unarmed, shared::arming::solicited);
    } else {
      ring_.armed = shared::arming::any;
      // A card is told how far the program has polled, and fires at once if it has written further.
      bool const has_entries = sends_tail_ - sends_head_ != concealed_ || is_published(receives_head_);
      if (has_entries && !node().holding_completions && !device_quirks().strict_arming) wake(false);
    }
  }
  node().scheduler.nudge(prompter::sleeper);
}

void completion_queue::wait_for_writers() {
  lock_ring(node().identity, node().segment, ring_);
  identity::unlock(ring_.lock);
}

// The other entries close up towards the tail, which is not ours to move, so the room comes back at once.
void completion_queue::erase(queue_pair &source) {
  auto kept = sends_tail_.load();
  for (auto position = kept; position != sends_head_;) {
    if (auto const &entry = sends_[--position & mask_]; entry.source != &source) {
      sends_[--kept & mask_] = entry;
      if (keeps_times_) send_times_[kept & mask_] = send_times_[position & mask_];
    }
  }
  sends_head_ = kept;
  concealed_ = std::min(concealed_, sends_tail_ - kept);

  auto const head = receives_head_.load();
  for (kept = head; is_published(kept);) ++kept;
  for (auto position = kept; position != head;) {
    if (auto const &entry = receive_at(--position); entry.about.queue_pair == source.index()) {
      source.receives().release(entry.about.slot);
    } else if (--kept != position) {
      receive_at(kept).about = entry.about;
      receive_at(kept).message = entry.message;
      if (keeps_times_)
        receive_times_.as<std::uint64_t>()[kept & mask_] =
            receive_times_.as<std::uint64_t>()[position & mask_];
    }
  }
  set_head(kept);
}

void completion_queue::relay_events() {
  if (ring_.event_owed.exchange(false)) send_event();
  if (!ring_.overrun || overrun_reported_.exchange(true)) return;
  owner().raise(*this, {.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR});
}

void completion_queue::send_event() const {
  if (channel_) channel_->push(serial());
}

bool completion_queue::conceal_newest() {
  if (concealed_ == 0 && hostility::instance().roll(2) == 0) return false;
  ++concealed_;
  return true;
}

void completion_queue::reveal_locked() {
  concealed_ = 0;
  if (!looks_empty() && disarm(ring_, true)) send_event();
}

void completion_queue::reveal() {
  std::scoped_lock const lock(guard);
  reveal_locked();
}

void completion_queue::stir() {
  std::scoped_lock const lock(guard);
  if (concealed_ != 0) reveal_locked();
  if (hostility::instance().roll(16) == 1 && disarm(ring_, true)) send_event();
}

}  // namespace soft
