#include "device/service.h"

#include <sys/syscall.h>

#include "device/context.h"
#include "engine/completion_queue.h"
#include "fabric/port.h"
#include "os/signals_blocked.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

std::weak_ptr<service> &running() {
  static auto *const only = new std::weak_ptr<service>;
  return *only;
}

// Makes the word a robust futex that this thread holds, so that the kernel clears it however the thread ends.
// The thread must lock no robust mutex, since this takes the place of the C library's list.
class heartbeat {
 public:
  explicit heartbeat(std::atomic<std::uint64_t> &word) : word_(word) {
    head_.futex_offset = reinterpret_cast<char *>(&word) - reinterpret_cast<char *>(&entry_);
    word_ |= static_cast<std::uint32_t>(gettid());
    syscall(SYS_set_robust_list, &head_, sizeof head_);
  }
  heartbeat(heartbeat const &) = delete;
  ~heartbeat() {
    word_ &= ~std::uint64_t{FUTEX_TID_MASK};
    syscall(SYS_set_robust_list, nullptr, sizeof head_);
  }

 private:
  std::atomic<std::uint64_t> &word_;
  robust_list entry_{&head_.list};
  robust_list_head head_{{&entry_}};
};

}  // namespace

std::mutex &control_mutex() {
  static std::mutex only;
  return only;
}

std::shared_ptr<service> service::acquire() {
  std::scoped_lock const lock(control_mutex());
  auto found = running().lock();
  if (!found) running() = found = std::make_shared<service>();
  return found;
}

std::shared_ptr<service> service::current() {
  std::scoped_lock const lock(control_mutex());
  return running().lock();
}

void service::guard_forks() {
  static std::shared_ptr<service> forking;
  static constexpr auto unlock = [] {
    if (forking) forking->node_.directory.mutex().unlock();
    fault_injector::unlock_after_fork();
    auto const released = std::move(forking);
    control_mutex().unlock();
  };
  pthread_atfork(
      [] {
        control_mutex().lock();
        fault_injector::lock_for_fork();
        forking = running().lock();
        if (forking) forking->node_.directory.mutex().lock();
      },
      [] { unlock(); },
      [] {
        if (forking) forking->abandon(forking);
        running().reset();
        context::disown_all();
        unlock();
      });
}

void service::abandon(std::shared_ptr<service> self) {
  inherited_ = std::move(self);
  node_.abandon();
}

service::service() : node_(fault_injector::instance().fabric()) {
  publish_addresses(node_.head());
  apply_faults();
  signals_blocked const blocked;
  thread_ = std::thread(&service::run, this);
  started_.wait();
}

service::~service() {
  stopping_ = true;
  node_.directory.self().ring();
  thread_.join();
}

void service::run() {
  pthread_setname_np(pthread_self(), "verbena-device");
  heartbeat const alive(node_.head().epoch);
  started_.count_down();
  while (!stopping_) {
    try {
      turn();
    } catch (failure const &) {
      // Out of descriptors or memory. What was left undone is tried again on the next wake-up.
      std::this_thread::sleep_for(scheduler::slow_tick);
    }
  }
}

quota service::pin(std::uint64_t bytes, std::uint64_t credit) {
  return {"pinned bytes (--limit pinned_bytes)", used.pinned_bytes, device_limits().pinned_bytes,
          (bytes + page_size() - 1) / page_size() * page_size(), credit};
}

void service::turn() {
  apply_faults();
  bool const has_faults = fault_injector::is_on();
  if (has_faults) stir();
  auto sleep = node_.serve();
  if (has_faults) sleep = scheduler::quick_tick;
  if (auto const *const watcher = observer::current.load()) {
    watcher->patrol();
    sleep = sleep.value_or(watcher->period);
  }
  auto const news = node_.directory.wait(sleep ? static_cast<int>(sleep->count()) : -1);
  for (auto const dead : news.departed) node_.scheduler.evict(dead);
  if (!news.withdrawn.empty()) node_.wait_for_own_threads();
}

void service::stir() {
  node_.completion_queues.for_each([](completion_queue &queue) { queue.stir(); });
}

void service::obey_settings() {
  publish_addresses(node_.head());
  apply_faults();
  stir();  // If chaos has just ended, this shows what it still kept back.
  node_.directory.self().ring();
}

void service::apply_faults() {
  std::scoped_lock const lock(faults_mutex_);
  for (device_index device = 0; device < fault_injector::instance().devices(); ++device) {
    auto const now = fault_injector::instance().current(device);
    auto &link = node_.head().links[device];
    std::tuple const wanted(now.link_dropped || now.port_down, static_cast<std::uint64_t>(now.delay.count()),
                            now.rate);
    if (wanted != std::tuple(link.down.load(), link.delay.load(), link.rate.load())) {
      std::tie(link.down, link.delay, link.rate) = wanted;
      link.busy_until = 0;
      node_.head().begin_epoch();
    }
    if (node_.holds_completions[device].exchange(now.holding) && !now.holding)
      node_.completion_queues.for_each([](completion_queue &queue) { queue.reveal(); });
    if (is_port_down[device].exchange(now.port_down) == now.port_down) continue;
    contexts.for_each([&](context &open) {
      if (open.port.device == device)
        open.raise_port_event(now.port_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    });
  }
}

}  // namespace soft
