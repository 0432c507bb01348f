#include <deque>

#include "hostile/isolated.h"

// Plain operations that start in one turn are a run: they are chained as they come, and a run of sends is
// handed back to its loop in one piece.
namespace hostile {
namespace {

// Gives the Nth operation the Nth byte of a region, and a scope of its own.
class one_run {
 public:
  explicit one_run(qp_options const &options = {}) : both(rig().pair(options)) {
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

// As the first of a run, it acts when the others have completed and not yet resumed.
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
  std::vector<qp::send_awaitable> writes;
  for (auto count = 2 * both.near->capacities().max_send_wr + 1; count != 0; --count)
    writes.push_back(both.near->write(target->remote(), "x", 1));
  co_await when_all(writes);
  co_await exchange_messages(both);
}

constexpr qp_options four_deep{.send_depth = 4, .recv_depth = 4};

HOSTILE_TEST(CompletedRun, OfSendsIsNotHarmedByCancellingOrDestroyingSome) {
  one_run run(four_deep);
  run.start(then(run.write(0), [&] {
    run.cancel(1);
    run.destroy(3);
  }));
  run.start_writes(3);
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "+++.");
  EXPECT_EQ(run.contents(), "1111");
  co_await expect_whole_depth(run.both);
}

HOSTILE_TEST(CompletedRun, OfReceivesKeepsItsMessagesThoughSomeAreCancelledOrDestroyed) {
  one_run run(four_deep);
  run.start(then(run.recv(0), [&] {
    run.cancel(1);
    run.destroy(2);
  }));
  run.start_receives(3);
  auto &sender = *run.both.near;
  co_await when_all(sender.send("a", 1), sender.send("b", 1), sender.send("c", 1), sender.send("d", 1));
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++.+");
  EXPECT_EQ(run.contents(), "abcd");
  co_await exchange_messages(run.both);
}

HOSTILE_TEST(CompletedRun, OutlivesItsQp) {
  one_run run;
  run.start(then(run.write(0), [&] {
    run.both = {};
    run.cancel(1);
    run.destroy(2);
  }));
  run.start_writes(3);
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++.+");
}

HOSTILE_TEST(CompletedRun, OutlivesAQpThatWaitedOnlyForIt) {
  one_run run;
  {
    soft_fault const held("hold-completions");
    run.start(then(run.write(0), [&] {
      run.cancel(1);
      run.destroy(2);
    }));
    run.start_writes(3);
    co_await until_posted();
    run.both = {};
    co_await sleep_for(1ms);
  }
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++.+");
}

// The first deadline finds the completion, and the others find that their sends have left the queue.
HOSTILE_TEST(CompletedRun, SparesItsQpWhenItsDeadlinesPass) {
  one_run run(four_deep);
  auto const due = verbena::clock::now() + 2ms;
  soft_control("fault", "hold-completions");
  scope tasks;
  tasks.spawn(then(sleep_until(due - 1ns), [] { soft_control("clear", "hold-completions"); }));
  for (std::size_t index = 0; index < 4; ++index) run.start(with_deadline(due, run.write(index)));
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++++");
  co_await expect_whole_depth(run.both);
}

HOSTILE_TEST(PostedRun, KeepsACancelledSendUntilTheDeviceHasLetGo) {
  one_run run;
  bool has_resumed = false;
  {
    soft_fault const held("hold-completions");
    run.start_writes(1);
    run.start(then(as_result(run.write(1)), [&] { has_resumed = true; }));
    run.start_writes(1);
    co_await until_posted();
    run.cancel(1);
    co_await sleep_for(1ms);
    EXPECT_FALSE(has_resumed);
  }
  co_await run.outcomes();
  EXPECT_TRUE(has_resumed);
  EXPECT_THAT(run.both.near->failure().value(), fails_with(std::errc::operation_canceled, "a write"));
}

HOSTILE_TEST(PostedRun, ThatFailsInItsMiddleKeepsWhatCameBefore) {
  expected_mistake const on_purpose("wrong-key");
  one_run run;
  auto const forbidden = run.both.target(1, access::local_write);
  run.start_writes(2);
  run.start(run.both.near->write(forbidden->remote(), "x", 1));
  run.start_writes(2);
  auto const outcomes = co_await run.outcomes();
  EXPECT_THAT(outcomes, testing::MatchesRegex("[+][+][-?][?][?]"));
  EXPECT_EQ(run.contents(), "11...");
}

// After one yield, the run is in line and not yet posted.
HOSTILE_TEST(UnpostedRun, OfSendsGoesOnWithoutThoseThatLeave) {
  for (std::size_t const leaver : {0U, 1U, 3U}) {
    one_run run(four_deep);
    run.start_writes(4);
    co_await yield();
    run.cancel(leaver);
    run.destroy(2);
    auto const outcomes = co_await run.outcomes();
    EXPECT_EQ(outcomes, std::string("++.+").replace(leaver, 1, "-"));
    EXPECT_EQ(run.contents(), std::string("11.1").replace(leaver, 1, "."));
    co_await expect_whole_depth(run.both);
  }
}

HOSTILE_TEST(UnpostedRun, OfReceivesGoesOnWithoutThoseThatLeave) {
  one_run run;
  run.start_receives(5);
  co_await yield();
  run.cancel(1);
  run.destroy(4);
  co_await run.send_each("abc");
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "+-++.");
  EXPECT_EQ(run.contents(), "a.bc.");
}

HOSTILE_TEST(UnpostedRun, HasNoEffectIfItsQpIsDropped) {
  one_run run;
  run.start_writes(2);
  run.start_receives(2);
  co_await yield();
  run.both = {};
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "----");
  EXPECT_EQ(run.contents(), "....");
}

