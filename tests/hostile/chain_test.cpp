#include <deque>

#include "hostile/isolated.h"

// Operations that start in one turn are one chain of work requests, which one completion retires.
namespace hostile {
namespace {

// Gives the Nth operation the Nth byte of a region, and a scope of its own.
class one_chain {
 public:
  explicit one_chain(qp_options const &options = {}) : both(rig().pair(options)) {
    both.near->send_cq_ptr()->attach();
  }

  auto write(std::size_t index) const {
    return both.near->write(bytes_->remote().slice(index), ones_->slice(0, 1));
  }
  auto recv(std::size_t index) const { return both.far->recv(bytes_->slice(index, 1)); }

  template <awaitable Work>
  void start(Work work) {
    auto &added = members_.emplace_back();
    added.tasks->spawn(note(std::move(work), added.outcome));
  }
  void start_writes(std::size_t count) {
    for (; count != 0; --count) start(write(members_.size()));
  }
  void start_receives(std::size_t count) {
    for (; count != 0; --count) start(recv(members_.size()));
  }

  void cancel(std::size_t index) { members_[index].tasks->cancel(); }
  void destroy(std::size_t index) { members_[index].tasks.reset(); }

  task<void> send_each(std::string letters) const {
    for (char const letter : letters) co_await both.near->send(&letter, 1);
  }

  // A character for each operation: `+` succeeded, `-` failed without effect, `?` failed and may have had
  // one, and `.` never resumed.
  task<std::string> outcomes() {
    std::string all;
    for (auto &each : members_) {
      if (each.tasks) co_await each.tasks->join();
      all += each.outcome;
    }
    co_return all;
  }

  // With `.` for a byte that nothing has written.
  std::string contents() const {
    std::string text(bytes_->as<char>().data(), members_.size());
    std::ranges::replace(text, '\0', '.');
    return text;
  }

  ends both;

 private:
  struct member {
    char outcome = '.';
    std::optional<scope> tasks{std::in_place};
  };

  template <awaitable Work>
  static task<void> note(Work work, char &outcome) {
    auto const ended = co_await as_result(std::move(work));
    outcome = ended ? '+' : ended.error().may_have_taken_effect() ? '?' : '-';
  }

  std::shared_ptr<local_mr> make_ones() const {
    auto made = both.buffer(1);
    made->as<char>()[0] = '1';
    return made;
  }

