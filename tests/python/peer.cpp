// The C++ end of calls with Python. With an address it calls that server; without, it is one.
#include <verbena/rpc.h>

#include <algorithm>
#include <iostream>

namespace {

using bytes = std::vector<std::byte>;
// Gives the request reversed, and copies the caller's `from` to its `into`.
constexpr verbena::rpc::method<bytes, bytes> mirror{"mirror"};

verbena::task<bytes> answer(bytes request, verbena::rpc::call &call) {
  bytes bulk(call.from_length());
  co_await call.pull(bulk);
  co_await call.push(bulk);
  std::ranges::reverse(request);
  co_return request;
}

verbena::task<void> serve() {
  auto service = co_await verbena::rpc::listen("127.0.0.1:0");
  service.handle(mirror, answer);
  std::cout << service.address() << '\n' << std::flush;
  co_await service.serve();
}

verbena::task<bool> is_mirrored(std::string address) {
  auto client = co_await verbena::rpc::connect(address);
  auto const from = client.pd_ptr()->allocate(1 << 20);
  auto const into = client.pd_ptr()->allocate(1 << 20);
  std::ranges::fill(from->bytes(), std::byte{7});
  bytes const request{std::byte{1}, std::byte{2}};
  verbena::rpc::bulk const lent{into->slice(), from->slice()};
  auto const reply = co_await client.call(mirror, request, lent);
  co_return reply == bytes(request.rbegin(), request.rend()) &&
      std::ranges::equal(from->bytes(), into->bytes());
}

}  // namespace

int main(int count, char **words) {
  if (count > 1) return verbena::run(is_mirrored(words[1])) ? 0 : 1;
  verbena::run(serve());
}
