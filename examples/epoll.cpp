// Verbena inside a program's own epoll loop, beside a timer of the program's.
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <verbena/verbena.h>

#include <cstdio>

namespace {

// Sends one message for each tick, and prints it at the other end.
verbena::task<void> relay(verbena::event &tick) {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto const sender = co_await verbena::connect(listener.address());
  auto const receiver = co_await listener.accept();
  for (std::uint32_t number = 1; number <= 3; ++number) {
    co_await tick.wait();
    tick.reset();
    auto const [message, sent] =
        co_await verbena::when_all(receiver->receive(), sender->send_with_imm(nullptr, 0, number));
    std::printf("message %u\n", message.immediate().value());
  }
}

}  // namespace

int main() {
  verbena::event tick;
  verbena::loop loop;
  loop.spawn(relay(tick));

  int const timer = timerfd_create(CLOCK_MONOTONIC, 0);
  itimerspec const every_10ms{.it_interval = {0, 10'000'000}, .it_value = {0, 10'000'000}};
  timerfd_settime(timer, 0, &every_10ms, nullptr);

  int const epoll = epoll_create1(0);
  for (int const fd : {timer, loop.fd()}) {
    epoll_event wanted{.events = EPOLLIN, .data = {.fd = fd}};
    epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &wanted);
  }

  while (loop.has_tasks()) {
    // If there is work left, this makes the descriptor readable, and the wait returns at once.
    loop.prepare_to_sleep();
    epoll_event ready{};
    if (epoll_wait(epoll, &ready, 1, -1) != 1) continue;
    if (std::uint64_t ticks = 0; ready.data.fd != timer) {
      loop.step();
    } else if (read(timer, &ticks, sizeof ticks) > 0) {
      tick.set();
    }
  }
}
