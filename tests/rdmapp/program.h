#pragma once

// What a program written for rdmapp brings itself. It leans on rdmapp's headers for the standard ones.

#include <rdmapp/rdmapp.h>
#include <sys/socket.h>
#include <unistd.h>

namespace rdmapp {
namespace socket {

class tcp_connection : public noncopyable {
 public:
  explicit tcp_connection(int fd) : fd_(fd) { check_errno(fd, "cannot open a connection"); }
  ~tcp_connection() { ::close(fd_); }

  static sockaddr_in loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

  static std::unique_ptr<tcp_connection> to(uint16_t port) {
    auto made = std::make_unique<tcp_connection>(::socket(AF_INET, SOCK_STREAM, 0));
    auto const address = loopback(port);
    check_rc(::connect(made->fd_, reinterpret_cast<sockaddr const *>(&address), sizeof address), "connect");
    return made;
  }

  void write(std::vector<uint8_t> const &bytes) const {
    if (::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes))
      throw_with("cannot send %zu bytes", bytes.size());
  }

  void read(void *into, size_t size) const {
    if (::recv(fd_, into, size, MSG_WAITALL) != static_cast<ssize_t>(size))
      throw_with("cannot receive %zu bytes", size);
  }

  int fd() const { return fd_; }

 private:
  int fd_;
};

class tcp_listener : public noncopyable {
 public:
  tcp_listener() {
    auto *const name = reinterpret_cast<sockaddr *>(&address_);
    socklen_t size = sizeof address_;
    check_rc(::bind(socket_.fd(), name, size), "bind");
    check_rc(::listen(socket_.fd(), 1), "listen");
    check_rc(::getsockname(socket_.fd(), name, &size), "getsockname");
  }

  uint16_t port() const { return ntohs(address_.sin_port); }
  std::unique_ptr<tcp_connection> accept() const {
    return std::make_unique<tcp_connection>(::accept(socket_.fd(), nullptr, nullptr));
  }

 private:
  tcp_connection socket_{::socket(AF_INET, SOCK_STREAM, 0)};
  sockaddr_in address_ = tcp_connection::loopback(0);
};

// Moves the coroutine to a thread of the program's own, as an I/O loop would.
struct on_new_thread : std::suspend_always {
  void await_suspend(std::coroutine_handle<> caller) const { std::thread(caller).detach(); }
};

}  // namespace socket

inline task<deserialized_qp> read_peer(socket::tcp_connection &connection) {
  co_await socket::on_new_thread();
  char fixed[deserialized_qp::qp_header::kSerializedSize];
  connection.read(fixed, sizeof(fixed));
  auto peer = deserialized_qp::deserialize(fixed);
  peer.user_data.resize(peer.header.user_data_size);
  connection.read(peer.user_data.data(), peer.user_data.size());
  co_return peer;
}

class acceptor : public noncopyable {
 public:
  acceptor(socket::tcp_listener const &listener, std::shared_ptr<pd> pd, std::shared_ptr<cq> recv_cq,
           std::shared_ptr<cq> send_cq, std::shared_ptr<srq> srq = nullptr)
      : listener_(listener), pd_(pd), recv_cq_(recv_cq), send_cq_(send_cq), srq_(srq) {}

  task<std::shared_ptr<qp>> accept() {
    auto connection = listener_.accept();
    auto peer = co_await read_peer(*connection);
    auto accepted = std::make_shared<qp>(peer.header.lid, peer.header.qp_num, peer.header.sq_psn,
                                         peer.header.gid, pd_, recv_cq_, send_cq_, srq_);
    accepted->user_data() = std::move(peer.user_data);
    connection->write(accepted->serialize());
    co_return accepted;
  }

 private:
  socket::tcp_listener const &listener_;
  std::shared_ptr<pd> pd_;
  std::shared_ptr<cq> recv_cq_;
  std::shared_ptr<cq> send_cq_;
  std::shared_ptr<srq> srq_;
};

class connector : public noncopyable {
 public:
  connector(uint16_t port, std::shared_ptr<pd> pd, std::shared_ptr<cq> cq) : port_(port), pd_(pd), cq_(cq) {}

  task<std::shared_ptr<qp>> connect(std::vector<uint8_t> user_data) {
    auto connection = socket::tcp_connection::to(port_);
    auto connected = std::make_shared<qp>(pd_, cq_);
    connected->user_data() = user_data;
    connection->write(connected->serialize());
    auto peer = co_await read_peer(*connection);
    connected->rtr(peer.header.lid, peer.header.qp_num, peer.header.sq_psn, peer.header.gid);
    connected->rts();
    connected->user_data() = std::move(peer.user_data);
    co_return connected;
  }

 private:
  uint16_t port_;
  std::shared_ptr<pd> pd_;
  std::shared_ptr<cq> cq_;
};

}  // namespace rdmapp
