#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string_view>
#include <vector>

#include "os/distraction.h"
#include "settings/settings.h"

namespace soft {

// The settings of this process, and the trouble that they ask for. While none is asked for, the data
// path pays one load for all of it.
class hostility {
 public:
  struct conditions {
    bool holding = false;
    bool link_dropped = false;
    bool port_down = false;
    bool stale_connection = false;
  };

  // Reads the environment on first use, and throws std::invalid_argument if it is wrong.
  static hostility &instance();
  static bool is_on() { return on_.load(std::memory_order_relaxed); }

  std::string const &fabric() const { return settings_.fabric; }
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
    change(settings_.addressing);
  }

  void set_chaos(std::optional<std::uint64_t> seed);
  bool is_chaotic() const { return chaotic_; }
  void add(fault asked);
  // Gives how many faults it removed.
  std::size_t clear(fault::kind what);

  // Counts a call, and tells whether it is the one to fail.
  bool strikes(std::string_view verb);

  conditions current();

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

  hostility();
  void update_switch() {
    on_ = chaotic_ || !faults_.empty();
    distraction_.set(on_);
  }

  static inline std::atomic<bool> on_ = false;
  distraction distraction_;
  settings settings_;
  std::atomic<bool> chaotic_ = false;
  std::atomic<std::uint64_t> random_ = 0;
  static inline std::mutex creating_;
  static inline std::mutex mutex_;
  std::vector<planned> faults_;
};

inline limits const &device_limits() { return hostility::instance().nic().limits; }
inline quirks const &device_quirks() { return hostility::instance().nic().quirks; }

inline bool is_struck(std::string_view verb) {
  return hostility::is_on() && hostility::instance().strikes(verb);
}

}  // namespace soft
