#include "queue/completion_queue.h"

#include <fcntl.h>

#include "base/errors.h"
#include "base/inside.h"
#include "queue/work_queue.h"

namespace verbena::detail {
namespace {

ibv_comp_channel *create_channel(device const &port) {
  auto *channel = ibv_create_comp_channel(port.native_handle());
  if (channel == nullptr)
    throw system_failure(errno, "cannot create a completion channel on {}", port.name());
  fcntl(channel->fd, F_SETFL, fcntl(channel->fd, F_GETFL) | O_NONBLOCK);
  return channel;
}

std::uint32_t most_completions(device const &port) {
  return static_cast<std::uint32_t>(port.attributes().max_cqe);
}

ibv_cq *create_cq(device const &port, ibv_comp_channel *channel, std::size_t entries) {
  // Four is the fewest that leave each side a share.
  auto const size =
      static_cast<int>(std::min<std::size_t>(std::max<std::size_t>(entries, 4), most_completions(port)));
  if (auto *made = ibv_create_cq(port.native_handle(), size, nullptr, channel, 0)) return made;
  throw system_failure(errno, "cannot create a CQ of {} entries on {}", size, port.name());
}

}  // namespace

completion_queue::completion_queue(std::shared_ptr<device> opened, cq_options const &options)
    : device_(std::move(opened)),
      events_(inside::of(required(device_, "a cq's device")).events),
      channel_(create_channel(*device_)),
      handle_(create_cq(*device_, channel_.get(), options.entries)),
      room(*handle_, most_completions(*device_)),
      wakes_when_solicited_(options.wake == wake_on::solicited) {}

void completion_queue::mark_starved(work_queue &queue) {
  if (!queue.is_linked()) starved_[index(queue.which())].push_back(queue);
  has_unposted_ = true;
}

[[gnu::always_inline]] inline bool completion_queue::flush_side(side which) {
  bool flushed = false;
  // One that takes the last of the room goes to the back of the line, so a busy QP cannot keep it all.
  if (auto &starved = starved_[index(which)]; !starved.empty()) [[unlikely]] {
    for (; !starved.empty() && room.has_any_for(which); flushed = true) starved.pop_front().flush();
    has_unposted_ = true;
  }
  for (auto &dirty = dirty_[index(which)]; !dirty.empty(); flushed = true) dirty.pop_front().flush();
  return flushed;
}

// Receives go first, so that the reply to a send finds one.
[[gnu::always_inline]] inline bool completion_queue::post_waiting() {
  if (!std::exchange(has_unposted_, false)) return false;
  bool const received = flush_side(side::receives);
  return flush_side(side::sends) || received;
}

void completion_queue::flush_locked() {
  // Winding one queue up can make room for another.
  while (post_waiting()) {
  }
  // The poller may be asleep, and armed for solicited messages alone.
  if (wakes_when_solicited_ && is_driven_elsewhere() && room.used_by(side::sends) != 0)
    driver_.load()->descriptors.ring();
}

[[gnu::always_inline]] inline std::span<ibv_wc const> completion_queue::take(batch &into) {
  if (is_broken()) [[unlikely]]
    return {};
  int const count = ibv_poll_cq(handle_.get(), std::tuple_size_v<batch>, into.data());
  if (count >= 0) [[likely]]
    return std::span(into).first(static_cast<std::size_t>(count));
  give_up("poll", -count);
  return {};
}

[[gnu::always_inline]] inline void completion_queue::dispatch(std::span<ibv_wc const> completions) {
  while (!completions.empty())
    completions = completions.subspan(named_by(completions.front()).queue->complete(completions, *this));
}

[[gnu::noinline]] int completion_queue::spin_for_one(ibv_wc &into) {
  for (auto spins = owner()->spins_in_place(); spins != 0; --spins) {
    if (int const count = poll_one(into); count != 0) return count;
  }
  return 0;
}

void completion_queue::hand_on(int count, ibv_wc const &completion) {
  if (count > 0) dispatch({&completion, 1});
  if (count < 0) give_up("poll", -count);
}

bool completion_queue::poll() {
  batch completions;
  if (owner() != nullptr) [[likely]] {
    bool const flushed = post_waiting();
    auto const taken = take(completions);
    if (taken.empty()) return flushed;
    dispatch(taken);
    return true;
  }
  // A poller spins outside the lock, or it would starve the threads that post.
  auto const taken = take(completions);
  if (taken.empty()) return false;
  return try_locked([&] { dispatch(taken); });
}

// One completion at a time: asking for a second would have the device look at another cache line first.
job *completion_queue::spin(unsigned polls) {
  auto &loop = *reactor::current();
  if (sound_owner_.load(std::memory_order_relaxed) != &loop || has_unposted_) [[unlikely]] {
    while (!poll()) {
      if (--polls == 0 || loop.has_mail()) return nullptr;
    }
    return loop.take_only_job();
  }
  ibv_wc completion;
  int count = 0;
  while ((count = poll_one(completion)) == 0) {
    if (--polls == 0 || loop.has_mail()) return nullptr;
  }
  if (count == 1 && completion.status == IBV_WC_SUCCESS) [[likely]] {
    if (auto &named = named_by(completion); named.is_at_home && named.what == verb::receive) {
      static_cast<work_queue &>(*named.queue).retire_receive(named);
      room.give_back(side::receives, 1);
      note_reception(named, completion);
      return &named;
    }
  }
  hand_on(count, completion);
  return loop.take_only_job();
}

void completion_queue::flush() {
  if (owner() != nullptr) post_waiting();
}

void completion_queue::drain() {
  if (owner() == nullptr && is_driven_elsewhere()) return;
  batch completions;
  for (auto taken = take(completions); !taken.empty(); taken = take(completions)) dispatch(taken);
}

// Tells whether nothing drives the CQ.
bool completion_queue::poll_undriven() {
  constexpr unsigned polls_between_events = 1024;
  {
    std::scoped_lock const lock(mutex_);
    if (driver_ != nullptr) return false;
    drain();
    flush_locked();
    if (closing_queues != 0 || ++empty_polls_ % polls_between_events == 0) events_.drain();
  }
  run_deferred();
  return true;
}

void completion_queue::arm() {
  bool solicited = false;
  if (wakes_when_solicited_) try_as_driver([&] { solicited = room.used_by(side::sends) == 0; });
  // An arming for everything covers the solicited too.
  if (is_broken() || (armed_for_solicited_ && (solicited || !*armed_for_solicited_))) return;
  if (int const error = ibv_req_notify_cq(handle_.get(), solicited ? 1 : 0); error != 0)
    give_up("arm", error);
  armed_for_solicited_ = solicited;
}

void completion_queue::read_channel() {
  ibv_cq *signalled = nullptr;
  void *ignored = nullptr;
  if (ibv_get_cq_event(channel_.get(), &signalled, &ignored) == 0) {
    ibv_ack_cq_events(signalled, 1);
    armed_for_solicited_.reset();
  } else if (errno != EAGAIN && errno != EINTR) {
    give_up("read an event of", errno);
    channel_watcher_.stop();
  }
}

void completion_queue::give_up(char const *doing, int number) {
  mark_broken(system_failure(number, "cannot {} a CQ on {}", doing, device_->name()));
  events_.announce({.type = IBV_EVENT_CQ_ERR, .subject = handle_.get()});
}

void completion_queue::mark_broken(error const &why) {
  std::scoped_lock const lock(mail_mutex_);
  if (!breakage_) breakage_ = why;
  broken_ = true;
  sound_owner_ = this;
}

std::optional<error> completion_queue::breakage() const {
  std::scoped_lock const lock(mail_mutex_);
  return breakage_;
}

void completion_queue::reserve_for(void const *shared, std::uint32_t depth) {
  if (!shared_users_.contains(shared)) {
    while (room.left_for(side::receives) < depth) {
      if (room.grow()) continue;
      auto const code = errno_code(room.obstacle());
      throw failure(
          code,
          "a CQ on {} cannot grow to hold an SRQ of {} receives ({}): make the SRQ smaller, or give "
          "its QPs a CQ of their own",
          device_->name(), depth, code.message());
    }
    room.take(side::receives, depth);
  }
  ++shared_users_[shared];
}

void completion_queue::release_for(void const *shared, std::uint32_t depth) {
  if (--shared_users_[shared] != 0) return;
  shared_users_.erase(shared);
  room.give_back(side::receives, depth);
}

void completion_queue::deliver_raw(ibv_wc const &completion) {
  std::unique_lock lock(mail_mutex_);
  auto const callback = callback_;
  if (!callback) raw_.push_back(completion);
  lock.unlock();
  if (callback) defer(make_job([callback, completion] { (*callback)(completion); }));
}

void completion_queue::set_callback(std::function<void(ibv_wc const &)> callback) {
  auto shared = callback ? std::make_shared<decltype(callback) const>(std::move(callback)) : nullptr;
  std::unique_lock lock(mail_mutex_);
  callback_.swap(shared);
  auto const earlier = std::exchange(raw_, {});
  lock.unlock();
  for (auto const &completion : earlier) deliver_raw(completion);
}

std::size_t completion_queue::take_raw(std::span<ibv_wc> into) {
  if (auto *const own = owner_on_this_thread()) {
    reactor::entry const entered(*own);
    poll();
  } else if (driver_ == nullptr) {
    poll_undriven();
  }
  std::scoped_lock const lock(mail_mutex_);
  auto const count = std::min(into.size(), raw_.size());
  for (auto &completion : into.first(count)) {
    completion = raw_.front();
    raw_.pop_front();
  }
  return count;
}

}  // namespace verbena::detail
