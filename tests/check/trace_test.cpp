#include <rdma/rdma_cma.h>

#include "check/scenario.h"

namespace verbs {
namespace {

TEST(Trace, ShowsVerbsRequestsAndCompletions) {
  run_program({"--trace", "--check"}, [] {
    circuit both;
    both.b.receive({both.b.memory.local(0, 64)}, 41);
    both.a.run({IBV_WR_SEND, {both.a.memory.local(0, 12)}, {}, 42});
    next(both.b.recv_cq);
    EXPECT_EQ(ibv_dealloc_pd(both.nic.pd.get()), EBUSY);
    must_say("{{lkey={0:#x} rkey={0:#x}}}", both.a.memory.mr->lkey);
    must_say("attributes qp_state=RTS");
    must_say("request qp_num={} RECV wr_id=41", both.b.self.qpn);
    must_say("request qp_num={} SEND wr_id=42 flags=SIGNALED", both.a.self.qpn);
    must_say("completion qp_num={} wr_id=41 IBV_WC_SUCCESS RECV byte_len=12", both.b.self.qpn);
    must_say("ibv_dealloc_pd(pd={}) = {} (EBUSY)", fmt::ptr(both.nic.pd.get()), EBUSY);
  });
}

TEST(Trace, ShowsTheExtendedPoll) {
  run_program({"--trace", "--check"}, [] {
    device nic;
    ibv_cq_init_attr_ex asked{.cqe = 4};
    auto *extended = ibv_create_cq_ex(nic.context.get(), &asked);
    auto const cq = own(ibv_cq_ex_to_cq(extended));
    endpoint end(nic, {.shared_cq = cq.get()});
    end.connect(end.self);
    end.receive({}, 43);
    end.run({IBV_WR_SEND});
    ibv_poll_cq_attr plain{};
    ASSERT_EQ(ibv_start_poll(extended, &plain), 0);
    ibv_wc_read_qp_num(extended);
    ibv_end_poll(extended);
    for (auto const *words :
         {"ibv_start_poll(", "wr_id=43 IBV_WC_SUCCESS", "ibv_wc_read_qp_num(", "ibv_end_poll("})
      must_say("{}", words);
  });
}

TEST(Trace, ShowsLibrdmacmAndKeepsAUsersTextHarmless) {
  auto const result = run_program({"--trace"}, [] {
    rdma_addrinfo const hints{.ai_flags = RAI_NUMERICHOST};
    rdma_addrinfo *found = nullptr;
    EXPECT_NE(rdma_getaddrinfo("\x1b[2J\n", "1", &hints, &found), 0);
    must_say(R"(rdma_getaddrinfo(node="\x1b[2J\n", service="1")");
  });
  EXPECT_EQ(occurrences(result.output, "\x1b[2J"), 0);
}

TEST(Trace, KeepsLinesWholeAmongThreadsAndProcesses) {
  constexpr int rounds = 100;
  auto const result = run_program({"--trace", "--check"}, [] {
    auto const write_some = [] {
      circuit both;
      for (int round = 0; round < rounds; ++round) both.a.run(both.write());
    };
    support::child other([&](support::line &) { write_some(); });
    circuit both;
    std::jthread const poster([&] {
      for (int round = 0; round < rounds; ++round) both.b.run({IBV_WR_RDMA_WRITE});
    });
    write_some();
    EXPECT_TRUE(other.passed());
  });
  EXPECT_EQ(occurrences(result.output, " completion qp_num="), 3 * rounds);
  EXPECT_EQ(occurrences(result.output, "verbena["), occurrences(result.output, "\nverbena["));
}

}  // namespace
}  // namespace verbs
