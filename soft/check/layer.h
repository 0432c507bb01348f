#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <string_view>

#include "settings/diagnostics.h"

namespace soft {
class completion_channel;
class object;
class queue_pair;
class region;
}  // namespace soft

// Where the device's edge calls the validation layer, and only under --check.
namespace soft::check {

inline bool is_on() { return diagnostics::wanted().check; }

// How long something may wait before that counts as a hang. Counting it in patrols keeps a process that was
// stopped or starved from blaming anyone.
inline constexpr std::chrono::milliseconds patience{1000};
inline constexpr std::chrono::milliseconds patrol_period{100};
inline constexpr unsigned patient_patrols = patience / patrol_period + 1;

// In data_path.cpp. Each swaps a table's functions for checking ones.
void cover(verbs_context &table);
void cover(ibv_qp_ex &table);
void cover(ibv_cq_ex &table);

void explain_refusal(std::string_view call, int code, std::string_view why, bool is_misuse);
void after_acknowledgement(std::int64_t left, char const *call);
void after_creation(object &created);
void before_destruction(object &doomed);
void before_reregistration(region const &changed);
void after_reregistration(region const &made);
void before_key_destruction(std::uint32_t indirect_key);
void after_async_event(ibv_async_event const &event);

// These two make the call themselves, and fail as it does.
void modify(queue_pair &subject, ibv_qp_attr const &asked, int mask);
ibv_cq &next_event(completion_channel &channel);

// For the service thread: looks for what hangs, if a period has passed.
void patrol();

}  // namespace soft::check

// For librdmacm, once a call has waited for `patience`.
extern "C" void verbena_soft_report_cm_events(std::size_t unacknowledged);

// For the preloaded library. Regions are marked by locking a page. This takes back the locks in a range,
// before the program's own call would fail on them or undo them.
extern "C" void verbena_soft_unlock_pages(std::uintptr_t first, std::size_t length, bool replaces);
