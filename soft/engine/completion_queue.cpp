#include "engine/completion_queue.h"

#include "engine/polling.h"
#include "engine/receive_queue.h"
#include "settings/fault_injector.h"
#include "shm/receives.h"

namespace soft {
namespace {

bool is_younger(receive_queue const *one, receive_queue const *other) {
  return static_cast<std::int32_t>(one->lane.oldest - other->lane.oldest) > 0;
}

std::uint32_t bit_of(receive_queue const &lane) { return lane.index() % shm::ready_set::size; }

}  // namespace

completion_queue::completion_queue(node &own, description about)
    : node_(own),
      about_(std::move(about)),
      index_(own.completion_queue_rows),
      row_(own.segment.row(&shm::header::completion_queues, index_.index)) {
  needs_care_ = keeps_times() ? 1 : 0;
  row_.overrun = false;
  row_.serial = about_.serial;
  row_.channel = about_.channel;
  row_.room_until = row_.arrived.load();
  resize(std::exchange(about_.capacity, 0));
  node_.completion_queues.add(index(), *this);
}

void completion_queue::close() {
  node_.completion_queues.remove(index());
  row_.disarm(row_.arming);
  row_.channel = 0;
}

// An initiator that was killed may not have counted its last completion.
std::uint32_t completion_queue::count_entries() const {
  auto const receives = static_cast<std::int32_t>(row_.arrived - (row_.room_until - about_.capacity));
  return sends_tail_ - sends_head_ + static_cast<std::uint32_t>(std::max(receives, 0));
}

void completion_queue::resize(std::uint32_t capacity) {
  auto const mask = std::bit_ceil(capacity) - 1;
  auto sends = std::make_unique_for_overwrite<send_completion[]>(mask + 1);
  auto times = keeps_times() ? std::make_unique_for_overwrite<std::uint64_t[]>(mask + 1) : nullptr;
  std::scoped_lock const lock(guard);
  require(count_entries() <= capacity, "cqe is {}, and the CQ holds {} entries", capacity, count_entries());
  for (auto position = sends_head_.load(); position != sends_tail_; ++position) {
    sends[position & mask] = sends_[position & mask_];
    if (times) times[position & mask] = send_times_[position & mask_];
  }
  sends_ = std::move(sends);
  send_times_ = std::move(times);
  mask_ = mask;
  promise(std::int64_t{about_.capacity} - capacity);
  note_taken(capacity - about_.capacity);
  // Initiators have cached how much room there is.
  if (capacity < std::exchange(about_.capacity, capacity)) node_.head().begin_epoch();
}

[[gnu::always_inline]] inline std::uint32_t completion_queue::take_sends(std::uint32_t most, ibv_wc *into) {
  auto const head = sends_head_.load(std::memory_order_relaxed);
  auto const count = std::min(sends_tail_.load(std::memory_order_relaxed) - head, most);
  for (std::uint32_t index = 0; index != count; ++index) take_send(head + index, into[index]);
  sends_head_.store(head + count, std::memory_order_relaxed);
  return count;
}

// One busy lane needs no sorting, unless sends keep filling the polls.
[[gnu::noinline]] int completion_queue::poll_all(int most, ibv_wc *into) {
  if (most <= 0 || needs_sorting() || !guard.try_lock()) [[unlikely]]
    return poll_slowly(most, into);
  auto const passes = polls_of_sends_.load(std::memory_order_relaxed);
  if (watched_[1] != nullptr || passes >= most_polls_of_sends) [[unlikely]] {
    guard.unlock();
    return take_in_order(most, into);
  }
  auto const room = static_cast<std::uint32_t>(most);
  auto count = has_sends() ? take_sends(room, into) : 0;
  if (auto *const lane = watched_[0]; lane != nullptr) {
    polls_of_sends_.store(count == room ? passes + 1 : 0, std::memory_order_relaxed);
    if (count != room) count += lane->take(room - count, into + count);
  }
  guard.unlock();
  return static_cast<int>(count);
}

[[gnu::noinline]] int completion_queue::take_in_order(int most, ibv_wc *into) {
  std::scoped_lock const lock(guard);
  return static_cast<int>(take_locked(static_cast<std::uint32_t>(std::max(most, 0)), into));
}

// Sends complete inside their post, so a program that posts one for each that it polls would never see a
// receive. Once sends have filled a poll, later ones therefore wait for a turn of the receives.
std::uint32_t completion_queue::take_locked(std::uint32_t most, ibv_wc *into) {
  constexpr std::uint32_t turn_of_receives = 64;
  most = std::min(most, left_after_overrun_.value_or(most));
  collect();
  polls_of_sends_.store(0, std::memory_order_relaxed);
  // A poll that looked before chaos began may have taken what it concealed.
  concealed_ = std::min(concealed_, sends_tail_ - sends_head_);
  auto const shown = [&] { return sends_tail_ - sends_head_ - concealed_; };
  if (ready_.empty() || receives_due_ == 0) {
    sends_due_ = sends_tail_ - sends_head_;
    receives_due_ = sends_due_ >= most && !ready_.empty() ? turn_of_receives : 0;
  }
  auto count = take_sends(std::min({most, sends_due_, shown()}), into);
  sends_due_ -= count;
  auto const receives = take_receives(most - count, into + count);
  receives_due_ -= std::min(receives, receives_due_);
  count += receives;
  if (ready_.empty()) receives_due_ = 0;
  count += take_sends(std::min(most - count, shown()), into + count);
  if (keeps_times() && count != receives) last_time = send_times_[(sends_head_ - 1) & mask_];
  was_armed_ = was_armed_ && count == most;
  if (left_after_overrun_) *left_after_overrun_ -= count;
  bool const needs_care =
      !ready_.empty() || was_armed_ || concealed_ != 0 || keeps_times() || left_after_overrun_;
  needs_care_.store(needs_care ? 1 : 0, std::memory_order_relaxed);
  return count;
}

std::uint32_t completion_queue::take_receives(std::uint32_t most, ibv_wc *into) {
  std::uint32_t count = 0;
  while (count < most && !ready_.empty()) {
    std::ranges::pop_heap(ready_, is_younger);
    auto &oldest = *ready_.back();
    ready_.pop_back();
    count += oldest.take(ready_.empty() ? most - count : 1, into + count);
    oldest.lane.is_ready = false;
    oldest.lane.is_busy = true;
    mark_ready(oldest);
  }
  return count;
}

void completion_queue::mark_ready(receive_queue &lane) {
  if (lane.lane.is_ready || !lane.has_news()) return;
  lane.lane.is_ready = true;
  lane.lane.oldest = lane.oldest_arrival();
  ready_.push_back(&lane);
  std::ranges::push_heap(ready_, is_younger);
  needs_care_.store(1, std::memory_order_relaxed);
}

// Finds the lanes with news. Those that ring get watched while there is room, and now and then the watched
// ones that have been idle give theirs up.
void completion_queue::collect() {
  constexpr std::uint32_t sortings_between_reviews = 256;
  if (++sortings_ % sortings_between_reviews == 0) {
    for (auto *const lane : std::array(watched_)) {
      if (lane != nullptr && !std::exchange(lane->lane.is_busy, false)) unwatch(*lane);
    }
  }
  row_.lanes.take_all([&](std::uint32_t bit) {
    for (auto [each, end] = lanes_.equal_range(bit); each != end; ++each) {
      mark_ready(*each->second);
      if (each->second->lane.is_ready) watch(*each->second);
    }
  });
  for (auto *const lane : watched_) {
    if (lane != nullptr) mark_ready(*lane);
  }
}

void completion_queue::watch(receive_queue &lane) {
  auto *const place =
      std::ranges::find_if(watched_, [&](auto *each) { return each == nullptr || each == &lane; });
  if (place == watched_.end() || *place == &lane) return;
  *place = &lane;
  lane.watch_through(&watches_[static_cast<std::size_t>(place - watched_.begin())]);
}

// An initiator that still took it for watched had published its completion before, so this finds it.
void completion_queue::unwatch(receive_queue &lane) {
  auto const place = static_cast<std::size_t>(std::ranges::find(watched_, &lane) - watched_.begin());
  if (place == watched_.size()) return;
  auto const last = static_cast<std::size_t>(std::ranges::find(watched_, nullptr) - watched_.begin()) - 1;
  lane.watch_through(nullptr);
  if (place != last) (watched_[place] = watched_[last])->watch_through(&watches_[place]);
  watched_[last] = nullptr;
  watches_[last] = nullptr;
  mark_ready(lane);
}

void completion_queue::attach(receive_queue &lane) {
  lanes_.emplace(bit_of(lane), &lane);
  if (ready_.capacity() < lanes_.size()) ready_.reserve(2 * lanes_.size());
}

void completion_queue::detach(receive_queue &lane) {
  unwatch(lane);
  if (std::exchange(lane.lane.is_ready, false)) {
    std::erase(ready_, &lane);
    std::ranges::make_heap(ready_, is_younger);
  }
  auto [each, end] = lanes_.equal_range(bit_of(lane));
  each = std::find_if(each, end, [&](auto const &entry) { return entry.second == &lane; });
  if (each != end) lanes_.erase(each);
}

[[gnu::noinline]] int completion_queue::poll_slowly(int most, ibv_wc *into) {
  node_.scheduler.nudge(prompter::caller);
  if (!fault_injector::is_on()) return take_in_order(most, into);
  if (is_injected("ibv_poll_cq")) return -EIO;
  if (node_.holds_completions[device()]) return 0;
  if (std::scoped_lock const lock(guard); concealed_ != 0 && fault_injector::instance().roll(8) == 0)
    reveal_locked();
  int const count = take_in_order(most, into);
  if (count == 0 && most > 0 && fault_injector::instance().is_chaotic()) into->status = no_completion;
  return count;
}

void completion_queue::add(send_completion const &entry) {
  if (has_overrun() || (!has_sure_room() && count_entries() >= about_.capacity)) return overrun();
  if (keeps_times()) send_times_[sends_tail_ & mask_] = device_clock::now();
  append(entry);
  if (concealed_ != 0 || (fault_injector::is_on() && fault_injector::instance().roll(2) == 1)) {
    ++concealed_;
    needs_care_ = 1;
  } else {
    wake(entry.status != IBV_WC_SUCCESS);
  }
}

void completion_queue::note_flushed(receive_queue &lane, std::uint32_t count) {
  if (static_cast<std::int32_t>(shm::count_arrivals(row_, count) - row_.room_until) > 0) overrun();
  mark_ready(lane);
  wake(true);
}

void completion_queue::erase(send_queue const &source) {
  auto kept = sends_tail_.load();
  for (auto position = kept; position != sends_head_;) {
    if (auto const &entry = sends_[--position & mask_]; entry.source != &source) {
      sends_[--kept & mask_] = entry;
      if (keeps_times()) send_times_[kept & mask_] = send_times_[position & mask_];
    }
  }
  sure_room_ += kept - sends_head_.exchange(kept);
  concealed_ = std::min(concealed_, sends_tail_ - kept);
}

bool completion_queue::holds_entries_locked() {
  collect();
  return left_after_overrun_ != 0 && (sends_tail_ - sends_head_ > concealed_ || !ready_.empty());
}

bool completion_queue::holds_entries() {
  std::scoped_lock const lock(guard);
  return holds_entries_locked();
}

void completion_queue::arm(bool solicited_only) {
  using row = shm::completion_queue;
  {
    std::scoped_lock const lock(guard);
    // A wider request that is still pending stands.
    auto const before = row_.arming.load();
    if (!solicited_only || (before & row::for_any) == 0)
      row_.arming = (before | row::armed) + 1 + (solicited_only ? row::for_solicited : row::for_any);
    needs_care_ = 1;
    was_armed_ = true;
    if (!solicited_only) hide_room(true);
    // A card is told how far the program has polled, and fires at once if it has written further.
    if (!solicited_only && !device_quirks().strict_arming && !node_.holds_completions[device()] &&
        holds_entries_locked())
      wake(false);
  }
  node_.scheduler.nudge(prompter::sleeper);
}

void completion_queue::wake(bool solicited) {
  node_.directory.self().wake(index(), row_, solicited);
  hide_room(shm::completion_queue::is_woken(row_.arming, false));
}

// Cached requests then go through add(), and need no look at the arming of their own.
void completion_queue::hide_room(bool hidden) {
  constexpr std::int64_t all = std::int64_t{1} << 32;
  if (std::exchange(is_room_hidden_, hidden) != hidden) promise(hidden ? all : -all);
}

// The service thread does the rest, since our caller may hold locks that an event needs.
void completion_queue::overrun() {
  row_.overrun = true;
  node_.head().flagged_completion_queues.add(index());
  node_.directory.self().ring();
}

void completion_queue::relay_events() {
  std::unique_lock lock(guard);
  if (row_.event_owed.exchange(false) && about_.channel != 0)
    node_.directory.self().notify(about_.channel, {about_.serial});
  if (!has_overrun() || left_after_overrun_) return;
  left_after_overrun_ = std::min(count_entries(), about_.capacity);
  needs_care_ = 1;
  // Its QPs fail when the scheduler next looks at them.
  for (std::uint32_t bit = 0; bit < shm::ready_set::size; ++bit) node_.head().flagged_queue_pairs.add(bit);
  lock.unlock();
  about_.on_overrun();
}

void completion_queue::reveal_locked() {
  concealed_ = 0;
  if (holds_entries_locked()) wake(true);
}

void completion_queue::reveal() {
  std::scoped_lock const lock(guard);
  reveal_locked();
}

void completion_queue::unload_waiting(std::uint32_t key) {
  std::scoped_lock const lock(guard);
  collect();
  for (auto *const lane : ready_) lane->unload_waiting(key);
}

void completion_queue::stir() {
  std::scoped_lock const lock(guard);
  if (concealed_ != 0) reveal_locked();
  if (fault_injector::instance().roll(16) == 1) wake(true);
}

}  // namespace soft
