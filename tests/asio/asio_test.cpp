#include <verbena/asio.h>

#include <asio/co_spawn.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#include <asio/steady_timer.hpp>

#include "support/library.h"

namespace {

using namespace std::chrono_literals;
using namespace asio::experimental::awaitable_operators;
using verbena::in_asio;

// Returns by itself, so nothing of Verbena's may keep the context busy.
void run_in_asio(asio::awaitable<void> body) {
  asio::io_context context;
  bool ended = false;
  asio::co_spawn(context, std::move(body), [&](std::exception_ptr const &failure) {
    ended = true;
    if (failure) std::rethrow_exception(failure);
  });
  context.run();
  EXPECT_TRUE(ended);
}

asio::awaitable<void> pause_for(std::chrono::milliseconds delay) {
  asio::steady_timer timer(co_await asio::this_coro::executor, delay);
  co_await timer.async_wait(asio::use_awaitable);
}

}  // namespace

TEST(Asio, AwaitsTasksAndOperationsOnItsOwnThread) {
  run_in_asio([]() -> asio::awaitable<void> {
    auto const home = std::this_thread::get_id();
    auto const ends = co_await in_asio(support::connected());
    auto const [arrived, sent] = co_await (in_asio(verbena::as_task(ends.far->recv(nullptr, 0))) &&
                                           in_asio(ends.near->send_with_imm(nullptr, 0, 5)));
    EXPECT_EQ(arrived.second, 5);
    EXPECT_EQ(std::this_thread::get_id(), home);
    co_await in_asio(ends.near->close());
    EXPECT_EQ(co_await in_asio(ends.far->closed()), verbena::errc::peer_closed);
  }());
}

TEST(Asio, LeavesNoDescriptorToAProgramThatIsExecuted) {
  auto const inheritable = [] {
    int count = 0;
    for (int fd = 0; fd < 1024; ++fd) count += fcntl(fd, F_GETFD) == 0 ? 1 : 0;
    return count;
  };
  auto const before = inheritable();
  asio::io_context context;
  verbena::async_run(context, verbena::yield(), [](auto const &...) {});
  context.run();
  EXPECT_EQ(inheritable(), before);
}

TEST(Asio, ErrorsComeAsExceptions) {
  run_in_asio([]() -> asio::awaitable<void> {
    EXPECT_THROW(co_await in_asio(verbena::connect("no port")), verbena::error);
  }());
}

TEST(Asio, ItsCancellationReachesAnOperationAndWaitsForTheFlush) {
  run_in_asio([]() -> asio::awaitable<void> {
    auto const ends = co_await in_asio(support::connected());
    auto const sink = ends.reversed().buffer(8);
    auto const first = co_await (in_asio(ends.far->recv(sink)) || pause_for(support::a_moment));
    EXPECT_EQ(first.index(), 1);
    EXPECT_EQ(ends.far->failure().value().code(), std::errc::operation_canceled);
  }());
}

TEST(Asio, DestroyingTheContextEndsWhatIsPending) {
  std::weak_ptr<verbena::qp> waiting;
  auto const body = [&]() -> asio::awaitable<void> {
    auto const ends = co_await in_asio(support::connected());
    waiting = ends.far;
    co_await in_asio(ends.far->receive());
  };
  {
    asio::io_context context;
    asio::co_spawn(context, body(), [](std::exception_ptr const &) {});
    while (waiting.expired()) context.run_one();
    context.run_for(2ms);
  }
  EXPECT_TRUE(waiting.expired());
}
