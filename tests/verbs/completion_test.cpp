#include <pthread.h>
#include <sys/epoll.h>

#include <atomic>
#include <csignal>

#include "verbs/differences.h"
#include "verbs/fixture.h"

namespace verbs {
namespace {

struct completions : connected {
  // Once a send has completed, its receive's completion is in b's CQ, or about to be.
  void deliver(unsigned count) {
    for (unsigned id = 0; id < count; ++id) {
      b.receive({}, id);
      ASSERT_EQ(a.run({}), IBV_WC_SUCCESS);
    }
  }
};

TEST_F(completions, a_poll_takes_no_more_than_it_asks_for) {
  deliver(3);
  std::array<ibv_wc, 3> batch{};
  EXPECT_EQ(ibv_poll_cq(b.recv_cq.get(), 2, batch.data()), 2);
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, 2));
}

TEST_F(completions, survive_a_resize_in_order) {
  deliver(3);
  ASSERT_EQ(ibv_resize_cq(b.recv_cq.get(), 2000), 0);
  EXPECT_GE(b.recv_cq->cqe, 2000);
  deliver(1);
  for (unsigned id : {0U, 1U, 2U, 0U}) EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, id));
}

TEST_F(completions, a_cq_cannot_shrink_below_its_contents_or_grow_past_the_limit) {
  deliver(8);
  EXPECT_EQ(ibv_resize_cq(b.recv_cq.get(), 1), EINVAL);
  EXPECT_EQ(ibv_resize_cq(b.recv_cq.get(), nic.limits.max_cqe + 1), EINVAL);
  for (unsigned id = 0; id < 8; ++id) EXPECT_TRUE(completes(b.recv_cq, IBV_WC_SUCCESS, id));
}

TEST_F(completions, go_with_a_destroyed_qp) {
  deliver(1);
  b.qp.reset();
  EXPECT_EQ(quiet(b.recv_cq), differs::erases_completions.on(nic));
}

TEST_F(completions, go_with_a_reset) {
  deliver(1);
  b.move(IBV_QPS_RESET);
  EXPECT_EQ(quiet(b.recv_cq), differs::erases_completions.on(nic));
}

TEST_F(completions, that_overrun_their_cq_raise_an_event) {
  endpoint c(nic, {.cap = {256, 1, 1, 1, 0}, .cq_size = 4});
  c.connect(c.self);
  for (int i = 0; i < c.send_cq->cqe + 2; ++i) c.post({IBV_WR_RDMA_WRITE});
  auto const event = nic.event(IBV_EVENT_CQ_ERR);
  ASSERT_TRUE(event);
  EXPECT_EQ(event->element.cq, c.send_cq.get());
}

