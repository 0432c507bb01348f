#include "workloads.h"

#include <fmt/core.h>
#include <verbena/verbena.h>

#include <algorithm>
#include <cstring>
#include <ctime>

namespace bench {
namespace {

using verbena::local_slice;
using verbena::qp;
using verbena::remote_mr;
using verbena::task;

constexpr std::byte pattern{0x5a};

void expect(bool holds) {
  if (!holds) throw std::runtime_error("the benchmark found wrong data");
}

bool is_patterned(std::span<std::byte const> bytes) {
  return std::ranges::all_of(bytes, [](std::byte each) { return each == pattern; });
}

std::uint64_t &number_in(local_slice const &buffer) { return buffer.as<std::uint64_t>().front(); }

// Counts the operations of all lanes, and times those after the first tenth.
class meter {
 public:
  explicit meter(std::size_t count) : timed_(count), left_(count + count / 10) {}

  bool next() {
    if (left_ == timed_) start_ = verbena::clock::now();
    if (left_ == 0) return false;
    --left_;
    return true;
  }
  std::size_t total() const { return timed_ + timed_ / 10; }
  nanoseconds mean() const {
    return nanoseconds(verbena::clock::now() - start_) / static_cast<double>(timed_);
  }

 private:
  std::size_t timed_;
  std::size_t left_;
  verbena::clock::time_point start_;
};

template <class Lane>
task<void> in_lanes(std::size_t count, Lane lane) {
  verbena::scope lanes;
  for (std::size_t index = 0; index < count; ++index) lanes.spawn(lane(index));
  co_await lanes.join();
}

task<verbena::listener> announce() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  fmt::print("{}\n", listener.address());
  std::fflush(stdout);
  co_return listener;
}

using role = task<nanoseconds> (*)(qp &, load const &);

nanoseconds between(role serve, role drive, load const &work, cores const &on) {
  auto const server = [&]() -> task<void> {
    auto listener = co_await announce();
    auto const link = co_await listener.accept();
    co_await serve(*link, work);
    co_await link->closed();
  };
  child peer([&] {
    pin_to(on[1]);
    verbena::run(server(), {.waiting = work.waiting});
  });
  auto const address = peer.read_line();
  auto const client = [&]() -> task<nanoseconds> {
    auto const link = co_await verbena::connect(address);
    co_return co_await drive(*link, work);
  };
  pin_to(on[0]);
  auto const mean = verbena::run(client(), {.waiting = work.waiting});
  peer.finish();
  return mean;
}

// Messages carry rising numbers, and each is answered with the next. The lanes take turns, so each is
// posted ahead of its message.
template <bool Serves>
task<nanoseconds> rally(qp &link, load const &work) {
  meter rounds(work.count);
  auto const memory = link.pd_ptr()->allocate((work.depth + 1) * work.size);
  std::uint64_t expected = Serves ? 0 : 1;
  std::size_t unposted = rounds.total();
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (unposted != 0) {
      --unposted;
      co_await link.recv(buffer);
      expect(number_in(buffer) == expected);
      expected += 2;
      ++number_in(buffer);
      if (Serves || rounds.next()) co_await link.send(buffer);
    }
  };
  if (!Serves && rounds.next()) co_await link.send(memory->slice(work.depth * work.size));
  co_await in_lanes(work.depth, lane);
  co_return rounds.mean() / 2;
}

task<nanoseconds> take_stream(qp &link, load const &work) {
  meter messages(work.count);
  auto const lanes = work.size <= 4096 ? 4 * work.depth : work.depth;
  auto const memory = link.pd_ptr()->allocate(lanes * work.size);
  std::uint64_t expected = 0;
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (messages.next()) {
      co_await link.recv(buffer);
      expect(number_in(buffer) == expected++);
    }
  };
  co_await in_lanes(lanes, lane);
  expect(is_patterned(memory->bytes().subspan(8, work.size - 8)));
  co_await link.send(local_slice());
  co_return nanoseconds();
}

