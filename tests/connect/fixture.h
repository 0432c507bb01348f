#pragma once

#include <arpa/inet.h>
#include <netdb.h>

#include <filesystem>
#include <string>

#include "support/library.h"

// A task test that runs once for each way that its suite was instantiated with. The body sees it as `way`.
#define WAY_TEST(suite, name)                                                                  \
  static verbena::task<void> suite##_##name##_task(connecting::way way);                       \
  TEST_P(suite, name) {                                                                        \
    verbena::run(verbena::with_timeout(support::deadline, suite##_##name##_task(GetParam()))); \
  }                                                                                            \
  static verbena::task<void> suite##_##name##_task(connecting::way way)

#define WAY_SUITE(suite, ...)                            \
  using suite = testing::TestWithParam<connecting::way>; \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

#define EVERY_WAY_SUITE(suite) \
  WAY_SUITE(suite, connecting::cm_ipv4, connecting::cm_ipv6, connecting::tcp_ipv4, connecting::tcp_ipv6)

namespace connecting {

using namespace std::chrono_literals;
using support::fails_with;
using support::failure_of;
using verbena::connection_options;
using verbena::errc;
using verbena::task;
using qp_ptr = std::shared_ptr<verbena::qp>;

struct way {
  bool is_cm() const { return via == verbena::via::rdma_cm; }
  std::string at(std::uint16_t port) const {
    return (is_ipv6 ? "[::1]:" : "127.0.0.1:") + std::to_string(port);
  }

  task<verbena::listener> listen(connection_options options = {}) const {
    options.via = via;
    return verbena::listen(at(0), options);
  }
  task<qp_ptr> connect(std::uint16_t port, connection_options options = {}) const {
    options.via = via;
    return verbena::connect(at(port), options);
  }
  task<support::ends> join(verbena::listener &server, connection_options near = {}) const {
    support::ends made;
    made.near = co_await connect(server.port(), near);
    made.far = co_await server.accept();
    co_return made;
  }
  task<support::ends> connected(connection_options near = {}, connection_options far = {}) const {
    auto server = co_await listen(far);
    co_return co_await join(server, near);
  }

  friend std::ostream &operator<<(std::ostream &out, way const &shown) {
    return out << (shown.is_cm() ? "cm" : "tcp") << (shown.is_ipv6 ? "_ipv6" : "_ipv4");
  }

  verbena::via via;
  bool is_ipv6;
};

inline constexpr way cm_ipv4{verbena::via::rdma_cm, false};
inline constexpr way cm_ipv6{verbena::via::rdma_cm, true};
inline constexpr way tcp_ipv4{verbena::via::tcp, false};
inline constexpr way tcp_ipv6{verbena::via::tcp, true};

inline std::vector<std::uint8_t> bytes_of(std::string_view text, std::size_t padded_to = 0) {
  std::vector<std::uint8_t> bytes(text.begin(), text.end());
  bytes.resize(std::max(bytes.size(), padded_to));
  return bytes;
}

// Whether a message of several packets gets across.
inline task<bool> carries(qp_ptr from, qp_ptr to) {
  auto const sent = from->pd_ptr()->allocate(4096);
  auto const received = to->pd_ptr()->allocate(4096);
  support::fill(sent->bytes(), 1);
  co_await verbena::when_all(to->recv(received), from->send(sent));
  co_return support::holds(received->bytes(), 1);
}

inline task<bool> works(support::ends ends) {
  bool const there = co_await carries(ends.near, ends.far);
  bool const back = co_await carries(ends.far, ends.near);
  co_return there &&back;
}

inline task<bool> serves(way const &how, verbena::listener &server) {
  auto const ends = co_await how.join(server);
  co_return co_await works(ends);
}

// What a listener tells of the clients that it turns away.
class refusals {
 public:
  explicit refusals(verbena::listener &server) {
    server.on_refusal([this](verbena::error const &why) {
      told_.push_back(why);
      any_.set();
    });
  }

  task<verbena::error> first() {
    co_await any_.wait();
    co_return told_.front();
  }

 private:
  std::vector<verbena::error> told_;
  verbena::event any_;
};

struct host_and_service {
  explicit host_and_service(std::string const &address)
      : host(address.substr(0, address.rfind(':'))), service(address.substr(address.rfind(':') + 1)) {
    std::erase_if(host, [](char each) { return each == '[' || each == ']'; });
  }

  auto resolve() const {
    addrinfo const hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo *found = nullptr;
    if (getaddrinfo(host.c_str(), service.c_str(), &hints, &found) != 0) throw std::invalid_argument(host);
    return std::shared_ptr<addrinfo>(found, freeaddrinfo);
  }

  std::string host;
  std::string service;
};

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace connecting
