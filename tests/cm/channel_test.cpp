#include <sys/epoll.h>

#include <csignal>
#include <future>

#include "cm/fixture.h"

namespace cm {
namespace {

struct event_channel : testing::Test {
  // Gives the id an ADDR_RESOLVED event.
  void stir(id const &own) {
    must(rdma_resolve_addr(own.get(), nullptr, destination.native(), resolve_timeout_ms),
         "rdma_resolve_addr");
  }
  int try_get() const {
    rdma_cm_event *taken = nullptr;
    return error_of(rdma_get_cm_event(events.native.get(), &taken));
  }

  address destination{own_host(AF_INET), 7471};
  channel events;
  channel other;
  id first = events.make_id();
  id second = events.make_id();
};

TEST_F(event_channel, is_readable_exactly_while_an_event_is_unread) {
  EXPECT_TRUE(events.quiet());
  stir(first);
  stir(second);
  EXPECT_EQ(events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, first.get());
  EXPECT_EQ(events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, second.get());
  EXPECT_TRUE(events.quiet());
}

TEST_F(event_channel, does_not_wait_if_it_is_non_blocking) {
  verbs::add_flags(events.native->fd, O_NONBLOCK);
  EXPECT_EQ(try_get(), EAGAIN);
  stir(first);
  events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(try_get(), EAGAIN);
}

TEST_F(event_channel, gives_epoll_an_edge_for_each_event) {
  int const set = epoll_create1(EPOLL_CLOEXEC);
  epoll_event interest{.events = EPOLLIN | EPOLLET};
  ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, events.native->fd, &interest), 0);
  for (auto const *own : {&first, &second}) {
    stir(*own);
    EXPECT_EQ(epoll_wait(set, &interest, 1, verbs::patience.count()), 1);
  }
  close(set);
}

TEST_F(event_channel, a_signal_interrupts_the_wait) {
  struct sigaction before{};
  struct sigaction interrupting{};
  interrupting.sa_handler = [](int) {};
  ASSERT_EQ(sigaction(SIGUSR1, &interrupting, &before), 0);
  std::atomic<int> error = 0;
  std::thread waiter([&] { error = try_get(); });
  EXPECT_TRUE(
      verbs::eventually([&] { return error != 0 || pthread_kill(waiter.native_handle(), SIGUSR1) != 0; }));
  waiter.join();
  EXPECT_EQ(error, EINTR);
  sigaction(SIGUSR1, &before, nullptr);
}

TEST_F(event_channel, a_waiting_thread_can_be_cancelled) {
  std::thread waiter([&] { EXPECT_EQ(try_get(), 0); });
  ASSERT_EQ(pthread_cancel(waiter.native_handle()), 0);
  waiter.join();
  stir(first);
  EXPECT_EQ(events.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, first.get());
}

TEST_F(event_channel, destroying_an_id_takes_back_its_unread_events) {
  stir(first);
  ASSERT_TRUE(readable(events.native->fd));
  first.reset();
  EXPECT_TRUE(events.quiet());
}

TEST_F(event_channel, destroying_an_id_waits_for_its_acknowledgements) {
  stir(first);
  auto held = events.take();
  auto destroying = std::async(std::launch::async, rdma_destroy_id, first.release());
  EXPECT_EQ(destroying.wait_for(moment), std::future_status::timeout);
  second.reset();
  held.reset();
  EXPECT_EQ(destroying.get(), 0);
}

TEST_F(event_channel, an_unacknowledged_request_holds_the_listener_and_not_the_new_id) {
  first = listen_on(events, destination.host());
  auto const client = request_to(other, local_address(first));
  auto held = events.take();
  EXPECT_EQ(rdma_destroy_id(held->id), 0);
  auto destroying = std::async(std::launch::async, rdma_destroy_id, first.release());
  EXPECT_EQ(destroying.wait_for(moment), std::future_status::timeout);
  held.reset();
  EXPECT_EQ(destroying.get(), 0);
}

TEST_F(event_channel, unread_events_follow_a_migrating_id) {
  stir(first);
  ASSERT_TRUE(readable(events.native->fd));
  ASSERT_EQ(rdma_migrate_id(first.get(), other.native.get()), 0);
  EXPECT_EQ(first->channel, other.native.get());
  EXPECT_TRUE(events.quiet());
  EXPECT_EQ(other.expect(RDMA_CM_EVENT_ADDR_RESOLVED).id, first.get());
}

TEST_F(event_channel, migrating_waits_for_acknowledgements) {
  stir(first);
  auto held = events.take();
  auto migrating = std::async(std::launch::async, rdma_migrate_id, first.get(), other.native.get());
  EXPECT_EQ(migrating.wait_for(moment), std::future_status::timeout);
  held.reset();
  EXPECT_EQ(migrating.get(), 0);
}

TEST_F(event_channel, an_id_that_migrates_to_no_channel_becomes_synchronous) {
  ASSERT_EQ(rdma_migrate_id(first.get(), nullptr), 0);
  stir(first);
  ASSERT_NE(first->event, nullptr);
  EXPECT_EQ(first->event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(event_names, are_the_enumerators) {
  EXPECT_STREQ(rdma_event_str(RDMA_CM_EVENT_ADDR_RESOLVED), "RDMA_CM_EVENT_ADDR_RESOLVED");
  EXPECT_STREQ(rdma_event_str(RDMA_CM_EVENT_TIMEWAIT_EXIT), "RDMA_CM_EVENT_TIMEWAIT_EXIT");
}

}  // namespace
}  // namespace cm
