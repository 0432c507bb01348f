#include <malloc.h>

#include <fstream>
#include <list>
#include <set>

#include "connect/fixture.h"
#include "support/process.h"

namespace connecting {

constexpr int client_processes = 4;
constexpr int connections_each = 1250;
// Probing thousands of idle connections would take the time that a slow build needs for connecting.
constexpr verbena::qp_options small_queues{.send_depth = 2, .recv_depth = 2, .keep_alive = 0ms};

static task<void> connect_and_echo(std::uint16_t port, int first, int count, std::vector<qp_ptr> &held) {
  for (int number = first; number < first + count; ++number) {
    auto const peer = co_await cm_ipv4.connect(port, {.qp = small_queues});
    int echo = -1;
    co_await verbena::when_all(peer->recv(&echo, sizeof echo), peer->send(&number, sizeof number));
    EXPECT_EQ(echo, number);
    held.push_back(peer);
  }
}

static task<void> accept_all(verbena::listener &server, std::vector<qp_ptr> &held) {
  while (held.size() < client_processes * connections_each) {
    auto peer = co_await server.accept();
    held.push_back(std::move(peer));
  }
}

static task<void> echo_all(verbena::srq &shared, std::set<qp_ptr> &heard) {
  while (heard.size() < client_processes * connections_each) {
    auto const got = co_await shared.receive();
    EXPECT_TRUE(heard.insert(got.qp_ptr()).second);
    co_await got.qp_ptr()->send(got.slice());
  }
}

TEST(SoftScale, OneLoopHoldsFiveThousandConnectionsOnOneSrqAndOneCq) {
  std::list<support::child> clients;
  for (int process = 0; process < client_processes; ++process) {
    clients.emplace_back([process](support::line &test) {
      constexpr int at_once = 25;
      auto const port = test.get<std::uint16_t>();
      verbena::loop own;
      std::vector<qp_ptr> held;
      std::vector<task<void>> work;
      for (int done = 0; done < connections_each; done += connections_each / at_once)
        work.push_back(
            connect_and_echo(port, process * connections_each + done, connections_each / at_once, held));
      own.run(verbena::when_all(work));
      test.wait();
    });
  }
  verbena::loop here;
  auto const opened = std::make_shared<verbena::device>();
  auto const completions = std::make_shared<verbena::cq>(opened);
  auto const shared = std::make_shared<verbena::srq>(std::make_shared<verbena::pd>(opened), 256);
  auto server = here.run(cm_ipv4.listen({.cq = completions, .srq = shared, .qp = small_queues}));
  for (auto const &each : clients) each.put(server.port());
  std::vector<qp_ptr> held;
  std::set<qp_ptr> heard;
  here.run(verbena::when_all(accept_all(server, held), echo_all(*shared, heard)));
  EXPECT_EQ(std::ranges::count_if(held,
                                  [&](qp_ptr const &each) {
                                    return heard.contains(each) && !each->failure() &&
                                           each->recv_cq_ptr() == completions;
                                  }),
            5000);
  for (auto &each : clients) {
    each.signal();
    EXPECT_TRUE(each.passed());
  }
}

TASK_TEST(SoftScale, MoreRequestsThanAListenerCanKeepUnreadAreEachToldOfTheBacklog) {
  auto server = co_await cm_ipv4.listen({.qp = small_queues, .backlog = 1});
  int unread = 0;
  auto const client = [&]() -> task<void> {
    auto const made = co_await verbena::as_result(
        cm_ipv4.connect(server.port(), {.qp = small_queues, .timeout = support::deadline}));
    if (made) co_return;
    EXPECT_THAT(made.error(), fails_with(errc::rejected, "backlog is full"));
    if (testing::Value(made.error().what(), testing::HasSubstr("wait to be read"))) ++unread;
  };
  verbena::scope crowd;
  for (int count = 0; count < 4500; ++count) crowd.spawn(client());
  co_await crowd.join();
  EXPECT_GT(unread, 0);
}

static task<void> cycle(way how, verbena::listener &server, int count) {
  for (int done = 0; done < count; ++done) {
    auto const ends = co_await how.join(server, {.qp = small_queues});
    // The server closes first, so that TCP's TIME_WAIT holds none of the host's ports.
    co_await ends.far->close();
    EXPECT_EQ(co_await ends.near->closed(), errc::peer_closed);
    co_await ends.near->close();
  }
}

static std::ptrdiff_t mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator(maps), {}, '\n');
}

static std::size_t heap_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static task<void> cycles_leak_nothing(way how) {
  constexpr int cycles = 10'000;
  auto server = co_await how.listen({.qp = small_queues});
  auto const keeps_the_cq = co_await how.join(server, {.qp = small_queues});
  // Until the device has begun to reuse QP numbers, its tables grow.
  co_await cycle(how, server, 1000);
  auto const descriptors = open_descriptors();
  auto const mapped = mappings();
  auto const heap = heap_in_use();
  co_await cycle(how, server, cycles);
  EXPECT_EQ(open_descriptors(), descriptors);
  // Allocators keep caches, but a leak would cost 32 bytes or more in each cycle.
  EXPECT_LT(heap_in_use(), heap + 4 * cycles);
  EXPECT_LT(mappings(), mapped + 100);
}

TASK_TEST(SoftScale, TenThousandCmConnectionsLeakNothing) { return cycles_leak_nothing(cm_ipv4); }
TASK_TEST(SoftScale, TenThousandTcpConnectionsLeakNothing) { return cycles_leak_nothing(tcp_ipv4); }

}  // namespace connecting
