#include <rdma/rdma_cma.h>

#include "check/scenario.h"

namespace verbs {
namespace {

// A QP that is connected to itself, and whose CQs have a channel.
struct notifying {
  notifying() { end.connect(end.self); }

  void arm() const { must(ibv_req_notify_cq(end.send_cq.get(), 0), "ibv_req_notify_cq"); }
  void complete_one() const { end.post({IBV_WR_RDMA_WRITE}); }
  ibv_cq *sleep() const {
    ibv_cq *fired = nullptr;
    void *tag = nullptr;
    return ibv_get_cq_event(channel.get(), &fired, &tag) == 0 ? fired : nullptr;
  }

  device nic;
  owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(nic.context.get()));
  endpoint end{nic, {.channel = channel.get()}};
};

TEST(Events, ADestructionThatHangsOnOneIsReported) {
  is_reported("unacknowledged-events", [] {
    notifying one;
    one.arm();
    one.complete_one();
    auto *fired = one.sleep();
    std::jthread const rescuer([&] {
      error_is_counted();
      ibv_ack_cq_events(fired, 1);
    });
    one.end.qp.reset();
    one.end.send_cq.reset();
    must_say("ibv_destroy_cq hangs");
    must_say("1 unacknowledged completion event");
  });
}

TEST(Events, ACqMayBeArmedWhileItsDestructionWaitsForTheEvent) {
  is_clean([] {
    notifying one;
    one.arm();
    one.complete_one();
    std::jthread const reader([fired = one.sleep()] {
      std::this_thread::sleep_for(100ms);
      ibv_req_notify_cq(fired, 0);
      ibv_ack_cq_events(fired, 1);
    });
    one.end.qp.reset();
    one.end.send_cq.reset();
    // The CQ's memory is used again after this many handles, and then the patrol must have forgotten it.
    for (int count = 0; count < 5000; ++count) own(ibv_alloc_pd(one.nic.context.get()));
    std::this_thread::sleep_for(300ms);
  });
}

TEST(Events, ADestructionThatHangsOnAnAcknowledgementTooManyIsReported) {
  is_reported("unacknowledged-events", [] {
    notifying one;
    ibv_ack_cq_events(one.end.send_cq.get(), 1);
    one.end.qp.reset();
    must_say("more events were acknowledged than read");
    std::jthread const rescuer([fired = one.end.send_cq.get()] {
      error_is_counted();
      ibv_ack_cq_events(fired, UINT_MAX);  // The count wraps around to none.
    });
    one.end.send_cq.reset();
  });
}

TEST(Events, AThreadThatHoldsOneMayPostToItsQueueDuringTheDestruction) {
  is_reported("unacknowledged-events", [] {
    device const nic;
    auto const srq = nic.make_srq(1);
    endpoint end(nic, {.srq = srq.get()});
    end.move(IBV_QPS_INIT);
    end.move(IBV_QPS_ERR);
    ibv_async_event event{};
    must(ibv_get_async_event(nic.context.get(), &event), "ibv_get_async_event");
    std::jthread const destroyer(ibv_destroy_qp, end.qp.get());
    error_is_counted();
    end.try_post({});
    EXPECT_EQ(end.try_receive(), EINVAL);
    EXPECT_EQ(end.qp.release(), event.element.qp);
    ibv_ack_async_event(&event);
  });
}

TEST(Events, AnIdThatHangsOnOneIsReported) {
  is_reported("unacknowledged-events", [] {
    auto *channel = rdma_create_event_channel();
    rdma_cm_id *id = nullptr;
    rdma_cm_event *event = nullptr;
    sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    must(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
    must(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr *>(&loopback), 1000), "rdma_resolve_addr");
    must(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
    std::jthread const rescuer([&] {
      error_is_counted();
      rdma_ack_cm_event(event);
    });
    rdma_destroy_id(id);
    rdma_destroy_event_channel(channel);
    must_say("the rdma_cm_id has 1 unacknowledged");
  });
}

TEST(Events, ASleepWithoutArmingAgainIsReported) {
  is_reported("unarmed-sleep", [] {
    notifying const one;
    one.arm();
    one.complete_one();
    ibv_ack_cq_events(one.sleep(), 1);
    one.complete_one();
    struct sigaction const interrupt{{[](int) {}}};
    sigaction(SIGALRM, &interrupt, nullptr);
    // A thread would not do: with a second one, the sleep might be right.
    support::child const rescuer([sleeper = getpid()](support::line &) {
      error_is_counted();
      while (kill(sleeper, SIGALRM) == 0) std::this_thread::sleep_for(moment);
    });
    EXPECT_EQ(one.sleep(), nullptr);
    must_say("fd {} has 2 CQ(s), none armed", one.channel->fd);
  });
}

TEST(Events, AThreadThatSleepsThroughCompletionsIsReported) {
  is_reported("unarmed-sleep", [] {
    notifying const one;
    std::jthread const sleeper([&] { ibv_ack_cq_events(one.sleep(), 1); });
    one.complete_one();
    error_is_counted();
    one.arm();
    one.complete_one();
    must_say("completions are waiting");
  });
}

TEST(Events, ASleepOnCompletionsThatCameBeforeTheArmingIsReported) {
  is_reported("missed-completions", [] {
    support::soft_control("nic", "minimal");
    support::soft_control("limit", "inline_size=64");
    notifying const one;
    one.complete_one();
    one.arm();
    std::jthread const sleeper([&] { ibv_ack_cq_events(one.sleep(), 1); });
    error_is_counted();
    one.complete_one();
  });
}

TEST(Events, AThreadMaySleepWhileAnotherPolls) {
  is_clean([] {
    notifying const one;
    std::jthread const sleeper([&] { ibv_ack_cq_events(one.sleep(), 1); });
    one.complete_one();
    // The CQ is never empty, for longer than the layer's patience.
    for (auto busy = 0ms; busy < 1500ms; busy += moment) {
      one.complete_one();
      next(one.end.send_cq);
      std::this_thread::sleep_for(moment);
    }
    one.arm();
    one.complete_one();
  });
}

TEST(Events, ASleeperMayBeArmedByAnotherThreadOrHaveItsEventAlready) {
  is_clean([] {
    notifying const one;
    one.arm();
    one.complete_one();
    ibv_ack_cq_events(one.sleep(), 1);
    next(one.end.send_cq);
    std::jthread const sleeper([&] { ibv_ack_cq_events(one.sleep(), 1); });
    std::this_thread::sleep_for(moment);
    one.arm();
    one.complete_one();
  });
}

}  // namespace
}  // namespace verbs
