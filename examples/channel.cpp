// How do I move messages of any size, without posting receives?
#include <verbena/verbena.h>

#include <cstdio>

namespace {

// Answers each message with its length, until the client closes.
verbena::task<void> server(verbena::listener &listener) {
  auto channel = co_await verbena::channel::open(co_await listener.accept());
  while (auto const request = co_await channel.recv()) {
    auto const answer = std::to_string(request->length());
    co_await channel.send(answer);
  }
  std::printf("the client has closed\n");
}

verbena::task<bool> client(std::string address) {
  auto channel = co_await verbena::channel::open(co_await verbena::connect(address));
  bool all_right = true;
  for (std::size_t const size : {0U, 5U, 1'000'000U}) {
    std::string const request(size, 'x');
    co_await channel.send(request);
    std::string const answer((co_await channel.recv()).value().text());
    std::printf("the server got %s bytes\n", answer.c_str());
    all_right &= answer == std::to_string(size);
  }
  co_await channel.close();
  co_return all_right;
}

verbena::task<bool> both() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  co_return std::get<1>(co_await verbena::when_all(server(listener), client(listener.address())));
}

}  // namespace

int main() { return verbena::run(both()) ? 0 : 1; }
