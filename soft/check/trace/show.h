#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <type_traits>

struct rdma_cm_event;
struct rdma_conn_param;
struct sockaddr;

// How a trace shows arguments and results. A handle that the program passes may be stale, so it shows as its
// address; only what a call has just created is looked into.
namespace soft::trace {

std::string show_address(void const *address);

template <class Value>
std::string show(Value value) {
  if constexpr (std::is_pointer_v<Value>) {
    return show_address(value);
  } else if constexpr (std::is_unsigned_v<Value> && sizeof value >= 4) {
    // Keys and addresses travel as unsigned numbers, and read best as they are in requests.
    return value >= 0x10000 ? show_address(reinterpret_cast<void const *>(std::uintptr_t{value}))
                            : std::to_string(value);
  } else {
    return std::to_string(static_cast<std::int64_t>(value));
  }
}

std::string show(char const *text);
std::string show(ibv_ah_attr *path);
std::string show(ibv_qp_init_attr *asked);
std::string show(ibv_qp_init_attr_ex *asked);
// These two are librdmacm's, in cm/abi/show.cpp.
std::string show(rdma_conn_param *terms);
std::string show(sockaddr *address);

// What a call gives back through a pointer, shown only if it succeeded.
template <class Value>
std::string show_output(Value value) {
  if constexpr (std::is_pointer_v<std::remove_pointer_t<Value>>) {
    return value == nullptr ? show(value) : '&' + show_address(*value);
  } else {
    return show(value);
  }
}
std::string show_output(ibv_async_event *event);
std::string show_output(rdma_cm_event **event);  // in cm/abi/show.cpp

inline std::string show_created(void const *handle) { return show_address(handle); }
std::string show_created(ibv_qp *qp);
std::string show_created(ibv_mr *region);
std::string show_created(ibv_mw *window);
std::string show_created(ibv_cq *cq);

}  // namespace soft::trace
