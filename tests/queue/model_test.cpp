#include "support/library.h"

// Rounds of random operations, each on a cell of its own, under random cancellations and closes. The model:
// - one that succeeds has had its whole effect, and one that fails has had none unless its error says so;
// - once it has ended, the device leaves its buffer alone;
// - messages arrive once and in order, and none is lost while the connection lives;
// - the connection lives unless it was closed, or something was cancelled while posted.
namespace model {
namespace {

using namespace verbena;
using bytes = std::vector<std::byte>;

constexpr std::size_t cell_size = 10'000;
constexpr std::size_t longest_message = 4096;
constexpr std::size_t most_steps = 12;
constexpr std::uint32_t end_of_round = UINT32_MAX;
constexpr std::byte poison{0xee};

enum class action { write, write_with_imm, read, fetch_and_add, compare_and_swap, send, count };
enum class shape { slice, unregistered, list, count };
enum class reception { direct, buffered, shared, count };
enum class driver { this_loop, other_loop, poller, count };
enum class effect { none, possible, whole };

struct step {
  bool is_atomic() const { return what == action::fetch_and_add || what == action::compare_and_swap; }
  bool fills_buffer() const { return what == action::read || is_atomic(); }

  std::uint32_t number;
  action what;
  shape form;
  local_slice buffer;
  local_slice target;
  bytes buffer_before;
  bytes target_before;
  effect outcome = effect::none;
};

bytes copy_of(std::span<std::byte const> source) { return {source.begin(), source.end()}; }

task<void> turns(std::size_t count) {
  for (; count != 0; --count) co_await yield();
}

task<void> stop_after(std::size_t count, std::stop_source source) {
  co_await turns(count);
  source.request_stop();
}

task<void> attach(std::shared_ptr<cq> completions) {
  completions->attach();
  co_return;
}

class trial {
 public:
  explicit trial(unsigned seed) : random_(seed) {}

