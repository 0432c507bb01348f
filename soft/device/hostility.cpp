#include "device/hostility.h"

#include <algorithm>

namespace soft {

hostility &hostility::instance() {
  // Never destroyed: verbs may be called during exit.
  // Not a plain static, whose guard a fork could copy while it is held.
  static std::atomic<hostility *> only = nullptr;
  if (only == nullptr) {
    std::scoped_lock const lock(creating_);
    if (only == nullptr) only = new hostility;
  }
  return *only;
}

void hostility::lock_for_fork() {
  creating_.lock();
  mutex_.lock();
}

void hostility::unlock_after_fork() {
  mutex_.unlock();
  creating_.unlock();
}

hostility::hostility() : settings_(settings::from_environment()) {
  set_chaos(settings_.chaos_seed);
  for (auto const &asked : settings_.faults) add(asked);
}

void hostility::set_chaos(std::optional<std::uint64_t> seed) {
  std::scoped_lock const lock(mutex_);
  random_ = seed.value_or(0);
  chaotic_ = seed.has_value();
  update_switch();
}

void hostility::add(fault asked) {
  std::scoped_lock const lock(mutex_);
  faults_.push_back({std::move(asked), clock::now()});
  update_switch();
}

std::size_t hostility::clear(fault::kind what) {
  std::scoped_lock const lock(mutex_);
  auto const removed = std::erase_if(faults_, [&](planned const &each) { return each.what.what == what; });
  update_switch();
  return removed;
}

bool hostility::strikes(std::string_view verb) {
  std::scoped_lock const lock(mutex_);
  for (auto &each : faults_) {
    if (each.what.verb == verb) --each.what.call;
  }
  auto const struck = std::erase_if(
      faults_, [&](planned const &each) { return each.what.verb == verb && each.what.call == 0; });
  update_switch();
  return struck != 0;
}

hostility::conditions hostility::current() {
  std::scoped_lock const lock(mutex_);
  auto const now = clock::now();
  std::erase_if(faults_,
                [&](planned const &each) { return each.what.end && now >= each.since + *each.what.end; });
  update_switch();
  auto const holds = [&](fault::kind what) {
    return std::ranges::any_of(faults_, [&](planned const &each) {
      return each.what.what == what && now >= each.since + each.what.start;
    });
  };
  return {holds(fault::kind::hold_completions), holds(fault::kind::drop_link), holds(fault::kind::port_down),
          holds(fault::kind::stale_connection)};
}

// SplitMix64, whose state is one counter that any thread may step.
std::uint32_t hostility::roll(std::uint32_t bound) {
  if (!chaotic_) return 0;
  auto mixed = random_.fetch_add(0x9e3779b97f4a7c15, std::memory_order_relaxed);
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return static_cast<std::uint32_t>((mixed ^ mixed >> 31) % bound);
}

}  // namespace soft
