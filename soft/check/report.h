#pragma once

#include <string>
#include <string_view>

#include "check/stack.h"

namespace soft::check {

enum class mistake {
  no_receive,
  short_receive,
  jammed_queue,
  cq_overrun,
  wrong_key,
  wrong_range,
  wrong_domain,
  wrong_access,
  buffer_changed,
  buffer_deregistered,
  wrong_state,
  wrong_transition,
  psn_mismatch,
  mtu_mismatch,
  depth_mismatch,
  unacknowledged_events,
  unarmed_sleep,
  unused_umr,
  wrong_call,
  unreachable_peer,
  missing_fence,
  wrong_flag,
  remapped_region,
  missed_completions,
  // The rest are notes: a correct program may meet them.
  refused,
  failed_request,
  dropped,
  ignored_flag,
  long_rnr_timer,
  unpolled_completions,
  leftovers,
};

struct finding {
  mistake kind;
  std::string summary;
  std::string values;
  std::string_view rule;
  std::string fix;
};

// Where a mistake came to light.
struct scene {
  // In the call that this thread is making.
  static scene in(std::string call) { return {std::move(call), stack::here()}; }

  std::string call;
  stack caller;
  // What had led up to it, such as "posted".
  std::string_view earlier_event;
  stack earlier;
};

// Prints it and counts it for --error-exitcode, unless it is expected or this code has made it before.
void report(finding const &found, scene const &where);

// Silences a kind of report, by its name, until as many calls of stop_expecting(). That gives how many it
// silenced since the last one. Both throw std::invalid_argument for an unknown name.
void expect(std::string_view kind);
int stop_expecting(std::string_view kind);

}  // namespace soft::check
