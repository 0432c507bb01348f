#pragma once

#include <stop_token>

#include "connect/setup.h"

// What connect and listen need of a way of connecting.
namespace verbena::detail {

// Thrown by pending_connection::admit() for a failure that is ours, not the client's.
struct own_failure {
  error cause;
  bool is_the_programs = false;  // Then its text is not for the client to read.
};

template <class Function>
auto on_our_account(Function function) {
  try {
    return function();
  } catch (error const &cause) {
    throw own_failure{cause};
  }
}

// A client that has begun its handshake.
class pending_connection {
 public:
  explicit pending_connection(socket_address const &from) : address(from) {}
  virtual ~pending_connection() = default;

  virtual task<std::shared_ptr<qp>> admit(setup const &options) = 0;
  // In place of admit(), or after it has failed.
  virtual void refuse(std::string_view reason) = 0;

  // Stops admit() to make room, unless the client has been answered: it could no longer be told why, and may
  // already count on the connection.
  bool evict() { return !is_answered_ && eviction_.request_stop(); }
  std::stop_token evicted() const { return eviction_.get_token(); }

  socket_address const address;

 protected:
  // Comes right before the reply is sent.
  void commit() {
    if (eviction_.stop_requested()) throw error(errc::rejected, "the handshake was evicted");
    is_answered_ = true;
  }

 private:
  std::stop_source eviction_;
  bool is_answered_ = false;
};

// A bound address.
class acceptor {
 public:
  virtual ~acceptor() = default;

  virtual socket_address address() const = 0;
  // Only errc::device_failed is final.
  virtual task<std::unique_ptr<pending_connection>> next() = 0;
};

task<std::shared_ptr<qp>> connect_over_cm(socket_address address, setup const &options);
std::unique_ptr<acceptor> listen_over_cm(socket_address const &address, setup const &options);

task<std::shared_ptr<qp>> connect_over_tcp(socket_address address, setup const &options);
std::unique_ptr<acceptor> listen_over_tcp(socket_address const &address);

}  // namespace verbena::detail
