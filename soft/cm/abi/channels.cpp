#include "check/trace/call.h"
#include "cm/abi/results.h"

using namespace soft;
using namespace soft::cm;

extern "C" {

rdma_event_channel *rdma_create_event_channel() {
  TRACE_VERB(rdma_create_event_channel);
  rdma_event_channel *created = nullptr;
  result_of([&] { created = &manager::access()->create_channel(); });
  return created;
}

void rdma_destroy_event_channel(rdma_event_channel *channel) {
  TRACE_VERB(rdma_destroy_event_channel, channel);
  result_of([&] { manager::access()->destroy_channel(channel); });
}

int rdma_get_cm_event(rdma_event_channel *channel, rdma_cm_event **event) {
  TRACE_VERB(rdma_get_cm_event, channel, event);
  return result_of([&] {
    require(event != nullptr, "event is null");
    manager::access state;
    *event = state->lend(state.wait_for_event(channel));
  });
}

int rdma_ack_cm_event(rdma_cm_event *event) {
  TRACE_VERB(rdma_ack_cm_event, event);
  return result_of([&] { manager::access()->acknowledge(event); });
}

int rdma_migrate_id(rdma_cm_id *id, rdma_event_channel *channel) {
  TRACE_VERB(rdma_migrate_id, id, channel);
  return result_of([&] {
    manager::access state;
    auto &moved = state->find(id);
    require(moved.channel != nullptr && (channel != nullptr || !moved.is_synchronous),
            "the id has lost its channel, or is synchronous already");
    state->assign(moved, channel != nullptr ? state->find(channel).get() : nullptr);
    release_event(state, moved);
    state.wait_for_acknowledgements(moved);
  });
}

char const *rdma_event_str(rdma_cm_event_type event) {
  static constexpr std::array names{
      "RDMA_CM_EVENT_ADDR_RESOLVED",  "RDMA_CM_EVENT_ADDR_ERROR",      "RDMA_CM_EVENT_ROUTE_RESOLVED",
      "RDMA_CM_EVENT_ROUTE_ERROR",    "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",  "RDMA_CM_EVENT_UNREACHABLE",     "RDMA_CM_EVENT_REJECTED",
      "RDMA_CM_EVENT_ESTABLISHED",    "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN", "RDMA_CM_EVENT_MULTICAST_ERROR", "RDMA_CM_EVENT_ADDR_CHANGE",
      "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  auto const index = static_cast<std::size_t>(event);
  return index < names.size() ? names[index] : "UNKNOWN EVENT";
}

ibv_context **rdma_get_devices(int *num_devices) {
  TRACE_VERB(rdma_get_devices, num_devices);
  ibv_context **list = nullptr;
  std::size_t count = 0;
  result_of([&] {
    manager::access const state;
    list = new ibv_context *[state->routes.devices().size() + 1] {};
    for (auto const &each : state->routes.devices()) list[count++] = each.context();
  });
  if (num_devices != nullptr) *num_devices = static_cast<int>(count);
  return list;
}

void rdma_free_devices(ibv_context **list) {
  TRACE_VERB(rdma_free_devices, list);
  delete[] list;
}

}  // extern "C"
