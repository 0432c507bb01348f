#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string_view>
#include <vector>

#include "os/slow_path.h"
#include "settings/settings.h"

namespace soft {

// The settings of this process, and the trouble that they ask for. While none is asked for, the data
// path pays one load for all of it.
class fault_injector {
 public:
  struct conditions {
    bool holding = false;
    bool link_dropped = false;
    bool port_down = false;
    bool stale_connection = false;
    std::chrono::nanoseconds delay{0};
    std::uint64_t rate = 0;  // bytes a second; 0 for no bound
  };

  // Reads the environment on first use, and throws std::invalid_argument if it is wrong.
  static fault_injector &instance();
  static bool is_on() { return on_.load(std::memory_order_relaxed); }

  fabric_name const &fabric() const { return settings_.fabric; }
  device_index devices() const { return settings_.devices; }
  void set_devices(device_index count) { settings_.devices = count; }
  soft::nic &nic() { return settings_.nic; }

  soft::addressing addressing() {
    std::scoped_lock const lock(mutex_);
    auto port = settings_.addressing;
    if (settings_.nic.quirks.ethernet_only && !port.is_roce()) port.profile = addressing::transport::roce;
    return port;
  }
  template <class Change>
  void readdress(Change change) {
    std::scoped_lock const lock(mutex_);
    auto changed = settings_.addressing;
    change(changed);
    for (auto const &[device, table] : changed.arranged) settings_.check_device(device);
    settings_.addressing = std::move(changed);
  }

  void set_chaos(std::optional<std::uint64_t> seed);
  bool is_chaotic() const { return chaotic_; }
  void add(fault asked);
  // Gives how many faults it removed.
  std::size_t clear(fault::kind what);

  // Counts a call, and tells whether it is the one to fail.
  bool fails(std::string_view verb);

  conditions current(device_index device);

  // A seeded number below `bound`, or 0 without chaos.
  std::uint32_t roll(std::uint32_t bound);

  // A fork waits for it, so it also suits what is set up on first use.
  static std::mutex &mutex() { return mutex_; }

  // Neither reads the settings.
  static void lock_for_fork();
  static void unlock_after_fork();

 private:
  using clock = std::chrono::steady_clock;
  struct planned {
    fault what;
    clock::time_point since;
  };

  fault_injector();
  void update_switch() {
    on_ = chaotic_ || !faults_.empty();
    slow_path_.set(on_);
  }

  static inline std::atomic<bool> on_ = false;
  slow_path_flag slow_path_;
  settings settings_;
  std::atomic<bool> chaotic_ = false;
  std::atomic<std::uint64_t> random_ = 0;
  static inline std::mutex creating_;
  static inline std::mutex mutex_;
  std::vector<planned> faults_;
};

inline limits const &device_limits() { return fault_injector::instance().nic().limits; }
inline quirks const &device_quirks() { return fault_injector::instance().nic().quirks; }

inline bool is_injected(std::string_view verb) {
  return fault_injector::is_on() && fault_injector::instance().fails(verb);
}

}  // namespace soft
