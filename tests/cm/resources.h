#pragma once

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "verbs/resources.h"

namespace cm {

using namespace std::chrono_literals;
using verbs::bytes;
using verbs::moment;
using verbs::must;
using verbs::pattern;
using verbs::readable;

constexpr int resolve_timeout_ms = 2000;

// The errno of a call that failed, or 0.
inline int error_of(int result) { return result == 0 ? 0 : errno; }

struct address {
  address(std::string const &text, std::uint16_t port = 0) {
    if (inet_pton(AF_INET, text.c_str(), &v4.sin_addr) == 1)
      v4.sin_family = AF_INET;
    else if (inet_pton(AF_INET6, text.c_str(), &v6.sin6_addr) == 1)
      v6.sin6_family = AF_INET6;
    else
      throw std::invalid_argument(text + " is no IP address");
    v4.sin_port = htons(port);
  }
  explicit address(sockaddr const *given) {
    std::memcpy(&v6, given, given->sa_family == AF_INET ? sizeof v4 : sizeof v6);
  }

  sockaddr *native() { return reinterpret_cast<sockaddr *>(&v6); }
  std::uint16_t port() const { return ntohs(v4.sin_port); }
  std::string host() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (v4.sin_family == AF_INET) return inet_ntop(AF_INET, &v4.sin_addr, text.data(), text.size());
    return inet_ntop(AF_INET6, &v6.sin6_addr, text.data(), text.size());
  }
  bool operator==(address const &other) const { return host() == other.host() && port() == other.port(); }
  friend std::ostream &operator<<(std::ostream &out, address const &shown) {
    return out << shown.host() << " port " << shown.port();
  }

  union {
    sockaddr_in6 v6{};
    sockaddr_in v4;
  };
};

// The context that librdmacm keeps for the first device.
inline ibv_context *device() {
  std::unique_ptr<ibv_context *, decltype(&rdma_free_devices)> const list(rdma_get_devices(nullptr),
                                                                          rdma_free_devices);
  if (!list || !*list) throw std::runtime_error("no RDMA device: use `verbena run` or tools/guest");
  return *list;
}

inline ibv_port_attr device_port() {
  ibv_port_attr link{};
  must(ibv_query_port(device(), verbs::port, &link), "ibv_query_port");
  return link;
}

inline std::string loopback(int family) { return family == AF_INET ? "127.0.0.1" : "::1"; }
inline std::string wildcard(int family) { return family == AF_INET ? "0.0.0.0" : "::"; }

inline std::string host_in(ibv_gid const &gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  std::string const host = inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
  return host.starts_with("::ffff:") ? host.substr(host.rfind(':') + 1) : host;
}

// Where the device answers: on Ethernet the first routable address in its GID table, or else loopback.
inline std::string own_host(int family) {
  auto const link = device_port();
  for (int index = 0; link.link_layer == IBV_LINK_LAYER_ETHERNET && index < link.gid_tbl_len; ++index) {
    ibv_gid gid{};
    must(ibv_query_gid(device(), verbs::port, index, &gid), "ibv_query_gid");
    auto const host = host_in(gid);
    if (address(host).v4.sin_family == family && host != "::" && !host.starts_with("fe80:")) return host;
  }
  return loopback(family);
}

struct release {
  void operator()(rdma_event_channel *channel) const { rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_event *event) const { EXPECT_EQ(rdma_ack_cm_event(event), 0); }
  void operator()(rdma_addrinfo *info) const { rdma_freeaddrinfo(info); }
  void operator()(rdma_cm_id *id) const { rdma_destroy_ep(id); }
};

template <class T>
using owned = std::unique_ptr<T, release>;
using id = owned<rdma_cm_id>;

inline address local_address(id const &own) { return address(rdma_get_local_addr(own.get())); }
inline address peer_address(id const &own) { return address(rdma_get_peer_addr(own.get())); }

// A copy of an event, which has been acknowledged.
struct notice : rdma_cm_event {
  bytes data;
};

struct channel {
  channel() {
    if (!native) throw std::system_error(errno, std::generic_category(), "rdma_create_event_channel");
  }

  id make_id(rdma_port_space space = RDMA_PS_TCP, void *context = nullptr) const {
    rdma_cm_id *made = nullptr;
    must(rdma_create_id(native.get(), &made, context, space), "rdma_create_id");
    return id(made);
  }

  owned<rdma_cm_event> take() const {
    if (!readable(native->fd)) throw std::runtime_error("no event arrived");
    rdma_cm_event *taken = nullptr;
    must(rdma_get_cm_event(native.get(), &taken), "rdma_get_cm_event");
    return owned<rdma_cm_event>(taken);
  }

  // The next event, which must be of this type.
  notice expect(rdma_cm_event_type type) const {
    auto const taken = take();
    if (taken->event != type) {
      throw std::runtime_error(std::string("expected ") + rdma_event_str(type) + " and got " +
                               rdma_event_str(taken->event) + " with status " +
                               std::to_string(taken->status));
    }
    auto const *data = static_cast<std::uint8_t const *>(taken->param.conn.private_data);
    return {*taken, {data, data + taken->param.conn.private_data_len}};
  }

  bool quiet() const { return !readable(native->fd, moment); }

  owned<rdma_event_channel> native{rdma_create_event_channel()};
};

inline int try_bind(id const &own, address where) {
  return error_of(rdma_bind_addr(own.get(), where.native()));
}

template <class T>
int try_option(id const &own, int name, T value) {
  return error_of(rdma_set_option(own.get(), RDMA_OPTION_ID, name, &value, sizeof value));
}

inline ibv_qp_init_attr small_qp(ibv_qp_type type = IBV_QPT_RC) {
  return {.cap = {4, 4, 1, 1, 0}, .qp_type = type, .sq_sig_all = 1};
}

inline void add_qp(id const &own) {
  auto wanted = small_qp(own->qp_type);
  must(rdma_create_qp(own.get(), nullptr, &wanted), "rdma_create_qp");
}

inline ibv_qp_attr attributes_of(ibv_qp *qp) {
  ibv_qp_attr now{};
  ibv_qp_init_attr created{};
  must(ibv_query_qp(qp, &now, IBV_QP_STATE | IBV_QP_AV | IBV_QP_ACCESS_FLAGS, &created), "ibv_query_qp");
  return now;
}

inline ibv_qp_state state_of(id const &own) { return attributes_of(own->qp).qp_state; }

inline rdma_conn_param carrying(bytes const &data) {
  return {.private_data = data.data(), .private_data_len = static_cast<std::uint8_t>(data.size())};
}

inline bytes padded(bytes data, std::size_t size) {
  data.resize(size);
  return data;
}

}  // namespace cm
