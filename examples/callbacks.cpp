// How do I use Verbena without writing a coroutine? `start` takes any awaitable, and a callback.
#include <verbena/verbena.h>

#include <cstdio>

using qp_ptr = std::shared_ptr<verbena::qp>;

int main() {
  verbena::loop loop;
  auto listener = loop.run(verbena::listen("127.0.0.1:0"));
  qp_ptr const client = loop.run(verbena::connect(listener.address()));
  qp_ptr const server = loop.run(listener.accept());

  std::string_view const greeting = "hello";
  std::string received;
  std::size_t sent = 0;
  std::error_code failure;

  loop.post([&] {
    verbena::start(client->send(greeting.data(), greeting.size()),
                   [&](auto outcome) { sent = outcome.value(); });

    verbena::start(server->receive(), [&](verbena::result<verbena::message> first) {
      received = first.value().text();
      // A callback may start more work. Nothing else is coming, and errors reach a callback as values.
      verbena::start(verbena::with_timeout(std::chrono::milliseconds(10), server->receive()),
                     [&](verbena::result<verbena::message> second) {
                       if (!second) failure = second.error().code();
                     });
    });
  });
  // This returns once everything that was started has ended.
  loop.run(verbena::yield());

  bool const timed_out = failure == std::errc::timed_out;
  std::printf("sent %zu bytes, received \"%s\", then %s\n", sent, received.c_str(),
              timed_out ? "timed out" : "did not time out");
  return sent == greeting.size() && received == greeting && timed_out ? 0 : 1;
}
