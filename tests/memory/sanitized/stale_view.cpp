// Reads through a view of a message that is gone, which AddressSanitizer must end with a report.
#include <verbena/verbena.h>

#include <cstdio>

namespace {

verbena::task<verbena::message> pass(verbena::qp &from, verbena::qp &to) {
  co_return std::get<0>(co_await verbena::when_all(to.receive(), from.send("hello", 5)));
}

verbena::task<int> read_a_stale_view() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto const near = co_await verbena::connect(listener.address());
  auto const far = co_await listener.accept();
  std::string_view view;
  // Enough for buffers to be used again, which is no mistake.
  for (int round = 0; round < 500; ++round) {
    auto const message = co_await pass(*near, *far);
    view = message.text();
    if (std::string(view) != "hello") co_return 1;
  }
  auto const next = co_await pass(*near, *far);
  std::fputs("live views were read\n", stderr);
  co_return view.front();
}

}  // namespace

int main() { return verbena::run(verbena::with_timeout(std::chrono::seconds(60), read_a_stale_view())); }
