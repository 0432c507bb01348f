#include "hostile/isolated.h"
#include "support/stuck_writer.h"

namespace hostile {
namespace {

// A probe would wake a loop that had missed its message, and so hide the loss.
connection_options const unprobed{.qp = {.keep_alive = 0ms}};

task<std::shared_ptr<qp>> join_parent(line &parent) {
  auto const address = "127.0.0.1:" + std::to_string(parent.get<std::uint16_t>());
  co_return co_await verbena::connect(address, unprobed);
}

task<std::shared_ptr<qp>> admit(listener &door, child &peer) {
  peer.put(door.port());
  co_return co_await door.accept();
}

// Echoes until the parent closes.
task<void> echo(line &parent) {
  auto const connection = co_await join_parent(parent);
  while (true) {
    auto next = co_await as_result(connection->receive());
    if (!next) co_return;
    static_cast<void>(co_await as_result(connection->send(next->slice())));
  }
}

task<void> ping(std::shared_ptr<qp> connection, std::uint32_t count) {
  for (std::uint32_t number = 0; number < count; ++number) {
    co_await connection->send(&number, sizeof number);
    auto const reply = co_await connection->receive();
    if (reply.slice().as<std::uint32_t>().front() != number) throw std::logic_error("a wrong echo");
  }
}

task<void> write_and_stick(line &parent) {
  auto const connection = co_await join_parent(parent);
  auto const source = connection->pd_ptr()->allocate(mib);
  auto const lent = co_await connection->receive();
  fill(source->bytes(), 1);
  stick_half_way(source->bytes(), parent);
  static_cast<void>(co_await as_result(
      connection->write(remote_grant::deserialize(lent.slice().as<std::uint8_t>()).range(), source)));
}

task<void> close_on_stuck_writer(child &writer, child &survivor, bool is_receiving) {
  auto door = co_await verbena::listen("127.0.0.1:0");
  auto const stuck = co_await admit(door, writer);
  auto const lasting = co_await admit(door, survivor);
  auto const target = stuck->pd_ptr()->allocate(mib);
  auto const lent = co_await stuck->lend(target->slice(), access::remote_write);
  auto const key = lent.remote().serialize();
  co_await stuck->send(key.data(), key.size());
  co_await readable(writer.fd());

  bool is_closed = false;
  std::optional<error> outcome;
  auto const close = [&]() -> task<void> {
    co_await stuck->close();
    is_closed = true;
  };
  scope tasks;
  if (is_receiving) tasks.spawn(keep_error(stuck->recv(target), outcome));
  co_await ping(lasting, 1);
  tasks.spawn(close());
  // Past the second after which the library gives up on a flush.
  co_await sleep_for(is_receiving ? 1200ms : 0ms);
  co_await ping(lasting, 10);
  EXPECT_FALSE(is_closed || outcome);
  writer.signal();
  co_await tasks.join();
  EXPECT_TRUE(holds(target->bytes(), 1));
}

TEST(AWriterStoppedInMidCopy, DelaysTheCloseOfItsConnectionAndNothingElseOnTheLoop) {
  isolated([] {
    for (bool const is_receiving : {false, true}) {
      child writer([](line &parent) { run(write_and_stick(parent)); });
      child survivor([](line &parent) { run(echo(parent)); });
      run(close_on_stuck_writer(writer, survivor, is_receiving));
    }
  });
}

task<void> outlive(child &victim, child &survivor) {
  auto door = co_await verbena::listen("127.0.0.1:0");
  auto const doomed = co_await admit(door, victim);
  auto const lasting = co_await admit(door, survivor);
  co_await ping(doomed, 1);
  std::optional<error> outcome;
  scope tasks;
  tasks.spawn(keep_error(doomed->receive(), outcome));
  co_await ping(lasting, 1);

  victim.kill();
  co_await tasks.join();
  EXPECT_EQ(outcome->code(), flushed());
  EXPECT_EQ(outcome->cause(), doomed->failure()->code());
  co_await ping(lasting, 100);
}

TEST(KilledPeer, FailsThatConnectionAlone) {
  isolated([] {
    child victim([](line &parent) { run(echo(parent)); });
    child survivor([](line &parent) { run(echo(parent)); });
    run(outlive(victim, survivor));
    EXPECT_TRUE(survivor.passed());
  });
}

task<void> ping_child(child &peer, std::uint32_t count) {
  auto door = co_await verbena::listen("127.0.0.1:0", unprobed);
  auto const connection = co_await admit(door, peer);
  co_await ping(connection, count);
}

TEST(Long, AMillionPingPongsThatSleepLoseNoWakeUp) {
  isolated([] {
    child peer([](line &parent) { verbena::run(echo(parent), {.waiting = waiting::sleep}); });
    verbena::run(ping_child(peer, 1'000'000), {.waiting = waiting::sleep});
    EXPECT_TRUE(peer.passed());
  });
}

// One of everything that a child could tear down.
struct household {
  rig bench;
  std::shared_ptr<srq> shared = std::make_shared<srq>(bench.domain, srq_options{.depth = 4, .ahead = 4});
  cq_poller poller{std::make_shared<cq>(bench.nic)};
  ends both;
  std::shared_ptr<local_mr> kept;
};

task<void> survive_child(std::function<void(std::unique_ptr<household> &)> ending, bool is_clean) {
  auto home = std::make_unique<household>();
  home->both = co_await connected();
  home->kept = home->both.target(8192);
  fill(home->kept->bytes(), 1);
  co_await exchange_messages(home->both);

  child forked([&](line & /*parent*/) { ending(home); });
  EXPECT_EQ(forked.passed(), is_clean);
  co_await sleep_for(a_moment);

  co_await exchange_messages(home->both);
  auto const copy = home->both.buffer(8192);
  co_await home->both.near->read(home->kept->remote(), copy);
  EXPECT_TRUE(holds(copy->bytes(), 1));
}

HOSTILE_TEST(ForkedChild, ThatDestroysWhatItInheritedLeavesTheParentAlone) {
  return survive_child([](auto &home) { home.reset(); }, true);
}

HOSTILE_TEST(ForkedChild, ThatDestroysAPoolResumesNoneOfItsWaiters) {
  rig const bench;
  auto pool = std::make_unique<buffer_pool>(bench.domain, pool_options{.cap = 64});
  auto const all = pool->try_take(64);
  bool has_ended = false;
  // No loop stands between the pool and a waiter that is no task.
  auto const wait = [&]() -> detail::detached {
    static_cast<void>(co_await as_result(pool->take(64)));
    has_ended = true;
  };
  wait();
  child forked([&](line & /*parent*/) {
    pool.reset();
    EXPECT_FALSE(has_ended);
  });
  EXPECT_TRUE(forked.passed());
  pool.reset();
  EXPECT_TRUE(has_ended);
  co_return;
}

HOSTILE_TEST(ForkedChild, ThatCrashesLeavesTheParentAlone) {
  return survive_child([](auto & /*home*/) { raise(SIGKILL); }, false);
}

}  // namespace
}  // namespace hostile