  std::shared_ptr<local_mr> bytes_ = both.target(1024);
  std::shared_ptr<local_mr> ones_ = make_ones();
  std::deque<member> members_;
};

// As the first of a chain, it acts when the others have completed and not yet resumed.
template <awaitable Work>
task<void> then(Work work, std::function<void()> act) {
  static_cast<void>(co_await std::move(work));
  act();
}

// What has been spawned starts before the first yield returns, and is posted when that turn ends.
task<void> until_posted() {
  co_await yield();
  co_await yield();
}

// Every slot has come back, and no more: the device would refuse one too many.
task<void> expect_whole_depth(ends both) {
  auto const target = both.target(1);
  std::vector<qp::transfer> writes;
  for (auto count = 2 * both.near->capacities().max_send_wr + 1; count != 0; --count)
    writes.push_back(both.near->write(target->remote(), "x", 1));
  co_await when_all(writes);
  co_await exchange_messages(both);
}

constexpr qp_options four_deep{.send_depth = 4, .recv_depth = 4};

HOSTILE_TEST(CompletedChain, OfSendsIsNotHarmedByCancellingOrDestroyingSome) {
  one_chain chain(four_deep);
  chain.start(then(chain.write(0), [&] {
    chain.cancel(1);
    chain.destroy(3);
  }));
  chain.start_writes(3);
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "+++.");
  EXPECT_EQ(chain.contents(), "1111");
  co_await expect_whole_depth(chain.both);
}

HOSTILE_TEST(CompletedChain, OfReceivesKeepsItsMessagesThoughSomeAreCancelledOrDestroyed) {
  one_chain chain(four_deep);
  chain.start(then(chain.recv(0), [&] {
    chain.cancel(1);
    chain.destroy(2);
  }));
  chain.start_receives(3);
  auto &sender = *chain.both.near;
  co_await when_all(sender.send("a", 1), sender.send("b", 1), sender.send("c", 1), sender.send("d", 1));
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++.+");
  EXPECT_EQ(chain.contents(), "abcd");
  co_await exchange_messages(chain.both);
}

HOSTILE_TEST(CompletedChain, OutlivesItsQp) {
  one_chain chain;
  chain.start(then(chain.write(0), [&] {
    chain.both = {};
    chain.cancel(1);
    chain.destroy(2);
  }));
  chain.start_writes(3);
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++.+");
}

HOSTILE_TEST(CompletedChain, OutlivesAQpThatWaitedOnlyForIt) {
  one_chain chain;
  {
    soft_fault const held("hold-completions");
    chain.start(then(chain.write(0), [&] {
      chain.cancel(1);
      chain.destroy(2);
    }));
    chain.start_writes(3);
    co_await until_posted();
    chain.both = {};
    co_await sleep_for(1ms);
  }
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++.+");
}

// The first deadline finds the completion, and the others find that their sends have left the queue.
HOSTILE_TEST(CompletedChain, SparesItsQpWhenItsDeadlinesPass) {
  one_chain chain(four_deep);
  auto const due = verbena::clock::now() + 2ms;
  soft_control("fault", "hold-completions");
  scope tasks;
  tasks.spawn(then(sleep_until(due - 1ns), [] { soft_control("clear", "hold-completions"); }));
  for (std::size_t index = 0; index < 4; ++index) chain.start(with_deadline(due, chain.write(index)));
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++++");
  co_await expect_whole_depth(chain.both);
}

HOSTILE_TEST(PostedChain, KeepsACancelledSendUntilTheDeviceHasLetGo) {
  one_chain chain;
  bool has_resumed = false;
  {
    soft_fault const held("hold-completions");
    chain.start_writes(1);
    chain.start(then(as_result(chain.write(1)), [&] { has_resumed = true; }));
    chain.start_writes(1);
    co_await until_posted();
    chain.cancel(1);
    co_await sleep_for(1ms);
    EXPECT_FALSE(has_resumed);
  }
  co_await chain.outcomes();
  EXPECT_TRUE(has_resumed);
  EXPECT_EQ(chain.contents().substr(0, 3), "111");
}

HOSTILE_TEST(PostedChain, ThatFailsInItsMiddleKeepsWhatCameBefore) {
  expected_mistake const on_purpose("wrong-key");
  one_chain chain;
  auto const forbidden = chain.both.target(1, access::local_write);
  chain.start_writes(2);
  chain.start(chain.both.near->write(forbidden->remote(), "x", 1));
  chain.start_writes(2);
  auto const outcomes = co_await chain.outcomes();
  EXPECT_THAT(outcomes, testing::MatchesRegex("[+][+][-?][?][?]"));
  EXPECT_EQ(chain.contents(), "11...");
}

// After one yield, the chain is queued and not yet posted.
HOSTILE_TEST(UnpostedChain, OfSendsGoesOnWithoutThoseThatLeave) {
  for (std::size_t const leaver : {0U, 1U, 3U}) {
    one_chain chain(four_deep);
    chain.start_writes(4);
    co_await yield();
    chain.cancel(leaver);
    chain.destroy(2);
    auto const outcomes = co_await chain.outcomes();
    EXPECT_EQ(outcomes, std::string("++.+").replace(leaver, 1, "-"));
    EXPECT_EQ(chain.contents(), std::string("11.1").replace(leaver, 1, "."));
    co_await expect_whole_depth(chain.both);
  }
}

HOSTILE_TEST(UnpostedChain, OfReceivesGoesOnWithoutThoseThatLeave) {
  one_chain chain;
  chain.start_receives(5);
  co_await yield();
  chain.cancel(1);
  chain.destroy(4);
  co_await chain.send_each("abc");
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "+-++.");
  EXPECT_EQ(chain.contents(), "a.bc.");
}

