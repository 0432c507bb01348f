#pragma once

#include <latch>
#include <memory>
#include <thread>

#include "device/quota.h"
#include "engine/node.h"

namespace soft {

class context;

// The node and its one thread, which sleeps unless something must progress while nobody calls in: a
// stalled request, an error that a peer left, a peer's death. Lives while any context is open.
class service {
 public:
  static std::shared_ptr<service> acquire();
  // The running one, or null.
  static std::shared_ptr<service> current();

  service();
  ~service();

  soft::node &node() { return node_; }

  // Counts whole pages against the pinned_bytes limit. `credit` is about to be unpinned.
  quota pin(std::uint64_t bytes, std::uint64_t credit = 0);

  roster<context> contexts;  // by serial
  struct {
    std::atomic<std::uint64_t> pinned_bytes, domains, cqs, srqs, address_handles;
  } used{};
  std::array<std::atomic<bool>, max_devices> is_port_down{};

  // Makes a change of the settings take effect before it returns.
  void obey_settings();

  // True in a forked child, where this is a copy of the parent's and must touch nothing shared.
  bool is_inherited() const { return inherited_ != nullptr; }

 private:
  // At load time, since a fork may overlap the first use. The CM's handlers must come after these.
  [[gnu::constructor(101)]] static void guard_forks();
  void run();
  void turn();
  void apply_faults();
  void stir();
  void abandon(std::shared_ptr<service> self);

  soft::node node_;
  std::shared_ptr<service> inherited_;  // itself, for ever: a child has no thread to join
  std::atomic<bool> stopping_ = false;
  std::mutex faults_mutex_;
  std::latch started_{1};
  std::thread thread_;
};

// Guards which contexts and objects exist. Never held while waiting.
std::mutex &control_mutex();

}  // namespace soft
