// Events that are never acknowledged, and sleeps that nothing can end.

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "check/layer.h"
#include "check/per_process.h"
#include "check/rules/rules.h"

namespace soft::check::events {
namespace {

struct sleeper {
  completion_channel *channel;
  stack caller;
  unsigned patrols = 0;
};

struct arming {
  // Since its last event was read. The device's flag falls a moment before the event shows.
  bool is_armed = false;
  unsigned patrols = 0;  // for which it has held completions that nobody polls
};

struct sleepers {
  static sleepers &get() { return per_process<sleepers>::get(); }

  std::mutex mutex;
  std::unordered_map<std::thread::id, sleeper> asleep;
  // The CQs that have a channel, until their destruction begins. An event's reader may arm one after that.
  std::unordered_map<ibv_cq const *, arming> queues;

  arming &of(ibv_cq const *queue) {
    auto const found = queues.find(queue);
    return found != queues.end() ? found->second : ignored = {};
  }
  arming ignored;
};

struct survey {
  unsigned queues = 0;
  bool can_wake = false;
  bool has_completions = false;
};

// The caller holds the sleepers' lock.
survey look_at(completion_channel &channel) {
  survey seen;
  channel.for_each_queue([&](cq_handle &each) {
    ++seen.queues;
    seen.can_wake |= each.queue.is_armed() || sleepers::get().of(&each).is_armed;
    seen.has_completions |= each.queue.holds_entries();
  });
  pollfd event{channel.fd, POLLIN, 0};
  seen.can_wake = seen.can_wake || poll(&event, 1, 0) != 0;
  return seen;
}

// Whether the program has one thread, besides the device's.
bool is_alone() {
  unsigned threads = 0;
  std::error_code ignored;
  for (auto const &task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    if (name != "verbena-device" && name != "verbena-cm") ++threads;
  }
  return threads == 1;
}

finding unarmed(completion_channel const &channel, survey const &seen) {
  return {
      mistake::unarmed_sleep, "a thread sleeps on a channel with no CQ armed",
      fmt::format("the channel with fd {} has {} CQ(s), none armed, and no event; {}", channel.fd,
                  seen.queues, seen.has_completions ? "completions are waiting" : "no completion is waiting"),
      "a CQ makes one event for each ibv_req_notify_cq, and only for a completion that comes after it",
      "call ibv_req_notify_cq before the first sleep and after each event, and then poll once more before "
      "sleeping"};
}

// A sleep in poll or epoll does not show here, so without a sleeper it is only a note.
void report_missed(cq_handle const &armed) {
  auto const &asleep = sleepers::get().asleep;
  auto const found =
      std::ranges::find_if(asleep, [&](auto const &each) { return each.second.channel == armed.channel; });
  bool const has_sleeper = found != asleep.end();
  report({has_sleeper ? mistake::missed_completions : mistake::unpolled_completions,
          has_sleeper ? "a thread has slept for a second on a CQ that holds completions"
                      : "an armed CQ has held completions for a second, and no event will tell of them",
          fmt::format("CQ {} is armed, and they came before that",
                      fmt::ptr(static_cast<ibv_cq const *>(&armed))),
          "an arming need fire only for a completion that comes after it",
          "after ibv_req_notify_cq, poll until the CQ is empty, and only then sleep"},
         has_sleeper ? scene{"ibv_get_cq_event", found->second.caller}
                     : scene{"ibv_req_notify_cq, earlier", {}, "created", leftovers::origin_of(armed)});
}

// Another thread may be about to acknowledge them, which is what the destruction waits for.
void check_count(unacknowledged &events, child const &doomed, std::string_view noun, std::string_view verb) {
  auto const count = events.wait_for_none(patience);
  if (count <= 0) return;  // One too many has been reported already.
  auto const kind = leftovers::kind_of(doomed);
  report({mistake::unacknowledged_events,
          fmt::format("{} hangs on events that were read and never acknowledged", kind.destroyer),
          fmt::format("the {} has {} unacknowledged {} event(s)", kind.noun, count, noun),
          "destroying an object waits until each of its events that was read is acknowledged",
          fmt::format("call {} for every event before you destroy it", verb)},
         scene::in(kind.destroyer));
}

}  // namespace

void check_acknowledged(child &doomed) {
  check_count(doomed.async_events, doomed, "asynchronous", "ibv_ack_async_event");
  if (auto *queue = dynamic_cast<cq_handle *>(&doomed))
    check_count(queue->completion_events, doomed, "completion", "ibv_ack_cq_events");
}

void watch(ibv_cq const &made) {
  std::scoped_lock const lock(sleepers::get().mutex);
  if (made.channel != nullptr) sleepers::get().queues[&made] = {};
}

void forget(ibv_cq const &doomed) {
  std::scoped_lock const lock(sleepers::get().mutex);
  sleepers::get().queues.erase(&doomed);
}

void note_armed(ibv_cq const *queue) {
  std::scoped_lock const lock(sleepers::get().mutex);
  sleepers::get().of(queue) = {.is_armed = true};
}

void note_disarmed(ibv_cq const *queue) {
  std::scoped_lock const lock(sleepers::get().mutex);
  sleepers::get().of(queue) = {};
}

void note_polled(ibv_cq const &queue) {
  std::scoped_lock const lock(sleepers::get().mutex);
  sleepers::get().of(&queue).patrols = 0;
  for (auto &[thread, each] : sleepers::get().asleep) {
    if (each.channel == queue.channel) each.patrols = 0;
  }
}

void begin_sleep(completion_channel &channel) {
  uncancellable const here;
  if ((fcntl(channel.fd, F_GETFL) & O_NONBLOCK) != 0) return;
  std::scoped_lock const lock(sleepers::get().mutex);
  auto const seen = look_at(channel);
  if (!seen.can_wake && is_alone()) return report(unarmed(channel, seen), scene::in("ibv_get_cq_event"));
  sleepers::get().asleep[std::this_thread::get_id()] = {&channel, stack::here()};
}

void end_sleep() {
  std::scoped_lock const lock(sleepers::get().mutex);
  sleepers::get().asleep.erase(std::this_thread::get_id());
}

void forget(completion_channel const &doomed) {
  std::scoped_lock const lock(sleepers::get().mutex);
  std::erase_if(sleepers::get().asleep, [&](auto const &entry) { return entry.second.channel == &doomed; });
}

// Another thread may poll the CQs, and arm one when it stops. So the sleep is wrong only once completions lie
// unheeded.
void patrol() {
  std::scoped_lock const lock(sleepers::get().mutex);
  for (auto &[thread, each] : sleepers::get().asleep) {
    auto const seen = look_at(*each.channel);
    each.patrols = !seen.can_wake && seen.has_completions ? each.patrols + 1 : 0;
    if (each.patrols == patient_patrols)
      report(unarmed(*each.channel, seen), {"ibv_get_cq_event", each.caller});
  }
  for (auto &[handle, each] : sleepers::get().queues) {
    auto &watched = static_cast<cq_handle &>(*const_cast<ibv_cq *>(handle));
    bool const is_unheeded =
        each.is_armed && watched.queue.is_armed_for_any() && watched.queue.holds_entries();
    each.patrols = is_unheeded ? each.patrols + 1 : 0;
    if (each.patrols == patient_patrols) report_missed(watched);
  }
}

}  // namespace soft::check::events

void soft::check::after_acknowledgement(std::int64_t left, char const *call) {
  if (left >= 0) return;
  report({mistake::unacknowledged_events,
          "more events were acknowledged than read, so destroying their object will hang",
          fmt::format("it has {} acknowledgement(s) too many", -left),
          "destroying an object waits until as many of its events are acknowledged as were read",
          "acknowledge each event once, and on the object that it came from"},
         scene::in(call));
}

void verbena_soft_report_cm_events(std::size_t unacknowledged) {
  using namespace soft::check;
  report({mistake::unacknowledged_events, "librdmacm hangs on events that were read and never acknowledged",
          fmt::format("the rdma_cm_id has {} unacknowledged event(s)", unacknowledged),
          "destroying or migrating an id waits until each of its events that was read is acknowledged",
          "call rdma_ack_cm_event for every event first"},
         scene::in("rdma_destroy_id or rdma_migrate_id"));
}
