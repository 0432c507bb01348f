#pragma once

#include <verbena/task.h>

#include <span>
#include <vector>

#include "base/file_descriptor.h"
#include "connect/address.h"

namespace verbena::detail {

// A non-blocking TCP socket on the current loop.
class tcp_socket {
 public:
  tcp_socket() = default;

  static tcp_socket listen_on(socket_address const &address);
  static task<tcp_socket> connect_to(socket_address address);
  task<tcp_socket> accept() const;

  // Gives fewer bytes than asked only if the stream has ended.
  task<std::size_t> read(std::span<std::uint8_t> into) const;
  task<void> write(std::vector<std::uint8_t> bytes) const;
  // For a last word, which is not worth waiting for.
  void try_write(std::span<std::uint8_t const> bytes) const;

  int fd() const { return fd_.get(); }
  socket_address local_address() const;
  socket_address const &peer_address() const { return peer_; }

 private:
  tcp_socket(int fd, socket_address const &peer);

  file_descriptor fd_;
  socket_address peer_;
};

}  // namespace verbena::detail
