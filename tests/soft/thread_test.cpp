// Every verb is thread-safe, even on objects that the threads share.

#include <atomic>
#include <future>

#include "verbs/window.h"

namespace verbs {
namespace {

// Several threads use one connection and poll its CQs, while others make and change objects around it.
struct many_threads : testing::TestWithParam<bool> {
  static constexpr std::uint32_t workers = 3;
  static constexpr std::uint32_t rounds = 1000;
  static constexpr std::uint32_t total = workers * rounds;
  static constexpr int cq_size = total;
  static constexpr std::uint32_t least_rounds_of_change = 20;

  many_threads() {
    join(a, b);
    b.memory.word() = 0;
  }

  static bool shares_receives() { return GetParam(); }

  void poll() {
    for (auto *cq : {a.send_cq.get(), b.recv_cq.get()}) {
      std::array<ibv_wc, 4> polled{};
      int const count = ibv_poll_cq(cq, polled.size(), polled.data());
      if (count < 0) throw std::runtime_error("a poll failed");
      for (auto const &wc : std::span(polled).first(static_cast<std::size_t>(count))) {
        if (wc.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(wc.status));
        ++endings.at(wc.wr_id);
        ++ended;
      }
    }
  }

  // A full queue needs a poll.
  void insist(auto attempt) {
    int error = 0;
    eventually([&] { return poll(), (error = attempt()) != ENOMEM; });
    must(error, "a post");
  }

  int try_receive(ibv_sge into, std::uint64_t id) const {
    if (!shares_receives()) return b.try_receive({into}, id);
    ibv_recv_wr wr{id, nullptr, &into, 1};
    ibv_recv_wr *bad = nullptr;
    return ibv_post_srq_recv(srq.get(), &wr, &bad);
  }

  int try_add(std::uint64_t id) const {
    auto *builder = ibv_qp_to_qp_ex(a.qp.get());
    auto const result = a.memory.local(0, 8);
    ibv_wr_start(builder);
    builder->wr_id = id;
    builder->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_atomic_fetch_add(builder, b.memory.mr->rkey, b.memory.remote().addr, 1);
    ibv_wr_set_sge(builder, result.lkey, result.addr, result.length);
    return ibv_wr_complete(builder);
  }

  void work(std::uint32_t worker) {
    for (auto id = worker * rounds; id < (worker + 1) * rounds; ++id) {
      // Short messages travel in their completions, and long ones do not.
      request const message{IBV_WR_SEND, {a.memory.local(64, id % 2 == 0 ? 8 : 64)}, {}, total + id};
      insist([&] { return try_receive(inbox.local(std::size_t{id} * 64, 64), id); });
      insist([&] { return a.try_post(message); });
      insist([&] { return try_add(2 * total + id); });
    }
  }

  void change_keys(endpoint const &binder) const {
    region const lent(nic.pd.get(), inbox.memory.first(4096));
    must(ibv_rereg_mr(lent.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, bindable), "rereg");
    auto const window = own(ibv_alloc_mw(nic.pd.get(), IBV_MW_TYPE_2));
    EXPECT_EQ(bind_window(binder, window, lent, 0, 64).status, IBV_WC_SUCCESS);
    EXPECT_EQ(binder.run(invalidation(window->rkey)), IBV_WC_SUCCESS);
  }

  void change_queues(std::uint32_t round) const {
    ibv_qp_init_attr init{nullptr, a.send_cq.get(), b.recv_cq.get(), srq.get(), {1, 1, 1, 1}, IBV_QPT_UD};
    auto const neighbour = own(ibv_create_qp(nic.pd.get(), &init));
    for (auto *cq : {a.send_cq.get(), b.recv_cq.get()}) {
      must(ibv_resize_cq(cq, cq_size << round % 2), "ibv_resize_cq");
      must(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    }
    ibv_srq_attr size{.max_wr = total << round % 2};
    must(ibv_modify_srq(srq.get(), &size, IBV_SRQ_MAX_WR), "ibv_modify_srq");
    EXPECT_EQ(a.state(), IBV_QPS_RTS);
  }

  ibv_qp *create_with_builder(ibv_qp_init_attr_ex &init) const {
    init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    init.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    return ibv_create_qp_ex(nic.context.get(), &init);
  }

  device nic;
  buffer inbox{nic.pd.get(), full_access, std::size_t{total} * 64};
  owned<ibv_srq> srq = nic.make_srq(total);
  endpoint a{nic, {.create = [this](ibv_qp_init_attr_ex &init) { return create_with_builder(init); }}};
  endpoint b{nic, {.cq_size = cq_size, .srq = shares_receives() ? srq.get() : nullptr}};
  std::vector<std::atomic<int>> endings = std::vector<std::atomic<int>>(std::size_t{3} * total);
  std::atomic<std::size_t> ended = 0;
};
INSTANTIATE_TEST_SUITE_P(with, many_threads, testing::Bool(), [](testing::TestParamInfo<bool> const &shared) {
  return shared.param ? "an_srq" : "own_receives";
});

TEST_P(many_threads, end_each_request_exactly_once) {
  std::array binders{endpoint(nic), endpoint(nic)};
  join(binders[0], binders[1]);
  std::atomic<std::uint32_t> working = workers;
  std::vector<std::future<void>> threads;
  threads.reserve(workers + binders.size());
  for (std::uint32_t worker = 0; worker < workers; ++worker) {
    threads.push_back(std::async(std::launch::async, [&, worker] {
      EXPECT_NO_THROW(work(worker));
      --working;
    }));
  }
  for (auto const &binder : binders) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (std::uint32_t round = 0; working != 0 || round < least_rounds_of_change; ++round) {
        change_keys(binder);
        change_queues(round);
      }
    }));
  }
  for (auto &thread : threads) thread.get();

  EXPECT_TRUE(eventually([&] { return poll(), ended == endings.size(); }));
  EXPECT_TRUE(std::ranges::all_of(endings, [](auto const &count) { return count == 1; }));
  EXPECT_EQ(b.memory.word(), total);
  for (std::size_t id = 0; id < total; ++id) ASSERT_EQ(inbox.at(id * 64, 8), a.memory.at(64, 8)) << id;
}

}  // namespace
}  // namespace verbs
