#include "connect/tcp_socket.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <verbena/sleep.h>

#include "base/errors.h"

namespace verbena::detail {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

int open_socket(socket_address const &address) {
  int const fd = socket(address.family(), SOCK_STREAM | socket_flags, 0);
  if (fd < 0) throw system_failure(errno, "cannot open a socket for {}", address.text());
  return fd;
}

void set_option(int fd, int level, int name, int value) { setsockopt(fd, level, name, &value, sizeof value); }

}  // namespace

tcp_socket::tcp_socket(int fd, socket_address const &peer) : fd_(fd), peer_(peer) {
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

tcp_socket tcp_socket::listen_on(socket_address const &address) {
  tcp_socket opened(open_socket(address), {});
  set_option(opened.fd(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) set_option(opened.fd(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(opened.fd(), address.get(), address.size()) != 0 || ::listen(opened.fd(), SOMAXCONN) != 0) {
    throw system_failure(errno, "cannot listen on {}", address.text());
  }
  return opened;
}

task<tcp_socket> tcp_socket::connect_to(socket_address address) {
  tcp_socket opened(open_socket(address), address);
  int number = ::connect(opened.fd(), address.get(), address.size()) == 0 ? 0 : errno;
  if (number == EINPROGRESS) {
    co_await writable(opened.fd());
    socklen_t size = sizeof number;
    getsockopt(opened.fd(), SOL_SOCKET, SO_ERROR, &number, &size);
  }
  if (number == ECONNREFUSED)
    throw system_failure(number, "nobody listens at {} with via::tcp, which both ends need", address.text());
  if (number != 0) throw system_failure(number, "cannot connect to {}", address.text());
  co_return opened;
}

task<tcp_socket> tcp_socket::accept() const {
  while (true) {
    socket_address peer;
    auto size = peer.size();
    if (int const accepted = accept4(fd(), peer.get(), &size, socket_flags); accepted >= 0)
      co_return tcp_socket(accepted, peer);
    if (int const number = errno;
        number == EMFILE || number == ENFILE || number == ENOBUFS || number == ENOMEM) {
      // Linux reports these even when no client is waiting.
      pollfd waiting{.fd = fd(), .events = POLLIN};
      if (poll(&waiting, 1, 0) > 0)
        throw system_failure(number, "cannot accept on {}", local_address().text());
    }
    // Any other error is one client's, which has gone.
    co_await readable(fd());
  }
}

task<std::size_t> tcp_socket::read(std::span<std::uint8_t> into) const {
  std::size_t done = 0;
  while (done < into.size()) {
    auto const count = recv(fd(), into.data() + done, into.size() - done, 0);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      co_await readable(fd());
    } else {
      break;
    }
  }
  co_return done;
}

task<void> tcp_socket::write(std::vector<std::uint8_t> bytes) const {
  for (std::span rest(bytes); !rest.empty();) {
    if (auto const count = send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL); count >= 0) {
      rest = rest.subspan(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN || errno == EINTR) {
      co_await writable(fd());
    } else {
      throw system_failure(errno, "cannot write the handshake to {}", peer_.text());
    }
  }
}

void tcp_socket::try_write(std::span<std::uint8_t const> bytes) const {
  send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

socket_address tcp_socket::local_address() const {
  socket_address local;
  auto size = local.size();
  getsockname(fd(), local.get(), &size);
  return local;
}

}  // namespace verbena::detail