// The time runs until the peer has taken the last message.
task<nanoseconds> send_stream(qp &link, load const &work) {
  meter messages(work.count);
  auto const memory = link.pd_ptr()->allocate(work.depth * work.size);
  std::ranges::fill(memory->bytes(), pattern);
  std::uint64_t number = 0;
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (messages.next()) {
      number_in(buffer) = number++;
      co_await link.send(buffer);
    }
  };
  co_await in_lanes(work.depth, lane);
  co_await link.recv(local_slice());
  co_return messages.mean();
}

task<nanoseconds> lend(qp &link, load const &work) {
  auto const memory = link.pd_ptr()->allocate(work.size, verbena::access::all);
  auto const handle = memory->serialize();
  co_await link.send(handle.data(), handle.size());
  co_await link.closed();
  co_return nanoseconds();
}

task<remote_mr> borrow(qp &link) {
  std::array<std::uint8_t, remote_mr::serialized_size> handle{};
  co_await link.recv(handle.data(), handle.size());
  co_return remote_mr::deserialize(handle);
}

template <bool Writes>
task<nanoseconds> move_bytes(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  auto const source = link.pd_ptr()->allocate(work.size);
  auto const sink = link.pd_ptr()->allocate(work.size);
  std::ranges::fill(source->bytes(), pattern);
  if (!Writes) co_await link.write(remote, source);
  meter operations(work.count);
  auto const lane = [&](std::size_t) -> task<void> {
    auto const buffer = (Writes ? source : sink)->slice();
    while (operations.next()) {
      if constexpr (Writes) {
        co_await link.write(remote, buffer);
      } else {
        co_await link.read(remote, buffer);
      }
    }
  };
  co_await in_lanes(work.depth, lane);
  auto const mean = operations.mean();
  if (Writes) co_await link.read(remote, sink);
  expect(is_patterned(sink->bytes()));
  co_return mean;
}

task<nanoseconds> add(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  auto const memory = link.pd_ptr()->allocate(8);
  auto const old = memory->slice();
  meter operations(work.count);
  for (std::uint64_t expected = 0; operations.next(); ++expected) {
    co_await link.fetch_and_add(remote, old, 1);
    expect(number_in(old) == expected);
  }
  co_return operations.mean();
}

nanoseconds processor_time(pid_t process) {
  clockid_t clock = 0;
  timespec used{};
  expect(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &used) == 0);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace

nanoseconds ping_pong(load const &work, cores const &on) {
  return between(rally<true>, rally<false>, work, on);
}
nanoseconds stream_sends(load const &work, cores const &on) {
  return between(take_stream, send_stream, work, on);
}
nanoseconds stream_writes(load const &work, cores const &on) {
  return between(lend, move_bytes<true>, work, on);
}
nanoseconds stream_reads(load const &work, cores const &on) {
  return between(lend, move_bytes<false>, work, on);
}
nanoseconds stream_additions(load const &work, cores const &on) { return between(lend, add, work, on); }

double idle_share(std::size_t connections, std::chrono::milliseconds period, cores const &on) {
  auto const server = [&]() -> task<void> {
    auto listener = co_await announce();
    auto const lane = [&](std::size_t) -> task<void> {
      auto const link = co_await listener.accept();
      char byte = 0;
      co_await link->recv(&byte, 1);
      co_await link->closed();
    };
    co_await in_lanes(connections, lane);
  };
  child peer([&] {
    pin_to(on[1]);
    verbena::run(server());
  });
  auto const address = peer.read_line();
  auto const client = [&]() -> task<double> {
    std::vector<std::shared_ptr<qp>> links(connections);
    for (auto &link : links) link = co_await verbena::connect(address);
    co_await verbena::sleep_for(period / 10);
    auto const before = processor_time(peer.pid());
    co_await verbena::sleep_for(period);
    auto const used = processor_time(peer.pid()) - before;
    for (auto const &link : links) co_await link->send("x", 1);
    co_return used / period;
  };
  pin_to(on[0]);
  auto const share = verbena::run(client());
  peer.finish();
  return share;
}

}  // namespace bench
