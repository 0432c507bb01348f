#include <infiniband/verbs.h>

#include <algorithm>
#include <array>

#include "engine/outcome.h"

// What rdma-core calls its enumerators. Programs print these and scripts match them.
namespace {

template <std::size_t Count>
char const *name_in(std::array<char const *, Count> const &names, int value) {
  return value >= 0 && static_cast<std::size_t>(value) < Count ? names[static_cast<std::size_t>(value)]
                                                               : "unknown";
}

struct link_rate {
  ibv_rate rate;
  int multiple;  // of 2.5 Gb/s, or -1 where there is none
  int megabits;
};

constexpr link_rate no_rate{IBV_RATE_MAX, -1, -1};
constexpr std::array<link_rate, 21> rates{{
    {IBV_RATE_2_5_GBPS, 1, 2500},    {IBV_RATE_5_GBPS, 2, 5000},       {IBV_RATE_10_GBPS, 4, 10000},
    {IBV_RATE_20_GBPS, 8, 20000},    {IBV_RATE_30_GBPS, 12, 30000},    {IBV_RATE_40_GBPS, 16, 40000},
    {IBV_RATE_60_GBPS, 24, 60000},   {IBV_RATE_80_GBPS, 32, 80000},    {IBV_RATE_120_GBPS, 48, 120000},
    {IBV_RATE_14_GBPS, -1, 14062},   {IBV_RATE_56_GBPS, -1, 56250},    {IBV_RATE_112_GBPS, -1, 112500},
    {IBV_RATE_168_GBPS, -1, 168750}, {IBV_RATE_25_GBPS, -1, 25781},    {IBV_RATE_100_GBPS, -1, 103125},
    {IBV_RATE_200_GBPS, -1, 206250}, {IBV_RATE_300_GBPS, -1, 309375},  {IBV_RATE_28_GBPS, 11, 28125},
    {IBV_RATE_50_GBPS, 20, 53125},   {IBV_RATE_400_GBPS, 160, 425000}, {IBV_RATE_600_GBPS, 240, 637500},
}};

template <class Field>
link_rate rate_with(Field link_rate::*field, Field value) {
  auto const *found = std::ranges::find(rates, value, field);
  return found == rates.end() || static_cast<int>(value) < 0 ? no_rate : *found;
}

}  // namespace

extern "C" {

char const *ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array names{"success",
                                    "local length error",
                                    "local QP operation error",
                                    "local EE context operation error",
                                    "local protection error",
                                    "Work Request Flushed Error",
                                    "memory management operation error",
                                    "bad response error",
                                    "local access error",
                                    "remote invalid request error",
                                    "remote access error",
                                    "remote operation error",
                                    "transport retry counter exceeded",
                                    "RNR retry counter exceeded",
                                    "local RDD violation error",
                                    "remote invalid RD request",
                                    "aborted error",
                                    "invalid EE context number",
                                    "invalid EE context state",
                                    "fatal error",
                                    "response timeout error",
                                    "general error",
                                    "TM error",
                                    "TM software rendezvous"};
  if (status == soft::no_completion)
    return "no completion: ibv_poll_cq returned 0, so this ibv_wc was never filled";
  return name_in(names, status);
}

char const *ibv_event_type_str(ibv_event_type event) {
  static constexpr std::array names{"CQ error",
                                    "local work queue catastrophic error",
                                    "invalid request local work queue error",
                                    "local access violation work queue error",
                                    "communication established",
                                    "send queue drained",
                                    "path migrated",
                                    "path migration request error",
                                    "local catastrophic error",
                                    "port active",
                                    "port error",
                                    "LID change",
                                    "P_Key change",
                                    "SM change",
                                    "SRQ catastrophic error",
                                    "SRQ limit reached",
                                    "last WQE reached",
                                    "client reregistration",
                                    "GID table change",
                                    "WQ fatal"};
  return name_in(names, event);
}

char const *ibv_port_state_str(ibv_port_state port_state) {
  static constexpr std::array names{"no state change (NOP)", "down", "init", "armed", "active",
                                    "active defer"};
  return name_in(names, port_state);
}

char const *ibv_node_type_str(ibv_node_type node_type) {
  static constexpr std::array names{"unknown",           "InfiniBand channel adapter",
                                    "InfiniBand switch", "InfiniBand router",
                                    "iWARP NIC",         "usNIC",
                                    "usNIC UDP",         "unspecified"};
  return name_in(names, node_type);
}

int ibv_rate_to_mult(ibv_rate rate) { return rate_with(&link_rate::rate, rate).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return rate_with(&link_rate::rate, rate).megabits; }
ibv_rate mult_to_ibv_rate(int mult) { return rate_with(&link_rate::multiple, mult).rate; }
ibv_rate mbps_to_ibv_rate(int mbps) { return rate_with(&link_rate::megabits, mbps).rate; }

}  // extern "C"
