#pragma once

#include <condition_variable>
#include <latch>
#include <memory>
#include <mutex>
#include <random>
#include <unordered_map>
#include <unordered_set>

#include "cm/identifier.h"
#include "os/uncancellable.h"

namespace soft::cm {

// What the kernel's CM would keep for this process. One lock guards all of it, and nobody waits while
// holding that. It lasts as long as the process, since programs exit with threads still blocked in it.
class manager {
 public:
  // Holds the lock, and starts the manager if this process has none. A thread can be cancelled
  // only while it waits for an event.
  class access {
   public:
    access();
    manager *operator->() const { return manager_; }

    std::unique_ptr<notice> wait_for_event(rdma_event_channel *handle);
    // For the events taken so far. Later ones belong to the channel that the id has moved to.
    void wait_for_acknowledgements(identifier const &owner);

   private:
    std::optional<uncancellable> cancellation_{std::in_place};
    std::unique_lock<std::mutex> lock_;
    manager *manager_;
  };

  explicit manager(fabric_name const &fabric);

  // Handles are looked up before they are believed. Those that a forked child inherited are not found.
  identifier &find(rdma_cm_id const *handle) const;
  std::shared_ptr<channel> const &find(rdma_event_channel const *handle) const;

  channel &create_channel();
  void destroy_channel(rdma_event_channel const *handle);

  identifier &create(void *context, rdma_port_space space, ibv_qp_type type);
  // With no channel the id becomes synchronous, and gets one of its own.
  void assign(identifier &moved, channel *target);
  void close(identifier &closed);
  void discard(identifier &unwanted);

  rdma_cm_event *lend(std::unique_ptr<notice> taken);
  void acknowledge(rdma_cm_event const *handle);
  bool is_lent(rdma_cm_event const *handle) const { return lent_.contains(handle); }

  std::uint64_t next_serial() { return serial_++; }
  std::uint32_t random_psn() { return random_() & terms::max_24_bits; }

  soft::names names;
  cm::routes routes;
  cm::reactor reactor;
  cm::transport transport;
  cm::ports ports;

 private:
  // At load time, since a fork may overlap the first call. After the device's, so that a fork takes our lock
  // before the device's.
  [[gnu::constructor(102)]] static void guard_forks();
  void start_thread();
  [[noreturn]] void serve();
  refusal route(transport::line const &offered, message const &request);

  std::unordered_map<rdma_cm_id const *, std::unique_ptr<identifier>> identifiers_;
  std::unordered_map<rdma_event_channel const *, std::shared_ptr<channel>> channels_;
  std::unordered_map<rdma_cm_event const *, std::unique_ptr<notice>> lent_;
  std::unordered_set<std::uint64_t> lent_serials_;
  std::condition_variable acknowledged_;
  std::latch started_{1};
  std::uint64_t serial_ = 0;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace soft::cm
