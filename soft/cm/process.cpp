#include <poll.h>

#include <thread>

#include "check/layer.h"
#include "cm/manager.h"
#include "os/signals_blocked.h"
#include "settings/settings.h"

// How the manager lives in a process: its lock, its thread, and forks.
namespace soft::cm {
namespace {

constexpr std::chrono::milliseconds shortage_pause{10};
constexpr std::chrono::milliseconds child_patience{1000};

std::mutex process_mutex;
manager *current_manager = nullptr;

// What a forked child inherited stays allocated, since the program still has pointers into it.
struct inheritance {
  manager *abandoned;
  inheritance *earlier;
} *inherited = nullptr;

fabric_name own_fabric() {
  try {
    return settings::from_environment().fabric;
  } catch (std::invalid_argument const &wrong) {
    std::fprintf(stderr, "verbena: %s\n", wrong.what());
    fail(EINVAL, "{}", wrong.what());
  }
}

}  // namespace

manager::access::access() : lock_(process_mutex) {
  if (current_manager == nullptr) current_manager = new manager(own_fabric());
  manager_ = current_manager;
}

std::unique_ptr<notice> manager::access::wait_for_event(rdma_event_channel *handle) {
  // Programs destroy a channel while another thread still waits on it.
  auto const source = manager_->find(handle);
  while (source->next() == nullptr) {
    lock_.unlock();
    cancellation_.reset();
    source->wait();
    cancellation_.emplace();
    lock_.lock();
    source->restore_signal();
  }
  return source->next()->take_event();
}

// The id is not touched after the wait, since whoever acknowledged may have destroyed it.
void manager::access::wait_for_acknowledgements(identifier const &owner) {
  auto const held = owner.unacknowledged;
  auto const left = [&] {
    return std::ranges::count_if(held, [&](auto serial) { return manager_->lent_serials_.contains(serial); });
  };
  auto const is_done = [&] { return left() == 0; };
  if (check::is_on() && !manager_->acknowledged_.wait_for(lock_, check::patience, is_done))
    verbena_soft_report_cm_events(static_cast<std::size_t>(left()));
  manager_->acknowledged_.wait(lock_, is_done);
}

void manager::start_thread() {
  signals_blocked const blocked;
  pthread_t thread{};
  int const status = pthread_create(
      &thread, nullptr, [](void *self) -> void * { static_cast<manager *>(self)->serve(); }, this);
  require(status == 0, status, "its thread cannot be started");
  pthread_detach(thread);
  // A thread that is starting holds a sanitizer's locks, which a forked child would wait on for ever.
  started_.wait();
}

void manager::serve() {
  pthread_setname_np(pthread_self(), "verbena-cm");
  started_.count_down();
  for (std::array<epoll_event, 16> room;;) {
    try {
      auto const ready = reactor.wait(room);
      std::scoped_lock const lock(process_mutex);
      reactor.dispatch(ready);
    } catch (failure const &) {
      // Out of descriptors. The caller waits at the door, and is tried again.
      std::this_thread::sleep_for(shortage_pause);
    }
  }
}

// A child closes its copies of our sockets, or they would keep ports taken and connections alive. The
// parent waits until it has, which the end of a pipe shows, so that a port is free as soon as it is released.
void manager::guard_forks() {
  static std::array<int, 2> ends;
  static constexpr auto finish = [](bool is_parent) {
    uncancellable const cancellation;
    if (ends[0] >= 0) {
      ::close(ends[1]);
      pollfd closed{ends[0], POLLIN, 0};
      if (is_parent) TEMP_FAILURE_RETRY(poll(&closed, 1, child_patience.count()));
      ::close(ends[0]);
    }
    process_mutex.unlock();
  };
  pthread_atfork(
      [] {
        process_mutex.lock();
        if (current_manager == nullptr || pipe2(ends.data(), O_CLOEXEC) != 0) ends = {-1, -1};
      },
      [] { finish(true); },
      [] {
        if (auto *const parents = std::exchange(current_manager, nullptr)) {
          parents->reactor.abandon();
          parents->transport.abandon();
          parents->ports.abandon();
          parents->routes.abandon();
          inherited = new inheritance{parents, inherited};
        }
        finish(false);
      });
}

}  // namespace soft::cm
