#include <verbena/rpc.h>

#include "lanes.h"
#include "workloads.h"

namespace bench::rpc {
namespace {

using verbena::task;
using words = std::array<std::uint64_t, 4>;

constexpr verbena::rpc::method<words, words> increment{"increment"};
constexpr verbena::rpc::method<std::uint64_t, void> fetch{"fetch"};
constexpr verbena::rpc::method<void, void> quit{"quit"};

task<void> serve_calls(line_socket const &parent, load const &work) {
  auto service = co_await verbena::rpc::listen("127.0.0.1:0");
  auto const block = service.pd_ptr()->allocate(work.size);
  std::ranges::fill(block->bytes(), pattern);
  service.handle(increment, [](words given) { return ++given[0], given; });
  service.handle(fetch, [&](std::uint64_t number, verbena::rpc::call &call) {
    block->as<std::uint64_t>()[0] = number;
    return call.push(block->slice());
  });
  service.handle(quit, [&] { service.stop(std::chrono::seconds(10)); });
  parent.write_line(service.address());
  co_await service.serve();
}

task<void> count_up(verbena::rpc::client &client, load const & /*work*/, meter &calls) {
  for (words asked{0, 1, 2, 3}; calls.next(); ++asked[0]) {
    auto const reply = co_await client.call(increment, asked);
    expect(reply[0] == asked[0] + 1 && reply[3] == asked[3]);
  }
}

task<void> fetch_blocks(verbena::rpc::client &client, load const &work, meter &calls) {
  auto const into = client.pd_ptr()->allocate(work.size);
  for (std::uint64_t number = 1; calls.next(); ++number) {
    co_await client.call(fetch, number, {.into = into->slice()});
    expect(into->as<std::uint64_t>()[0] == number && into->bytes().back() == pattern);
  }
}

double time_calls(load const &work, task<void> (*lane)(verbena::rpc::client &, load const &, meter &)) {
  child server([&](line_socket const &parent) {
    pin_to(work.on[1]);
    verbena::run(serve_calls(parent, work), {.waiting = work.waiting});
  });
  pin_to(work.on[0]);
  auto const drive = [&]() -> task<double> {
    auto client = co_await verbena::rpc::connect(server.read_line());
    meter calls(work);
    auto const one_lane = [&](std::size_t /*index*/) { return lane(client, work, calls); };
    co_await in_lanes(work.depth, one_lane);
    auto const mean = calls.mean();
    co_await client.call(quit);
    co_return mean;
  };
  auto const figure = verbena::run(drive(), {.waiting = work.waiting});
  server.finish();
  return figure;
}

}  // namespace

double calls(load const &work) { return time_calls(work, count_up); }
double bulk_calls(load const &work) { return time_calls(work, fetch_blocks); }

}  // namespace bench::rpc