HOSTILE_TEST(UnpostedChain, HasNoEffectIfItsQpIsDropped) {
  one_chain chain;
  chain.start_writes(2);
  chain.start_receives(2);
  co_await yield();
  chain.both = {};
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "----");
  EXPECT_EQ(chain.contents(), "....");
}

HOSTILE_TEST(UnpostedChain, GoesBeforeARawPost) {
  one_chain chain;
  chain.start_writes(3);
  co_await yield();
  ibv_send_wr const raw{.opcode = IBV_WR_RDMA_WRITE};
  ibv_send_wr *bad = nullptr;
  chain.both.near->post_send(raw, bad);
  EXPECT_EQ(chain.contents(), "111");
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "+++");
}

HOSTILE_TEST(UnpostedChain, OfReceivesKeepsItsPlaceWhenTheRingOpens) {
  one_chain chain;
  chain.start_receives(2);
  chain.start(chain.both.far->receive());
  chain.start_receives(2);
  co_await chain.send_each("abcde");
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "+++++");
  EXPECT_EQ(chain.contents(), "ab.de");
}

// A post of sends that is made to fail first accepts half of its chain, and one of receives accepts none.
HOSTILE_TEST(RefusedChain, OfSendsLosesOneAndNoSlot) {
  one_chain chain(four_deep);
  {
    soft_fault const refused("fail=ibv_post_send:1");
    chain.start_writes(4);
    auto const outcomes = co_await chain.outcomes();
    EXPECT_EQ(outcomes, "++-+");
  }
  EXPECT_EQ(chain.contents(), "11.1");
  co_await expect_whole_depth(chain.both);
}

HOSTILE_TEST(RefusedChain, OfReceivesLosesOneAndNoMessage) {
  one_chain chain(four_deep);
  soft_fault const refused("fail=ibv_post_recv:1");
  chain.start_receives(4);
  co_await chain.send_each("abc");
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "-+++");
  EXPECT_EQ(chain.contents(), ".abc");
}

HOSTILE_TEST(LongChain, LeavesThoseWithoutASlotFreeToGo) {
  one_chain chain(four_deep);
  {
    soft_fault const held("hold-completions");
    chain.start_writes(6);
    co_await until_posted();
    EXPECT_EQ(chain.contents(), "1111..");
    chain.cancel(4);
  }
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++++-+");
  co_await expect_whole_depth(chain.both);
}

HOSTILE_TEST(LongChain, OfReceivesIsFilledInOrder) {
  one_chain chain(four_deep);
  chain.start_receives(7);
  co_await until_posted();
  chain.cancel(5);
  co_await chain.send_each("abcdef");
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "+++++-+");
  EXPECT_EQ(chain.contents(), "abcde.f");
}

HOSTILE_TEST(LongChain, MayBeLongerThanAChainOrTheCq, "cq_depth=512") {
  for (std::size_t const length : {128U, 129U, 256U, 600U}) {
    one_chain chain({.send_depth = 600});
    chain.start_writes(length);
    auto const outcomes = co_await chain.outcomes();
    EXPECT_EQ(outcomes, std::string(length, '+'));
    EXPECT_EQ(chain.contents(), std::string(length, '1'));
  }
}

HOSTILE_TEST(SeveralChains, AndLoneSendsAreRetiredByLateCompletions) {
  one_chain chain({.send_depth = 8});
  {
    soft_fault const held("hold-completions");
    for (std::size_t const length : {1U, 3U, 1U, 2U, 3U}) {
      chain.start_writes(length);
      co_await until_posted();
    }
    EXPECT_EQ(chain.contents(), "11111111..");
  }
  auto const outcomes = co_await chain.outcomes();
  EXPECT_EQ(outcomes, "++++++++++");
  co_await expect_whole_depth(chain.both);
}

}  // namespace
}  // namespace hostile