TEST_F(completions, a_healthy_connection_raises_no_event) {
  deliver(1);
  add_flags(nic.context->async_fd, O_NONBLOCK);
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(nic.context.get(), &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

// Counts a signal while it lives. Without SA_RESTART, the signal interrupts blocking calls.
class signal_counter {
 public:
  explicit signal_counter(int number) : number_(number) {
    count = 0;
    struct sigaction action{};
    action.sa_handler = [](int) { ++count; };
    sigaction(number, &action, &before_);
  }
  signal_counter(signal_counter const &) = delete;
  ~signal_counter() { sigaction(number_, &before_, nullptr); }

  static inline std::atomic<int> count;

 private:
  int number_;
  struct sigaction before_{};
};

struct channels : testing::Test {
  channels() { join(a, b); }

  void arm(bool solicited_only = false) const {
    must(ibv_req_notify_cq(b.recv_cq.get(), solicited_only), "arm");
  }
  void deliver(unsigned flags = 0) const {
    b.receive();
    ASSERT_EQ(a.run({.flags = IBV_SEND_SIGNALED | flags}), IBV_WC_SUCCESS);
  }
  int get() {
    int const result = ibv_get_cq_event(channel.get(), &woken, &tag);
    if (result == 0) ibv_ack_cq_events(woken, 1);
    return result;
  }
  bool fires(std::chrono::milliseconds limit = patience) {
    return readable(channel->fd, limit) && get() == 0;
  }

  device nic;
  owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(nic.context.get()));
  endpoint a{nic};
  endpoint b{nic, {.channel = channel.get()}};
  ibv_cq *woken = nullptr;
  void *tag = nullptr;
};

TEST_F(channels, an_event_names_its_cq_and_follows_the_completion) {
  arm();
  b.receive();
  a.post({});
  ASSERT_EQ(get(), 0);
  EXPECT_EQ(woken, b.recv_cq.get());
  EXPECT_EQ(tag, &b);
  ibv_wc wc{};
  EXPECT_EQ(ibv_poll_cq(woken, 1, &wc), 1);
}

TEST_F(channels, an_unarmed_cq_is_silent) {
  deliver();
  EXPECT_FALSE(fires(moment));
}

TEST_F(channels, arming_fires_once_however_often_it_was_done) {
  arm();
  arm();
  deliver();
  deliver();
  EXPECT_TRUE(fires());
  EXPECT_FALSE(fires(moment));
}

TEST_F(channels, arming_fires_for_a_new_entry_if_not_for_one_that_waits) {
  deliver();
  deliver();
  ASSERT_TRUE(completes(b.recv_cq));
  EXPECT_FALSE(fires(moment));
  arm();
  bool const at_once = differs::fires_for_waiting_entries.on(nic);
  EXPECT_EQ(fires(wait_for(at_once)), at_once);
  deliver();
  EXPECT_EQ(fires(wait_for(!at_once)), !at_once);
}

TEST_F(channels, solicited_arming_waits_for_a_solicited_send) {
  arm(true);
  deliver();
  EXPECT_FALSE(fires(moment));
  deliver(IBV_SEND_SOLICITED);
  EXPECT_TRUE(fires());
}

TEST_F(channels, solicited_arming_fires_for_a_failure) {
  arm(true);
  b.receive();
  b.move(IBV_QPS_ERR);
  bool const expected = differs::failure_is_solicited.on(nic);
  EXPECT_EQ(fires(wait_for(expected)), expected);
  EXPECT_TRUE(completes(b.recv_cq, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(channels, two_cqs_share_one) {
  arm();
  must(ibv_req_notify_cq(b.send_cq.get(), 0), "arm");
  deliver();
  ASSERT_TRUE(fires());
  EXPECT_EQ(woken, b.recv_cq.get());
  b.post({IBV_WR_RDMA_WRITE});
  ASSERT_TRUE(fires());
  EXPECT_EQ(woken, b.send_cq.get());
}

TEST_F(channels, a_sleeper_is_woken_by_a_send_that_had_to_wait) {
  arm();
  a.post({});
  EXPECT_FALSE(fires(moment));
  b.receive();
  EXPECT_TRUE(fires());
}

TEST_F(channels, a_destroyed_cq_takes_its_unread_event_along) {
  arm();
  deliver();
  ASSERT_TRUE(readable(channel->fd));
  b.qp.reset();
  b.recv_cq.reset();
  add_flags(channel->fd, O_NONBLOCK);
  EXPECT_EQ(get(), -1);
}

TEST_F(channels, a_non_blocking_one_says_try_again) {
  add_flags(channel->fd, O_NONBLOCK);
  arm();
  EXPECT_EQ(get(), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(channels, epoll_reports_an_event_until_it_is_read) {
  int const epoll = epoll_create1(EPOLL_CLOEXEC);
  epoll_event event{EPOLLIN};
  ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &event), 0);
  arm();
  deliver();
  EXPECT_EQ(epoll_wait(epoll, &event, 1, static_cast<int>(patience.count())), 1);
  EXPECT_EQ(epoll_wait(epoll, &event, 1, 0), 1);
  EXPECT_EQ(get(), 0);
  EXPECT_EQ(epoll_wait(epoll, &event, 1, 0), 0);
  close(epoll);
}

TEST_F(channels, an_event_raises_sigio) {
  signal_counter const signals(SIGIO);
  ASSERT_EQ(fcntl(channel->fd, F_SETOWN, getpid()), 0);
  add_flags(channel->fd, O_ASYNC);
  arm();
  deliver();
  EXPECT_TRUE(eventually([] { return signal_counter::count > 0; }));
  // Closing the channel may raise the signal again, when its handler is gone.
  EXPECT_EQ(fcntl(channel->fd, F_SETFL, 0), 0);
}

TEST_F(channels, a_signal_interrupts_a_wait) {
  signal_counter const signals(SIGUSR1);
  std::atomic<int> error = -1;
  std::thread waiter([&] { error = get() == 0 ? 0 : errno; });
  // A signal that comes before the wait has begun does nothing, so repeat it.
  EXPECT_TRUE(eventually([&] {
    pthread_kill(waiter.native_handle(), SIGUSR1);
    std::this_thread::sleep_for(1ms);
    return error != -1;
  }));
  waiter.join();
  EXPECT_EQ(error, EINTR);
}

}  // namespace
}  // namespace verbs
