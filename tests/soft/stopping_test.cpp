#include <random>

#include "soft/lender.h"
#include "verbs/window.h"

namespace verbs {
namespace {

constexpr std::uint32_t depth = 16;
constexpr std::uint32_t message_size = 128;
constexpr std::size_t counter_at = 4096;
constexpr std::size_t scratch_at = 4160;

// Without sleeping, so that a stop is likely to find the caller inside a verb.
void finish(endpoint const &end) {
  ibv_wc wc{};
  while (ibv_poll_cq(end.send_cq.get(), 1, &wc) == 0) std::this_thread::yield();
  if (wc.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(wc.status));
}

// A numbered send, a read, a write, an atomic, and a window that is bound and invalidated.
struct initiator {
  explicit initiator(device const &nic)
      : end(nic), lent(nic.pd.get(), bindable), window(own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2))) {}

  void round(ibv_sge counter, ibv_sge scratch) {
    end.memory.word() = sent++;
    auto const key = ibv_inc_rkey(window->rkey);
    post_chain(end, {{.local = {end.memory.local(0, sent % 2 == 0 ? message_size : 8)}, .flags = 0},
                     {IBV_WR_RDMA_READ, {end.memory.local(1024, 512)}, scratch, 0, 0},
                     {IBV_WR_RDMA_WRITE, {end.memory.local(2048, 512)}, scratch, 0, 0},
                     {IBV_WR_ATOMIC_FETCH_AND_ADD, {end.memory.local(4096, 8)}, counter, 0, 0},
                     {.opcode = IBV_WR_BIND_MW,
                      .flags = 0,
                      .bind = {window.get(), key, {lent.mr.get(), lent.local(0, 0).addr, 64, remote_access}}},
                     invalidation(key)});
    window->rkey = key;
  }

  endpoint end;
  buffer lent;
  owned<ibv_mw> window;
  std::uint64_t sent = 0;
};

// A target whose two initiators share its CQ, its counter and perhaps its SRQ. One of them is stopped.
struct stopped_at_random : testing::TestWithParam<std::tuple<std::string, bool>> {
  void post(std::uint64_t id) const {
    auto const into = memory.local(id * message_size, message_size);
    srq ? post_shared(srq, into, id) : (id < depth ? for_victim : for_healthy).receive({into}, id);
  }

  void serve() {
    for (ibv_wc wc{}; ibv_poll_cq(cq.get(), 1, &wc) == 1; post(wc.wr_id)) {
      ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
      ASSERT_EQ(word_at(wc.wr_id * message_size),
                (wc.qp_num == for_victim.self.qpn ? from_victim : from_healthy)++);
      if (++served % depth == 0) return post(wc.wr_id);
    }
  }

  std::uint64_t word_at(std::size_t offset) const {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t *>(&place.view[offset]));
  }

  // Everything that has nothing to do with the victim's connection, with a sleep on the shared CQ.
  void go_on_without_it() {
    must(ibv_req_notify_cq(cq.get(), 0), "ibv_req_notify_cq");
    healthy.round(memory.remote(counter_at), memory.remote(scratch_at));
    ASSERT_TRUE(readable(channel->fd));
    for (ibv_cq *fired = nullptr; readable(channel->fd, 0ms); ibv_ack_cq_events(fired, 1)) {
      void *ignored = nullptr;
      must(ibv_get_cq_event(channel.get(), &fired, &ignored), "ibv_get_cq_event");
    }
    ASSERT_TRUE(eventually([&] { return serve(), from_healthy == healthy.sent; }));
    ASSERT_TRUE(completes(healthy.end.send_cq));

    endpoint passing(nic, {.srq = srq.get(), .shared_cq = cq.get()});
    passing.connect(passing.self);
    passing.move(IBV_QPS_ERR);
    must(ibv_resize_cq(cq.get(), static_cast<int>(healthy.sent % 2 + 2UL * depth)), "ibv_resize_cq");
  }

  support::child victim{[](support::line &parent) {
    device const far;
    initiator busy(far);
    meet(busy.end, parent);
    auto const [counter, scratch] = parent.get<std::array<ibv_sge, 2>>();
    while (busy.sent % 64 != 0 || !readable(parent.fd(), 0ms)) {
      busy.round(counter, scratch);
      finish(busy.end);
    }
    parent.put(busy.sent);
  }};
  device nic;
  area place{std::get<0>(GetParam())};
  region memory{nic.pd.get(), place.view};
  owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(nic.context.get()));
  owned<ibv_cq> cq = nic.make_cq(2 * depth, channel.get());
  owned<ibv_srq> srq = std::get<1>(GetParam()) ? nic.make_srq(2 * depth) : nullptr;
  endpoint for_victim{nic, {.srq = srq.get(), .shared_cq = cq.get()}};
  endpoint for_healthy{nic, {.srq = srq.get(), .shared_cq = cq.get()}};
  initiator healthy{nic};
  std::uint64_t from_victim = 0;
  std::uint64_t from_healthy = 0;
  std::uint64_t served = 0;
};
INSTANTIATE_TEST_SUITE_P(an_initiator, stopped_at_random,
                         testing::Combine(mapped_and_private(), testing::Bool()));

TEST_P(stopped_at_random, holds_up_nobody_and_loses_nothing) {
  meet(for_victim, victim);
  join(for_healthy, healthy.end);
  for (std::uint64_t id = 0; id < std::uint64_t{2} * depth; ++id) post(id);
  victim.put(std::array{memory.remote(counter_at), memory.remote(scratch_at)});

  std::mt19937 random(1);
  for (int stops = 0; stops < 1000 && !HasFailure(); ++stops) {
    auto const until = std::chrono::steady_clock::now() + std::chrono::microseconds(random() % 200);
    while (std::chrono::steady_clock::now() < until) serve();
    victim.stop();
    go_on_without_it();
    victim.resume();
  }

  victim.signal();
  ASSERT_TRUE(eventually([&] { return serve(), readable(victim.fd(), 0ms); }));
  auto const sent = victim.get<std::uint64_t>();
  EXPECT_TRUE(eventually([&] { return serve(), from_victim == sent; }));
  EXPECT_EQ(word_at(counter_at), sent + healthy.sent);
  EXPECT_TRUE(victim.passed());
}

TEST(a_stopped_reader, is_not_waited_for_and_gets_no_bytes_of_a_withdrawn_key) {
  support::child reader([](support::line &parent) {
    device const far;
    endpoint a(far);
    meet(a, parent);
    while (true) {
      auto const source = parent.get<ibv_sge>();
      for (bool is_first = true;
           a.run({IBV_WR_RDMA_READ, {a.memory.local(0, area_size)}, source}) == IBV_WC_SUCCESS;) {
        if (a.memory.at(0, area_size) != bytes(area_size, 1)) _exit(1);
        if (std::exchange(is_first, false)) parent.signal();
      }
      a.move(IBV_QPS_RESET);
      meet(a, parent);
    }
  });
  device const nic;
  area const place("memfd");
  endpoint b(nic);
  meet(b, reader);
  for (int round = 0; round < 200; ++round) {
    std::ranges::fill(place.view, 1);
    region source(nic.pd.get(), place.view);
    reader.put(source.remote());
    reader.wait();
    reader.stop();
    source.mr.reset();
    std::ranges::fill(place.view, 2);
    reader.resume();
    ASSERT_TRUE(b.reaches(IBV_QPS_ERR));
    b.move(IBV_QPS_RESET);
    ASSERT_NO_THROW(meet(b, reader)) << "it read what came after the key's end";
  }
}

}  // namespace
}  // namespace verbs