HOSTILE_TEST(UnpostedRun, GoesBeforeARawPost) {
  one_run run;
  run.start_writes(3);
  co_await yield();
  ibv_send_wr const raw{.opcode = IBV_WR_RDMA_WRITE};
  ibv_send_wr *bad = nullptr;
  run.both.near->post_send(raw, bad);
  EXPECT_EQ(run.contents(), "111");
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "+++");
}

HOSTILE_TEST(UnpostedRun, OfReceivesKeepsItsPlaceWhenTheMailboxOpens) {
  one_run run;
  run.start_receives(2);
  run.start(run.both.far->receive());
  run.start_receives(2);
  co_await run.send_each("abcde");
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "+++++");
  EXPECT_EQ(run.contents(), "ab.de");
}

// A post of sends that is made to fail first accepts half of its chain, and one of receives accepts none.
HOSTILE_TEST(RefusedRun, OfSendsLosesOneAndNoSlot) {
  one_run run(four_deep);
  {
    soft_fault const refused("fail=ibv_post_send:1");
    run.start_writes(4);
    auto const outcomes = co_await run.outcomes();
    EXPECT_EQ(outcomes, "++-+");
  }
  EXPECT_EQ(run.contents(), "11.1");
  co_await expect_whole_depth(run.both);
}

HOSTILE_TEST(RefusedRun, OfReceivesLosesOneAndNoMessage) {
  one_run run(four_deep);
  soft_fault const refused("fail=ibv_post_recv:1");
  run.start_receives(4);
  co_await run.send_each("abc");
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "-+++");
  EXPECT_EQ(run.contents(), ".abc");
}

HOSTILE_TEST(LongRun, LeavesThoseWithoutASlotFreeToGo) {
  one_run run(four_deep);
  {
    soft_fault const held("hold-completions");
    run.start_writes(6);
    co_await until_posted();
    EXPECT_EQ(run.contents(), "1111..");
    run.cancel(4);
  }
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++++-+");
  co_await expect_whole_depth(run.both);
}

HOSTILE_TEST(LongRun, OfReceivesIsFilledInOrder) {
  one_run run(four_deep);
  run.start_receives(7);
  co_await until_posted();
  run.cancel(5);
  co_await run.send_each("abcdef");
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "+++++-+");
  EXPECT_EQ(run.contents(), "abcde.f");
}

HOSTILE_TEST(LongRun, MayBeLongerThanAChainOrTheCq, "cq_depth=512") {
  for (std::size_t const length : {128U, 129U, 256U, 600U}) {
    one_run run({.send_depth = 600});
    run.start_writes(length);
    auto const outcomes = co_await run.outcomes();
    EXPECT_EQ(outcomes, std::string(length, '+'));
    EXPECT_EQ(run.contents(), std::string(length, '1'));
  }
}

HOSTILE_TEST(SeveralRuns, AndLoneSendsAreRetiredByLateCompletions) {
  one_run run({.send_depth = 8});
  {
    soft_fault const held("hold-completions");
    for (std::size_t const length : {1U, 3U, 1U, 2U, 3U}) {
      run.start_writes(length);
      co_await until_posted();
    }
    EXPECT_EQ(run.contents(), "11111111..");
  }
  auto const outcomes = co_await run.outcomes();
  EXPECT_EQ(outcomes, "++++++++++");
  co_await expect_whole_depth(run.both);
}

}  // namespace
}  // namespace hostile