  task<void> run(int rounds) {
    for (; rounds != 0 && !testing::Test::HasFailure(); --rounds) {
      if (!is_alive()) co_await reconnect();
      plan();
      scope receiver;
      receiver.spawn(receive_all());
      scope senders;
      for (auto &each : steps_) senders.spawn(attempt(each));
      if (below(20) == 0) senders.spawn(close_soon(below(2) == 0 ? both_.near : both_.far));
      co_await senders.join();
      auto const marked = co_await as_result(both_.near->send_with_imm(local_slice(), end_of_round));
      if (!marked) co_await when_all(both_.near->close(), both_.far->close());
      co_await receiver.join();
      EXPECT_TRUE(is_alive() || may_have_died_) << both_.near->failure()->what();
      if (may_have_died_) co_await when_all(both_.near->close(), both_.far->close());
      for (auto const &each : steps_) check_memory(each);
      check_messages();
    }
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  template <class Enum>
  Enum any() {
    return static_cast<Enum>(below(static_cast<std::size_t>(Enum::count)));
  }
  bool is_alive() const { return both_.near && !both_.near->failure() && !both_.far->failure(); }

  // Null leaves it to this loop's own.
  task<std::shared_ptr<cq>> any_cq(std::shared_ptr<pd> domain) {
    auto const by = any<driver>();
    if (!domain || by == driver::this_loop) co_return nullptr;
    auto const made = std::make_shared<cq>(domain->device_ptr());
    if (by == driver::poller) {
      pollers_.push_back(std::make_unique<cq_poller>(made));
    } else {
      co_await run_on(other_.loop(), attach(made));
    }
    co_return made;
  }

  task<void> reconnect() {
    auto const domain = both_.far ? both_.far->pd_ptr() : nullptr;
    pollers_.clear();
    reception_ = any<reception>();
    auto const shared =
        domain && has_srqs_ && reception_ == reception::shared ? std::make_shared<srq>(domain, 4) : nullptr;
    auto const near_cq = co_await any_cq(domain);
    auto const far_cq = co_await any_cq(domain);
    connection_options const near{.cq = near_cq,
                                  .qp = {.send_depth = below(2) == 0 ? std::optional(1U) : std::nullopt}};
    connection_options const far{.cq = far_cq, .srq = shared};
    both_ = co_await support::connected(near, far);
    buffers_ = both_.buffer(most_steps * cell_size);
    targets_ = both_.target(most_steps * cell_size);
    may_have_died_ = false;
  }

  void plan() {
    started_.clear();
    arrived_.clear();
    is_complete_ = false;
    steps_.resize(1 + below(most_steps));
    for (std::uint32_t number = 0; auto &each : steps_) {
      each = {.number = number++, .what = any<action>(), .form = any<shape>()};
      if (each.is_atomic() && !has_atomics_) each.what = action::read;
      auto const longest = below(4) != 0 ? 200 : each.what == action::send ? longest_message : cell_size;
      auto const size = each.is_atomic() ? sizeof(std::uint64_t) : below(longest + 1);
      each.buffer = buffers_->slice(each.number * cell_size, size);
      each.target = targets_->slice(each.number * cell_size, size);
      support::fill(each.buffer.bytes(), static_cast<unsigned>(random_()));
      support::fill(each.target.bytes(), static_cast<unsigned>(random_()));
      each.buffer_before = copy_of(each.buffer.bytes());
      each.target_before = copy_of(each.target.bytes());
    }
  }

  template <class... Memory>
  task<void> transfer(step &one, remote_mr remote, Memory... memory) {
    if (one.what == action::write) co_await both_.near->write(remote, memory...);
    if (one.what == action::read) co_await both_.near->read(remote, memory...);
    if (one.what == action::write_with_imm)
      co_await both_.near->write_with_imm(remote, memory..., one.number);
    if (one.what == action::send) co_await both_.near->send_with_imm(memory..., one.number);
  }

  // Both atomics add one.
  task<void> perform(step &one) {
    auto const remote = targets_->remote().slice(one.number * cell_size);
    auto const half = one.buffer.length() / 2;
    std::vector<local_slice> halves(1, one.buffer.slice(0, half));
    halves.push_back(one.buffer.slice(half));
    if (one.what == action::send || one.what == action::write_with_imm) started_.push_back(one.number);
    if (one.what == action::fetch_and_add) {
      co_await both_.near->fetch_and_add(remote, one.buffer, 1);
    } else if (one.what == action::compare_and_swap) {
      auto const old = one.target.as<std::uint64_t>().front();
      co_await both_.near->compare_and_swap(remote, one.buffer.addr(), sizeof old, old, old + 1);
    } else if (one.form == shape::unregistered) {
      co_await transfer(one, remote, one.buffer.addr(), one.buffer.length());
    } else if (one.form == shape::list &&
               (one.what != action::send || both_.near->capacities().max_send_sge > 1)) {
      co_await transfer(one, remote, qp::slices(halves));
    } else {
      co_await transfer(one, remote, one.buffer);
    }
  }

  task<void> record(task<void> work, effect &into) {
    into = effect::possible;  // It stays so if this frame is destroyed.
    auto const ended = co_await as_result(std::move(work));
    into = ended ? effect::whole : ended.error().may_have_taken_effect() ? effect::possible : effect::none;
  }

  // One time in `odds` each, the work gets a deadline, is stopped, or has its frame destroyed.
  task<effect> disturbed(task<void> work, std::size_t odds) {
    auto outcome = effect::none;
    auto const choice = below(odds);
    scope helpers;
    if (choice == 0) {
      co_await record(as_task(with_timeout(std::chrono::microseconds(below(100)), std::move(work))), outcome);
    } else if (choice == 1) {
      std::stop_source const source;
      helpers.spawn(stop_after(below(4), source));
      co_await record(as_task(with_stop_token(source.get_token(), std::move(work))), outcome);
    } else if (choice == 2) {
      helpers.spawn(record(std::move(work), outcome));
      co_await turns(below(4));
    } else {
      co_await record(std::move(work), outcome);
    }
    // A request can complete just as its cancellation fails the QP.
    may_have_died_ |= outcome == effect::possible || (choice < 2 && outcome == effect::whole && !is_alive());
    co_return outcome;
  }

  task<void> attempt(step &one) {
    co_await turns(below(3));
    one.outcome = co_await disturbed(perform(one), 24);
    if (one.fills_buffer()) check_effect(one, one.buffer, one.buffer_before, one.target_before);
    std::ranges::fill(one.buffer.bytes(), poison);
  }

  task<void> close_soon(std::shared_ptr<qp> end) {
    co_await turns(below(6));
    may_have_died_ = true;
    co_await end->close();
  }

  task<void> receive_one() {
    bytes content(longest_message);
    std::uint32_t number = 0;
    if (reception_ == reception::direct || below(2) == 0) {
      auto const got = co_await both_.far->recv(content.data(), content.size());
      content.resize(got.first);
      number = got.second.value();
    } else {
      auto const got = co_await both_.far->receive();
      content = copy_of(got.bytes());
      number = got.immediate().value();
    }
    is_complete_ = number == end_of_round;
    if (is_complete_) co_return;
    arrived_.push_back(number);
    if (steps_.at(number).what == action::send) {
      EXPECT_EQ(content, steps_[number].buffer_before);
    }
  }

  // A receive whose frame is destroyed may take its message with it, and its round is then incomplete.
  task<void> receive_all() {
    while (!is_complete_) {
      auto const outcome = co_await disturbed(receive_one(), 24);
      if (outcome == effect::possible || (outcome == effect::none && both_.far->failure())) {
        co_await both_.near->close();
        is_complete_ = false;
        co_return;
      }
    }
  }

  static void check_effect(step const &one, local_slice const &memory, bytes const &before,
                           bytes const &after) {
    auto const now = copy_of(memory.bytes());
    if (one.outcome != effect::possible) {
      EXPECT_EQ(now, one.outcome == effect::whole ? after : before) << "step " << one.number;
      return;
    }
    for (std::size_t index = 0; index < now.size(); ++index)
      ASSERT_TRUE(now[index] == before[index] || now[index] == after[index]) << "step " << one.number;
  }

  static void check_memory(step const &one) {
    EXPECT_EQ(copy_of(one.buffer.bytes()), bytes(one.buffer.length(), poison));
    auto after = one.what == action::write || one.what == action::write_with_imm ? one.buffer_before
                                                                                 : one.target_before;
    if (one.is_atomic()) ++*reinterpret_cast<std::uint64_t *>(after.data());
    check_effect(one, one.target, one.target_before, after);
  }

  void check_messages() const {
    std::vector<std::uint32_t> expected;
    for (auto const number : started_) {
      auto const outcome = steps_[number].outcome;
      bool const came = std::ranges::count(arrived_, number) != 0;
      if ((came && outcome != effect::none) || (is_complete_ && outcome == effect::whole))
        expected.push_back(number);
    }
    EXPECT_EQ(arrived_, expected);
  }

  bool const has_atomics_ = support::has(support::atomics);
  bool const has_srqs_ = support::has(support::srqs);
  std::mt19937 random_;
  loop_thread other_;
  std::vector<std::unique_ptr<cq_poller>> pollers_;
  support::ends both_;
  reception reception_ = reception::direct;
  std::shared_ptr<local_mr> buffers_;
  std::shared_ptr<local_mr> targets_;
  bool may_have_died_ = false;

  std::vector<step> steps_;
  std::vector<std::uint32_t> started_;  // the steps that consume a receive
  std::vector<std::uint32_t> arrived_;
  bool is_complete_ = false;  // the receiver saw the end of the round
};

using Model = testing::TestWithParam<unsigned>;

TEST_P(Model, HoldsUnderRandomOperationsCancellationsAndCloses) {
  trial subject(GetParam());
  run(with_timeout(support::deadline, subject.run(100)));
}

INSTANTIATE_TEST_SUITE_P(Seed, Model, testing::Range(1U, 5U));

}  // namespace
}  // namespace model
