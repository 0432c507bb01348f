#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include "check/trace/call.h"
#include "cm/abi/results.h"

using namespace soft;
using namespace soft::cm;

namespace {

constexpr int resolve_timeout_ms = 2000;

// An answer of rdma_getaddrinfo, with the room that its pointers point into.
struct address_info : rdma_addrinfo {
  void set_source(sockaddr const *given, socklen_t size) {
    ai_src_addr = keep(source, given, size);
    ai_src_len = size;
  }
  void set_destination(sockaddr const *given, socklen_t size) {
    ai_dst_addr = keep(destination, given, size);
    ai_dst_len = size;
  }
  sockaddr *keep(sockaddr_storage &room, sockaddr const *given, socklen_t size) {
    require(given != nullptr && size <= sizeof room, "an address in hints is null, or longer than any");
    std::memcpy(&room, given, size);
    ai_family = room.ss_family;
    return reinterpret_cast<sockaddr *>(&room);
  }

  sockaddr_storage source{};
  sockaddr_storage destination{};
};

// Gives getaddrinfo's status. Like librdmacm, it takes only the first address.
int look_up_name(char const *node, char const *service, address_info &into) {
  bool const is_passive = (into.ai_flags & RAI_PASSIVE) != 0;
  addrinfo const wanted{.ai_flags = (is_passive ? AI_PASSIVE : 0) |
                                    ((into.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0),
                        .ai_family = (into.ai_flags & RAI_FAMILY) != 0 ? into.ai_family : AF_UNSPEC,
                        .ai_socktype = into.ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM};
  addrinfo *found = nullptr;
  if (int const status = getaddrinfo(node, service, &wanted, &found); status != 0) return status;
  std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> const list(found, freeaddrinfo);
  if (is_passive) {
    into.set_source(found->ai_addr, found->ai_addrlen);
  } else {
    into.set_destination(found->ai_addr, found->ai_addrlen);
  }
  return 0;
}

struct endpoint_deleter {
  void operator()(rdma_cm_id *id) const { rdma_destroy_ep(id); }
};
using owned_endpoint = std::unique_ptr<rdma_cm_id, endpoint_deleter>;

}  // namespace

extern "C" {

int rdma_getaddrinfo(char const *node, char const *service, rdma_addrinfo const *hints, rdma_addrinfo **res) {
  TRACE_VERB(rdma_getaddrinfo, node, service, hints, res);
  int status = 0;
  int const result = result_of([&] {
    bool const is_named = node != nullptr || service != nullptr;
    require(res != nullptr && (is_named || hints != nullptr),
            "res is null, or node, service and hints all are");
    auto const asked = hints != nullptr ? *hints : rdma_addrinfo{};
    auto answer = std::make_unique<address_info>(
        rdma_addrinfo{asked.ai_flags, asked.ai_family, asked.ai_qp_type, asked.ai_port_space});
    if (asked.ai_qp_type == 0) {
      bool const is_datagram = asked.ai_port_space == RDMA_PS_UDP || asked.ai_port_space == RDMA_PS_IPOIB;
      answer->ai_qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
    }
    if (asked.ai_port_space == 0)
      answer->ai_port_space = asked.ai_qp_type == IBV_QPT_UD ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (asked.ai_src_len != 0) answer->set_source(asked.ai_src_addr, asked.ai_src_len);
    if (asked.ai_dst_len != 0) answer->set_destination(asked.ai_dst_addr, asked.ai_dst_len);
    if (is_named) status = look_up_name(node, service, *answer);
    if (status != 0) return verbena_soft_explain("rdma_getaddrinfo", EINVAL, gai_strerror(status), false);
    *res = answer.release();
  });
  return result != 0 ? result : status;
}

void rdma_freeaddrinfo(rdma_addrinfo *res) {
  TRACE_VERB(rdma_freeaddrinfo, res);
  delete static_cast<address_info *>(res);
}

int rdma_create_ep(rdma_cm_id **id, rdma_addrinfo *res, ibv_pd *pd, ibv_qp_init_attr *qp_init_attr) {
  TRACE_VERB(rdma_create_ep, id, res, pd, qp_init_attr);
  return result_of([&] {
    require(id != nullptr && res != nullptr, "id or res is null");
    rdma_cm_id *created = nullptr;
    succeed(rdma_create_id(nullptr, &created, nullptr, static_cast<rdma_port_space>(res->ai_port_space)));
    owned_endpoint endpoint(created);
    // Only this port space leaves the kind of QP open.
    if (created->ps == RDMA_PS_IB && res->ai_qp_type == IBV_QPT_UD) created->qp_type = IBV_QPT_UD;
    if (qp_init_attr != nullptr) qp_init_attr->qp_type = created->qp_type;
    if ((res->ai_flags & RAI_PASSIVE) != 0) {
      succeed(rdma_bind_addr(created, res->ai_src_addr));
      if (pd != nullptr) created->pd = pd;
      if (qp_init_attr != nullptr) manager::access()->find(created).qp_for_requests = *qp_init_attr;
    } else {
      succeed(rdma_resolve_addr(created, res->ai_src_addr, res->ai_dst_addr, resolve_timeout_ms));
      succeed(rdma_resolve_route(created, resolve_timeout_ms));
      if (qp_init_attr != nullptr) succeed(rdma_create_qp(created, pd, qp_init_attr));
    }
    *id = endpoint.release();
  });
}

void rdma_destroy_ep(rdma_cm_id *id) {
  TRACE_VERB(rdma_destroy_ep, id);
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id *listen, rdma_cm_id **id) {
  TRACE_VERB(rdma_get_request, listen, id);
  return result_of([&] {
    owned_endpoint endpoint;
    std::optional<ibv_qp_init_attr> wanted;
    {
      manager::access state;
      auto &listener = state->find(listen);
      require(id != nullptr && listener.is_synchronous && listener.is_listening(),
              "it needs a synchronous id that listens, and a place for the new one");
      auto *const request = state->lend(state.wait_for_event(listener.channel));
      request->id->event = request;
      endpoint.reset(request->id);
      wanted = listener.qp_for_requests;
    }
    if (wanted) succeed(rdma_create_qp(endpoint.get(), listen->pd, &*wanted));
    *id = endpoint.release();
  });
}

}  // extern "C"
