#include <malloc.h>
#include <sys/resource.h>

#include <filesystem>
#include <future>
#include <set>

#include "cm/fixture.h"
#include "support/process.h"

// What the soft device promises beyond the kernel's behaviour.
namespace cm {
namespace {

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// The handshake needs only a QP's number, and these tests are about the handshake.
rdma_conn_param *without_qp() {
  static rdma_conn_param parameters{.qp_num = 1};
  return &parameters;
}

id bare_request(channel const &events, address const &to) {
  auto made = events.make_id();
  resolve(events, made, to);
  must(rdma_connect(made.get(), without_qp()), "rdma_connect");
  return made;
}

void establish_next(channel const &events) {
  must(rdma_establish(events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).id), "rdma_establish");
}

void allow_usual_descriptors() {
  rlimit const usual{1024, 1024};
  must(setrlimit(RLIMIT_NOFILE, &usual), "setrlimit");
}

// Accepts so many connections, and gives their ids once all are established.
std::vector<id> accept_many(channel const &events, std::size_t count) {
  std::vector<id> accepted;
  for (std::size_t established = 0; established < count;) {
    auto const next = events.take();
    if (next->event == RDMA_CM_EVENT_ESTABLISHED) ++established;
    if (next->event == RDMA_CM_EVENT_CONNECT_REQUEST)
      must(rdma_accept(accepted.emplace_back(next->id).get(), without_qp()), "rdma_accept");
  }
  return accepted;
}

struct soft_cm : testing::Test {
  std::string const host = own_host(AF_INET);
  channel server_events;
  channel client_events;
};

// They are more than a socket has room for, and more than can wait at a listening one.
TEST_F(soft_cm, five_thousand_requests_wait_for_a_stopped_server_within_the_usual_descriptors) {
  constexpr std::size_t count = 5000;
  support::child server([&](support::line &test) {
    allow_usual_descriptors();
    channel const events;
    auto const listener = listen_on(events, host);
    test.put(local_address(listener).port());
    test.wait();
    auto const accepted = accept_many(events, count);
    std::set<std::uint16_t> ports;
    for (auto const &each : accepted) ports.insert(peer_address(each).port());
    EXPECT_EQ(ports.size(), count);
  });
  address const where(host, server.get<std::uint16_t>());
  server.stop();
  auto const before = open_descriptors();
  std::vector<id> clients(count);
  std::ranges::generate(clients, [&] { return bare_request(client_events, where); });
  EXPECT_LT(open_descriptors() - before, 100);
  server.resume();
  server.signal();
  for (std::size_t each = 0; each < count; ++each) establish_next(client_events);
  for (std::size_t each = 0; each < count; ++each) client_events.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(server.passed());
}

TEST_F(soft_cm, ten_thousand_connections_in_turn_leak_nothing) {
  auto const listener = listen_on(server_events, host);
  auto const cycle = [&] {
    auto client = bare_request(client_events, local_address(listener));
    id const server(server_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    must(rdma_accept(server.get(), without_qp()), "rdma_accept");
    establish_next(client_events);
    client.reset();
    server_events.expect(RDMA_CM_EVENT_ESTABLISHED);
    server_events.expect(RDMA_CM_EVENT_DISCONNECTED);
  };
  cycle();
  auto const descriptors = open_descriptors();
  auto const memory = mallinfo2().uordblks;
  for (int round = 0; round < 10000; ++round) cycle();
  EXPECT_TRUE(verbs::eventually([&] { return open_descriptors() <= descriptors; }));
  // The allocator's caches vary by less than a leak of the smallest block would take.
  EXPECT_LT(mallinfo2().uordblks, memory + 100'000);
}

TEST_F(soft_cm, a_forked_child_does_not_keep_a_killed_parents_connection) {
  auto const listener = listen_on(server_events, host);
  support::child parent([&](support::line &test) {
    channel const events;
    auto const client = bare_request(events, local_address(listener));
    establish_next(events);
    // The child outlives its parent, until the test closes the line.
    if (fork() == 0) _exit(readable(test.fd()) ? 0 : 1);
    test.signal();
    test.wait();
  });
  auto const accepted = accept_many(server_events, 1);
  parent.wait();
  parent.kill();
  server_events.expect(RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(soft_cm, another_fabric_has_ports_of_its_own) {
  auto const listener = listen_on(server_events, host);
  auto const where = local_address(listener);
  support::child stranger([&](support::line &) {
    setenv("VERBENA_FABRIC", ("other-" + std::to_string(getpid())).c_str(), 1);
    channel const events;
    auto client = bare_request(events, where);
    events.expect(RDMA_CM_EVENT_REJECTED);
    client.reset();
    EXPECT_EQ(try_bind(events.make_id(), where), 0);
  });
  EXPECT_TRUE(stranger.passed());
}

TEST_F(soft_cm, migrating_does_not_wait_for_an_event_from_the_new_channel) {
  auto const moved = client_events.make_id();
  must(rdma_resolve_addr(moved.get(), nullptr, address(host).native(), resolve_timeout_ms),
       "rdma_resolve_addr");
  auto earlier = client_events.take();
  must(rdma_resolve_route(moved.get(), resolve_timeout_ms), "rdma_resolve_route");
  auto migrating = std::async(std::launch::async, rdma_migrate_id, moved.get(), server_events.native.get());
  auto const later = server_events.take();
  earlier.reset();
  EXPECT_EQ(migrating.wait_for(verbs::patience), std::future_status::ready);
}

TEST_F(soft_cm, a_request_reaches_a_listener_that_starts_just_after_it) {
  // A loaded machine may hold us up for longer than the request's flight, but not every time.
  for (int tries = 0; tries < 3; ++tries) {
    auto const listener = server_events.make_id();
    ASSERT_EQ(try_bind(listener, host), 0);
    auto const client = bare_request(client_events, local_address(listener));
    ASSERT_EQ(rdma_listen(listener.get(), 0), 0);
    if (!readable(server_events.native->fd)) continue;
    id const request(server_events.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    return;
  }
  FAIL() << "no request arrived";
}

TEST_F(soft_cm, stale_handles_are_refused) {
  auto *const stale = client_events.make_id().release();
  ASSERT_EQ(rdma_destroy_id(stale), 0);
  rdma_cm_event never_given{};
  EXPECT_EQ(error_of(rdma_listen(stale, 0)), EINVAL);
  EXPECT_EQ(error_of(rdma_accept(stale, nullptr)), EINVAL);
  EXPECT_EQ(error_of(rdma_destroy_id(stale)), EINVAL);
  EXPECT_EQ(error_of(rdma_ack_cm_event(&never_given)), EINVAL);
}

// Destroys the object, and gives what its handle was.
template <class Owner>
auto *destroyed(Owner owner) {
  auto *const handle = owner.get();
  owner.reset();
  return handle;
}

TEST_F(soft_cm, a_stale_handle_does_not_name_the_next_object) {
  auto *const stale_id = destroyed(client_events.make_id());
  auto const next_id = client_events.make_id();
  EXPECT_EQ(error_of(rdma_destroy_id(stale_id)), EINVAL);

  auto *const stale_channel = destroyed(std::move(channel().native));
  channel const next_channel;
  rdma_cm_id *unmade = nullptr;
  EXPECT_EQ(error_of(rdma_create_id(stale_channel, &unmade, nullptr, RDMA_PS_TCP)), EINVAL);

  ASSERT_EQ(rdma_resolve_addr(next_id.get(), nullptr, address(host).native(), resolve_timeout_ms), 0);
  auto *const stale_event = destroyed(client_events.take());
  ASSERT_EQ(rdma_resolve_route(next_id.get(), resolve_timeout_ms), 0);
  auto const next_event = client_events.take();
  EXPECT_EQ(error_of(rdma_ack_cm_event(stale_event)), EINVAL);
}

TEST_F(soft_cm, a_handle_of_another_kind_or_none_is_refused) {
  auto const own = listen_on(client_events, host);
  rdma_cm_event *event = nullptr;
  EXPECT_EQ(error_of(rdma_get_cm_event(reinterpret_cast<rdma_event_channel *>(own.get()), &event)), EINVAL);
  for (auto *const wrong :
       {reinterpret_cast<rdma_cm_id *>(client_events.native.get()), static_cast<rdma_cm_id *>(nullptr)}) {
    auto wanted = small_qp();
    EXPECT_EQ(error_of(rdma_create_qp(wrong, nullptr, &wanted)), EINVAL);
    EXPECT_EQ(error_of(rdma_migrate_id(wrong, server_events.native.get())), EINVAL);
    EXPECT_EQ(rdma_get_src_port(wrong), 0);
    EXPECT_EQ(rdma_get_dst_port(wrong), 0);
    rdma_destroy_ep(wrong);
  }
  EXPECT_EQ(ntohs(rdma_get_src_port(own.get())), local_address(own).port());
}

// librdmacm itself reads the missing device, and crashes.
TEST_F(soft_cm, an_id_without_a_device_has_no_route_and_no_qp) {
  auto const own = client_events.make_id();
  auto wanted = small_qp();
  EXPECT_EQ(error_of(rdma_resolve_route(own.get(), resolve_timeout_ms)), EINVAL);
  EXPECT_EQ(error_of(rdma_create_qp(own.get(), nullptr, &wanted)), EINVAL);
  EXPECT_EQ(error_of(rdma_disconnect(own.get())), EINVAL);
}

// A thread that had it unblocked would take it, and the process would end.
TEST_F(soft_cm, a_signal_that_the_program_blocks_stays_pending) {
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR2);
  ASSERT_EQ(pthread_sigmask(SIG_BLOCK, &blocked, nullptr), 0);
  ASSERT_EQ(kill(getpid(), SIGUSR2), 0);
  EXPECT_EQ(sigwaitinfo(&blocked, nullptr), SIGUSR2);
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

// librdmacm leaks it, since a QP that is attached cannot be destroyed.
TEST_F(soft_cm, a_qp_that_never_left_its_group_is_destroyed) {
  auto const own = client_events.make_id(RDMA_PS_UDP);
  address group("239.1.2.3");
  ASSERT_EQ(rdma_resolve_addr(own.get(), nullptr, group.native(), resolve_timeout_ms), 0);
  client_events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  auto *const domain = ibv_alloc_pd(own->verbs);
  auto wanted = small_qp(IBV_QPT_UD);
  ASSERT_EQ(rdma_create_qp(own.get(), domain, &wanted), 0);
  ASSERT_EQ(rdma_join_multicast(own.get(), group.native(), nullptr), 0);
  client_events.expect(RDMA_CM_EVENT_MULTICAST_JOIN);
  rdma_destroy_qp(own.get());
  EXPECT_EQ(ibv_dealloc_pd(domain), 0);
}

TEST_F(soft_cm, on_infiniband_the_zero_address_makes_a_new_group_that_others_can_name) {
  auto const own = client_events.make_id(RDMA_PS_UDP);
  ASSERT_EQ(rdma_resolve_addr(own.get(), nullptr, address(host).native(), resolve_timeout_ms), 0);
  client_events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  auto const join = [&](address group) {
    must(rdma_join_multicast(own.get(), group.native(), nullptr), "rdma_join_multicast");
    return host_in(client_events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud.ah_attr.grh.dgid);
  };
  auto const made = join(wildcard(AF_INET));
  EXPECT_NE(join(wildcard(AF_INET)), made);
  EXPECT_EQ(join(made), made);
}

}  // namespace
}  // namespace cm
