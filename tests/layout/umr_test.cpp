#include <thread>

#include "layout/fixture.h"
#include "support/soft_device.h"

namespace layouts {

TASK_TEST(SoftUmr, WorksOnConnectionsOfBothKinds) {
  for (auto const means : {via::rdma_cm, via::tcp}) {
    connection_options const options{.via = means, .qp = with_umr};
    auto const both = co_await connected(options, options);
    column const source(both, 1);
    column const sink(both.reversed(), 2);
    co_await when_all(both.far->recv(sink.cells), both.near->send(source.cells));
    EXPECT_EQ(sink.packed(), source.packed());
    EXPECT_EQ(source.cells.way_taken(), way::umr);
    EXPECT_EQ(sink.cells.way_taken(), way::umr);
  }
}

TASK_TEST(SoftUmr, ALayoutThatFitsNoKeyFallsBack) {
  by_hand const both(with_umr);
  auto const memory = both.buffer(8 << 16);
  fill(memory->bytes(), 1);
  auto const far_apart = layout::strided(memory->slice(), 1, 1 << 16, 8);
  std::vector const many(2000, memory->slice(0, 1));
  auto const long_list = layout::list(many);
  EXPECT_EQ((co_await sent(both, far_apart)).back(), memory->bytes()[7 << 16]);
  EXPECT_EQ(co_await sent(both, long_list), bytes(many.size(), memory->bytes()[0]));
  EXPECT_EQ(long_list.way_taken(), way::staging);
}

TASK_TEST(SoftUmr, ALayoutFallsBackWhenTheDeviceHasNoKey) {
  by_hand const both(with_umr);
  column const source(both);
  soft_fault const refusal("fail=mlx5dv_create_mkey:1");
  EXPECT_EQ(co_await sent(both, source.cells), source.packed());
  EXPECT_EQ(source.cells.way_taken(), way::staging);
}

TASK_TEST(SoftUmr, AKeyIsReconfiguredForTheNextLayout) {
  by_hand const both(with_umr);
  for (unsigned seed = 0; seed < 3; ++seed) {
    column const source(both, seed);
    std::optional<soft_fault> no_second_key;
    if (seed != 0) no_second_key.emplace("fail=mlx5dv_create_mkey:1");
    EXPECT_EQ(co_await sent(both, source.cells), source.packed());
    EXPECT_EQ(source.cells.way_taken(), way::umr);
  }
}

TASK_TEST(SoftUmr, OperationsKeepTheirOrderAroundAConfiguration) {
  by_hand const both(with_umr);
  column const source(both, 1);
  column const sink(both, 2);
  char first = 0;
  char last = 0;
  co_await when_all(both.far->recv(&first, 1), both.far->recv(sink.cells), both.far->recv(&last, 1),
                    both.near->send("a", 1), both.near->send(source.cells), both.near->send("z", 1));
  EXPECT_EQ(first, 'a');
  EXPECT_EQ(sink.packed(), source.packed());
  EXPECT_EQ(last, 'z');
  EXPECT_EQ(sink.cells.way_taken(), way::umr);
}

TASK_TEST(SoftUmr, PeersThatBothSendFirstDoNotWaitForEachOther) {
  by_hand const both(with_umr);
  column const source(both, 1);
  column const here(both, 2);
  column const there(both, 3);
  co_await when_all(both.near->send(source.cells), both.far->send(source.cells), both.near->recv(here.cells),
                    both.far->recv(there.cells));
  EXPECT_EQ(here.packed(), source.packed());
  EXPECT_EQ(there.packed(), source.packed());
}

TASK_TEST(SoftUmr, AReceiveThatWaitsForItsKeyIsCancelledWithoutHarm) {
  by_hand const both(with_umr);
  column const source(both, 1);
  column const sink(both, 2);
  {
    soft_fault const held("hold-completions");
    auto const why = co_await failure_of(with_timeout(a_moment, both.far->recv(sink.cells)));
    EXPECT_THAT(why, fails_with(std::errc::timed_out, "unharmed"));
  }
  co_await when_all(both.far->recv(sink.cells), both.near->send(source.cells));
  EXPECT_EQ(sink.packed(), source.packed());
}

TASK_TEST(SoftUmr, ClosingEndsOperationsThatWaitForTheirKeys) {
  support::expected_mistake const unused_umr("unused-umr");
  by_hand const both(with_umr);
  column const source(both, 1);
  column const sink(both, 2);
  auto const close_soon = [&]() -> task<void> {
    co_await sleep_for(a_moment);
    co_await both.near->close();
  };
  auto const [stalled, sending, receiving, lending, closed] =
      co_await when_all(failure_of(both.near->send("?", 1)), failure_of(both.near->send(source.cells)),
                        failure_of(both.near->recv(sink.cells.only_by(way::umr))),
                        failure_of(both.near->lend(source.cells, access::remote_read)), close_soon());
  for (auto const &why : {stalled, sending, receiving, lending})
    EXPECT_EQ(why.cause(), errc::closed) << why.what();
}

TASK_TEST(SoftUmr, ARefusedConfigurationFailsItsOperationAndNotTheLayout) {
  by_hand const both(with_umr);
  column const source(both);
  {
    soft_fault const refusal("fail=ibv_post_send:1");
    EXPECT_THAT(co_await failure_of(both.near->send(source.cells)), fails_with(flushed(), "indirect key"));
  }
  ends const others{std::make_shared<qp>(both.domain, both.near_cq, nullptr, with_umr),
                    std::make_shared<qp>(both.domain, both.far_sends)};
  wire(others);
  EXPECT_EQ(co_await sent(others, source.cells), source.packed());
}

TASK_TEST(SoftUmr, WorksFromAnotherThread) {
  by_hand const both(with_umr);
  column const source(both, 1);
  column const sink(both, 2);
  co_await sent(both, layout());
  both.far_sends->attach();
  auto const exchange = [&]() -> task<void> {
    co_await when_all(both.far->recv(sink.cells.only_by(way::umr)), both.near->send(source.cells));
  };
  event done;
  std::jthread const other([&] {
    run(exchange());
    done.set();
  });
  co_await done.wait();
  EXPECT_EQ(sink.packed(), source.packed());
  EXPECT_EQ(source.cells.way_taken(), way::umr);
}

TEST(SoftUmr, AKeyThatAnotherLoopAskedForIsNotUsedBeforeItIsConfigured) {
  by_hand const both(with_umr);
  column const source(both, 1);
  auto const target = both.target(column::length);
  auto const write = [&](layout from) -> task<void> { co_await both.near->write(target->remote(), from); };
  loop home;
  loop other;
  home.run(write(layout()));
  other.spawn(write(source.cells));
  while (source.cells.way_taken() == way::none) other.step();
  home.run(write(source.cells));
  while (other.has_tasks()) {
    home.step();
    other.step();
  }
  EXPECT_TRUE(std::ranges::equal(target->bytes(), source.packed()));
}

TASK_TEST(SoftUmr, ALentLayoutIsOneRegionThatCanBeReconfiguredAndRevoked) {
  support::expected_mistake const wrong_key("wrong-key");
  by_hand const both(with_umr);
  column const first(both, 1);
  auto const second = both.buffer(64);
  std::array const backwards{second->slice(32, 8), second->slice(0, 8)};
  auto lent = co_await both.far->lend(first.cells, access::remote_read | access::remote_write);
  EXPECT_EQ(lent.made_of(), grant::kind::indirect_key);
  bytes copy(column::length);
  co_await both.near->read(lent.remote(), copy.data(), copy.size());
  EXPECT_EQ(copy, first.packed());

  auto const key = lent.remote().rkey();
  co_await both.far->reconfigure(lent, layout::list(backwards));
  EXPECT_EQ(lent.remote().rkey(), key);
  EXPECT_EQ(lent.remote().length(), 16U);
  co_await both.near->write(lent.remote().range().slice(7), "xy", 2);
  EXPECT_EQ(second->as<char>()[39], 'x');
  EXPECT_EQ(second->as<char>()[0], 'y');

  lent.revoke();
  EXPECT_EQ((co_await failure_of(both.far->reconfigure(lent, first.cells))).code(),
            std::errc::invalid_argument);
  EXPECT_EQ((co_await failure_of(both.near->write(lent.remote(), "z", 1))).code(),
            completion_code(IBV_WC_REM_ACCESS_ERR));
  EXPECT_EQ(second->as<char>()[32], 0);
}

TASK_TEST(SoftUmr, ALentLayoutEndsWithItsRegion) {
  support::expected_mistake const unused_umr("unused-umr");
  by_hand const both(with_umr);
  column source(both);
  auto const lent = co_await both.far->lend(source.cells, access::remote_read);
  source.matrix.reset();
  EXPECT_EQ(lent.made_of(), grant::kind::none);
}

// These run with UMR and windows switched off.

TASK_TEST(SoftPlain, AQpThatAsksForUmrGoesWithout) {
  by_hand const both(with_umr);
  column const source(both);
  EXPECT_FALSE(both.near->has_umr());
  EXPECT_EQ(co_await sent(both, source.cells), source.packed());
  auto const lack = fails_with(std::errc::not_supported, "only an mlx5 device");
  EXPECT_THAT(co_await failure_of(both.near->send(source.cells.only_by(way::umr))), lack);
  EXPECT_THAT(co_await failure_of(both.near->lend(source.cells, access::remote_read)), lack);
}

TASK_TEST(SoftPlain, AGrantIsARegistration) {
  by_hand const both;
  auto const memory = both.buffer(8);
  auto const lent = co_await both.far->lend(memory->slice(), access::remote_write);
  EXPECT_EQ(lent.made_of(), grant::kind::registration);
  co_await both.near->write(lent.remote(), "x", 1);
  EXPECT_EQ(memory->as<char>()[0], 'x');
}

TASK_TEST(SoftGrant, IsARegistrationWhenTheDeviceHasNoMoreWindows) {
  by_hand const both;
  auto const memory = both.buffer(8);
  soft_fault const refusal("fail=ibv_alloc_mw:1");
  EXPECT_EQ((co_await both.far->lend(memory->slice(), access::all)).made_of(), grant::kind::registration);
}

TASK_TEST(SoftGrant, ARevocationThatTheDeviceRefusesThrowsAndCanBeRepeated) {
  by_hand const both;
  std::uint64_t word = 0;
  auto lent = co_await both.far->lend(&word, sizeof word, access::all);
  soft_fault const once("fail=ibv_dereg_mr:1");
  soft_fault const twice("fail=ibv_dereg_mr:2");
  EXPECT_THAT([&] { lent.revoke(); }, refuses_with(errc::device_failed, "refused to revoke"));
  EXPECT_EQ(lent.made_of(), grant::kind::registration);
  lent.revoke();
  EXPECT_EQ(lent.made_of(), grant::kind::none);
}

}  // namespace layouts
