#pragma once

#include <verbena/verbena.h>

#include "lanes.h"
#include "load.h"

namespace bench::library {

// A server in a process of its own. Making one also pins this process.
class peer : public child {
 public:
  using service = std::function<verbena::task<void>(verbena::listener &)>;

  peer(load const &work, service const &serve)
      : child([&](line_socket const &parent) {
          pin_to(work.on[1]);
          verbena::loop own({.waiting = work.waiting});
          auto listener = own.run(verbena::listen("127.0.0.1:0"));
          parent.write_line(listener.address());
          own.run(serve(listener));
        }),
        address_(read_line()) {
    pin_to(work.on[0]);
  }

  std::string const &address() const { return address_; }

 private:
  std::string address_;
};

using links = std::vector<std::shared_ptr<verbena::qp>>;

inline verbena::task<links> accept_many(verbena::listener &listener, std::size_t count) {
  links made(count);
  for (auto &link : made) link = co_await listener.accept();
  co_return made;
}

inline verbena::task<links> connect_many(peer const &server, std::size_t count) {
  links made(count);
  for (auto &link : made) link = co_await verbena::connect(server.address());
  co_return made;
}

// One end's part in a workload.
using role = verbena::task<double> (*)(verbena::qp &, load const &);

// Gives the figure of `drive`, which runs in this process.
inline double between(role serve, role drive, load const &work) {
  peer server(work, [&](verbena::listener &listener) -> verbena::task<void> {
    auto const all = co_await accept_many(listener, work.idle + 1);
    co_await serve(*all.back(), work);
    co_await all.back()->closed();
  });
  auto const client = [&]() -> verbena::task<double> {
    auto const all = co_await connect_many(server, work.idle + 1);
    co_return co_await drive(*all.back(), work);
  };
  auto const figure = verbena::run(client(), {.waiting = work.waiting});
  server.finish();
  return figure;
}

// Runs `body(near, far)` on two QPs of this thread, which share a CQ.
template <class Body>
double locally(load const &work, Body body, verbena::qp_options each = {}) {
  pin_to(work.on[0]);
  // Probes come with time, and would make a count of instructions depend on it. So would spinning meanwhile.
  each.keep_alive = std::chrono::milliseconds(0);
  auto const both = [&]() -> verbena::task<links> {
    verbena::connection_options const options{.qp = each};
    auto listener = co_await verbena::listen("127.0.0.1:0", options);
    links made(2);
    made[0] = co_await verbena::connect(listener.address(), options);
    made[1] = co_await listener.accept();
    co_return made;
  };
  auto const ends = verbena::run(both(), {.waiting = verbena::waiting::sleep});
  return verbena::run(body(*ends[0], *ends[1]));
}

inline std::uint64_t &number_in(verbena::local_slice const &buffer) {
  return *static_cast<std::uint64_t *>(buffer.addr());
}

// Sends patterned messages with rising numbers, through a QP or a channel. Each lane has a part of `memory`.
template <class Sender>
verbena::task<void> send_numbered(Sender &sender, verbena::local_slice memory, load const &work,
                                  meter &messages) {
  std::ranges::fill(memory.bytes(), pattern);
  std::uint64_t number = 0;
  auto const lane = [&](std::size_t index) -> verbena::task<void> {
    auto const buffer = memory.slice(index * work.size, work.size);
    while (messages.next()) {
      number_in(buffer) = number++;
      co_await sender.send(buffer);
    }
  };
  co_await in_lanes(work.depth, lane);
}

}  // namespace bench::library
