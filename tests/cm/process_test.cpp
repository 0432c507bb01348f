#include <future>

#include "cm/fixture.h"
#include "support/process.h"

namespace cm {
namespace {

using support::child;
using support::line;

// Tells the test where it listens, and then does as `serve` says.
template <class Serve>
child start_server(std::string const &host, Serve serve) {
  return child([&](line &test) {
    channel const events;
    auto const listener = listen_on(events, host);
    test.put(local_address(listener).port());
    serve(events, test);
  });
}

void idle(channel const & /*events*/, line &test) { test.wait(); }

void hold_one_connection(channel const &events, line &test) {
  auto const server = accept_next(events);
  events.expect(RDMA_CM_EVENT_ESTABLISHED);
  test.signal();
  test.wait();
}

using processes = each_family;
OVER_BOTH_FAMILIES(processes);

TEST_P(processes, a_port_of_another_process_is_taken_until_that_ends) {
  auto other = start_server(host, idle);
  auto const port = other.get<std::uint16_t>();
  auto const own = server_events.make_id();
  EXPECT_EQ(try_bind(own, {host, port}), host == loopback(GetParam()) ? EADDRNOTAVAIL : EADDRINUSE);
  EXPECT_EQ(try_bind(own, {anywhere, port}), EADDRNOTAVAIL);
  EXPECT_EQ(try_bind(own, {wildcard(AF_INET6), port}), EADDRNOTAVAIL);
  other.kill();
  EXPECT_EQ(try_bind(own, {host, port}), 0);
}

TEST_P(processes, a_killed_server_disconnects) {
  auto other = start_server(host, hold_one_connection);
  auto const client = request_to(client_events, {host, other.get<std::uint16_t>()});
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  other.wait();
  other.kill();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_DISCONNECTED).status, 0);
}

TEST_P(processes, a_server_that_is_killed_before_it_answers_rejects) {
  auto other = start_server(host, [](channel const &events, line &test) {
    id const unanswered(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    test.signal();
    test.wait();
  });
  auto const client = request_to(client_events, {host, other.get<std::uint16_t>()});
  other.wait();
  other.kill();
  EXPECT_EQ(client_events.expect(RDMA_CM_EVENT_REJECTED).status, rejected_by_program);
}

TEST_P(processes, a_client_that_is_killed_before_the_answer_cannot_be_accepted) {
  auto const listener = listen_on(server_events, host);
  child other([&](line &test) {
    channel const events;
    auto const client = request_to(events, local_address(listener));
    test.wait();
  });
  id const server(server_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  other.kill();
  ASSERT_TRUE(is_withdrawn(server));
  rdma_conn_param granted{};
  EXPECT_EQ(error_of(rdma_accept(server.get(), &granted)), EINVAL);
}

TEST_P(processes, a_stopped_server_holds_up_nobody_and_answers_when_it_resumes) {
  auto other = start_server(host, hold_one_connection);
  address const where(host, other.get<std::uint16_t>());
  other.stop();
  channel const slow_events;
  auto const slow = request_to(slow_events, where);
  auto const listener = listen_on(server_events, host);
  auto const client = request_to(client_events, local_address(listener));
  auto const server = accept_next(server_events);
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(slow_events.quiet());
  other.resume();
  slow_events.expect(RDMA_CM_EVENT_ESTABLISHED);
}

TEST_P(processes, a_forked_childs_exit_leaves_the_parents_connection_alone) {
  auto const listener = listen_on(server_events, host);
  auto const client = request_to(client_events, local_address(listener));
  auto const server = accept_next(server_events);
  client_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  server_events.expect(RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_TRUE(child([&](line &) { EXPECT_EQ(rdma_destroy_id(client.get()), -1); }).passed());
  EXPECT_TRUE(server_events.quiet());
  EXPECT_TRUE(carries_data(client, server));
}

TEST_P(processes, a_forked_child_does_not_keep_a_released_port) {
  auto listener = listen_on(server_events, host);
  auto const where = local_address(listener);
  child const lingering([](line &test) { test.wait(); });
  listener.reset();
  EXPECT_EQ(try_bind(server_events.make_id(), where), 0);
}

TEST_P(processes, threads_connect_to_one_listener_at_once) {
  constexpr int threads = 4;
  constexpr int rounds = 10;
  auto const listener = listen_on(server_events, host);
  std::vector<std::future<void>> clients(threads);
  std::ranges::generate(clients, [where = local_address(listener)] {
    return std::async(std::launch::async, [where] {
      channel const events;
      for (int round = 0; round < rounds; ++round) {
        auto const client = request_to(events, where);
        events.expect(RDMA_CM_EVENT_ESTABLISHED);
      }
    });
  });
  std::vector<id> servers;
  for (int ended = 0; ended < threads * rounds;) {
    auto const next = server_events.take();
    if (next->event == RDMA_CM_EVENT_DISCONNECTED) ++ended;
    if (next->event != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    add_qp(servers.emplace_back(next->id));
    EXPECT_EQ(rdma_accept(next->id, nullptr), 0);
  }
  EXPECT_EQ(servers.size(), threads * rounds);
  for (auto &each : clients) each.get();
}

}  // namespace
}  // namespace cm
