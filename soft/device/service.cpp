#include "device/service.h"

#include "check/layer.h"
#include "device/context.h"
#include "device/hostility.h"
#include "os/signals_blocked.h"
#include "queue/completion_queue.h"

namespace soft {
namespace {

std::weak_ptr<service> &running() {
  static auto *const only = new std::weak_ptr<service>;
  return *only;
}

void start_heartbeat(pthread_mutex_t &heartbeat) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&heartbeat, &attributes);
  pthread_mutex_lock(&heartbeat);
}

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
    hostility::unlock_after_fork();
    auto const released = std::move(forking);
    control_mutex().unlock();
  };
  pthread_atfork(
      [] {
        control_mutex().lock();
        hostility::lock_for_fork();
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

service::service() : node_(hostility::instance().fabric()) {
  apply_faults();
  signals_blocked const blocked;
  thread_ = std::thread(&service::run, this);
  started_.wait();
}

service::~service() {
  stopping_ = true;
  node_.directory.own_doorbell().ring();
  thread_.join();
}

void service::run() {
  pthread_setname_np(pthread_self(), "verbena-device");
  start_heartbeat(node_.segment.heartbeat);
  started_.count_down();
  while (!stopping_) {
    try {
      turn();
    } catch (failure const &) {
      // Out of descriptors or memory. What was left undone is tried again on the next wake-up.
      std::this_thread::sleep_for(scheduler::slow_tick);
    }
  }
  pthread_mutex_unlock(&node_.segment.heartbeat);
}

void service::turn() {
  apply_faults();
  bool const hostile = hostility::is_on();
  if (hostile) stir();
  auto const tick = node_.scheduler.serve();
  auto sleep = hostile ? scheduler::quick_tick : tick;
  if (check::is_on()) {
    check::patrol();
    sleep = sleep.value_or(check::patrol_period);
  }
  for (auto const dead : node_.directory.wait(sleep ? static_cast<int>(sleep->count()) : -1)) {
    // It may have died between disarming a CQ and writing the event.
    if (node_.evict(dead))
      node_.completion_queues.for_each([](completion_queue &queue) { queue.send_event(); });
  }
}

void service::stir() {
  node_.completion_queues.for_each([](completion_queue &queue) { queue.stir(); });
}

void service::obey_settings() {
  apply_faults();
  stir();  // If chaos has just ended, this shows what it still kept back.
  node_.directory.own_doorbell().ring();
}

void service::apply_faults() {
  std::scoped_lock const lock(faults_mutex_);
  auto const now = hostility::instance().current();
  node_.segment.link_down = now.link_dropped || now.port_down;
  if (node_.holding_completions.exchange(now.holding) && !now.holding) {
    node_.completion_queues.for_each([](completion_queue &queue) { queue.reveal(); });
  }
  if (node_.port_down.exchange(now.port_down) != now.port_down) {
    node_.contexts.for_each([&](context &open) {
      open.raise_port_event(now.port_down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    });
  }
}

}  // namespace soft
