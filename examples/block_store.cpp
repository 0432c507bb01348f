// How do I build a service? A store of 64 KiB blocks, whose bytes move by one-sided transfers.
//
//   block_store HOST:PORT    serves until SIGTERM
//   block_store              serves on a free port, and tries it
#include <verbena/rpc.h>

#include <algorithm>
#include <cstdio>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t block_size = 64 << 10;
constexpr std::size_t block_count = 16;

constexpr verbena::rpc::method<std::uint64_t, void> put{"put", verbena::rpc::repeat::idempotent};
constexpr verbena::rpc::method<std::uint64_t, void> get{"get", verbena::rpc::repeat::idempotent};

// A block that is read while it is being written may be torn.
void add_handlers(verbena::rpc::service &service) {
  auto const block = [all = service.pd_ptr()->allocate(block_count * block_size)](std::uint64_t number) {
    if (number >= block_count) throw std::out_of_range("there is no block " + std::to_string(number));
    return all->slice(number * block_size, block_size);
  };
  service.handle(
      put, [block](std::uint64_t number, verbena::rpc::call &call) { return call.pull(block(number)); });
  service.handle(
      get, [block](std::uint64_t number, verbena::rpc::call &call) { return call.push(block(number)); });
}

verbena::task<void> server(std::string address) {
  auto service = co_await verbena::rpc::listen(address, {.threads = 2});
  add_handlers(service);
  co_await service.serve_until(verbena::signalled(SIGTERM), 5s);
}

verbena::task<void> client(std::string address) {
  auto store = co_await verbena::rpc::connect(address);
  auto const mine = store.pd_ptr()->allocate(block_size);
  auto const copy = store.pd_ptr()->allocate(block_size);
  std::ranges::fill(mine->as<char>(), 'v');
  co_await store.call(put, 7, {.from = mine->slice()});
  co_await verbena::with_timeout(10s, store.call(get, 7, {.into = copy->slice()}));
  std::printf("block 7 came back %s\n", std::ranges::equal(mine->bytes(), copy->bytes()) ? "whole" : "wrong");

  auto const absent = co_await verbena::as_result(store.call(get, 99, {.into = copy->slice()}));
  std::printf("%s\n", absent.error().what());
}

verbena::task<void> both() {
  auto service = co_await verbena::rpc::listen("127.0.0.1:0");
  add_handlers(service);
  co_await service.serve_until(client(service.address()), 5s);
}

}  // namespace

int main(int argc, char **argv) try {
  verbena::run(argc > 1 ? server(argv[1]) : both());
} catch (verbena::error const &failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
