#include "settings/fault_injector.h"

#include <algorithm>

namespace soft {

fault_injector &fault_injector::instance() {
  // Never destroyed: verbs may be called during exit.
  // Not a plain static, whose guard a fork could copy while it is held.
  static std::atomic<fault_injector *> only = nullptr;
  if (only == nullptr) {
    std::scoped_lock const lock(creating_);
    if (only == nullptr) only = new fault_injector;
  }
  return *only;
}

void fault_injector::lock_for_fork() {
  creating_.lock();
  mutex_.lock();
}

void fault_injector::unlock_after_fork() {
  mutex_.unlock();
  creating_.unlock();
}

fault_injector::fault_injector() : settings_(settings::from_environment()) {
  set_chaos(settings_.chaos_seed);
  for (auto const &asked : settings_.faults) add(asked);
}

void fault_injector::set_chaos(std::optional<std::uint64_t> seed) {
  std::scoped_lock const lock(mutex_);
  random_ = seed.value_or(0);
  chaotic_ = seed.has_value();
  update_switch();
}

void fault_injector::add(fault asked) {
  settings_.check_device(asked.device.value_or(0));
  std::scoped_lock const lock(mutex_);
  faults_.push_back({std::move(asked), clock::now()});
  update_switch();
}

std::size_t fault_injector::clear(fault::kind what) {
  std::scoped_lock const lock(mutex_);
  auto const removed = std::erase_if(faults_, [&](planned const &each) { return each.what.what == what; });
  update_switch();
  return removed;
}

bool fault_injector::fails(std::string_view verb) {
  std::scoped_lock const lock(mutex_);
  for (auto &each : faults_) {
    if (each.what.verb == verb) --each.what.amount;
  }
  auto const due = std::erase_if(
      faults_, [&](planned const &each) { return each.what.verb == verb && each.what.amount == 0; });
  update_switch();
  return due != 0;
}

fault_injector::conditions fault_injector::current(device_index device) {
  std::scoped_lock const lock(mutex_);
  auto const now = clock::now();
  std::erase_if(faults_,
                [&](planned const &each) { return each.what.end && now >= each.since + *each.what.end; });
  update_switch();
  conditions found;
  for (auto const &[each, since] : faults_) {
    if (now < since + each.start || each.device.value_or(device) != device) continue;
    found.holding |= each.what == fault::kind::hold_completions;
    found.link_dropped |= each.what == fault::kind::drop_link;
    found.port_down |= each.what == fault::kind::port_down;
    found.stale_connection |= each.what == fault::kind::stale_connection;
    if (each.what == fault::kind::delay) found.delay += std::chrono::nanoseconds(each.amount);
    if (each.what == fault::kind::rate && (found.rate == 0 || each.amount < found.rate))
      found.rate = each.amount;
  }
  return found;
}

// SplitMix64, whose state is one counter that any thread may step.
std::uint32_t fault_injector::roll(std::uint32_t bound) {
  if (!chaotic_) return 0;
  auto mixed = random_.fetch_add(0x9e3779b97f4a7c15, std::memory_order_relaxed);
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return static_cast<std::uint32_t>((mixed ^ mixed >> 31) % bound);
}

}  // namespace soft
