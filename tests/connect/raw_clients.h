#pragma once

#include <rdma/rdma_cma.h>

#include "connect/fixture.h"
#include "support/process.h"

namespace connecting {

inline void must(int result, char const *what) {
  if (result != 0) throw std::system_error(errno, std::generic_category(), what);
}

// A TCP connection that has sent those bytes, and stays open.
inline support::line tcp_client(std::string const &address, std::vector<std::uint8_t> const &bytes) {
  auto const where = host_and_service(address).resolve();
  support::line made(socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  must(::connect(made.fd(), where->ai_addr, where->ai_addrlen), "connect");
  must(send(made.fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes), "send");
  return made;
}

// Begins a handshake, and never finishes it.
class silent_client {
 public:
  silent_client(way const &how, std::string const &address) {
    if (how.is_cm()) {
      request(address);
    } else {
      socket_ = tcp_client(address, {});
    }
  }
  silent_client(silent_client const &) = delete;
  ~silent_client() {
    if (id_ != nullptr) rdma_destroy_id(id_);
    if (channel_ != nullptr) rdma_destroy_event_channel(channel_);
  }

 private:
  void request(std::string const &address) {
    auto const opened = std::make_shared<verbena::device>();
    pair_ = std::make_shared<verbena::qp>(std::make_shared<verbena::pd>(opened),
                                          std::make_shared<verbena::cq>(opened));
    channel_ = rdma_create_event_channel();
    must(rdma_create_id(channel_, &id_, nullptr, RDMA_PS_TCP), "rdma_create_id");
    finish(rdma_resolve_addr(id_, nullptr, host_and_service(address).resolve()->ai_addr, 5000));
    finish(rdma_resolve_route(id_, 5000));
    rdma_conn_param terms{.qp_num = pair_->qp_num()};
    must(rdma_connect(id_, &terms), "rdma_connect");
  }

  void finish(int started) const {
    must(started, "resolving");
    rdma_cm_event *event = nullptr;
    must(rdma_get_cm_event(channel_, &event), "rdma_get_cm_event");
    rdma_ack_cm_event(event);
  }

  support::line socket_;
  qp_ptr pair_;
  rdma_event_channel *channel_ = nullptr;
  rdma_cm_id *id_ = nullptr;
};

}  // namespace connecting
