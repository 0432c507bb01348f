// Tasks, the executor and the helpers: what needs no device.
#include <gmock/gmock.h>
#include <rdmapp/detail/debug.h>

#include <latch>

#include "program.h"

namespace {

using rdmapp::executor;
using rdmapp::task;
using rdmapp::socket::on_new_thread;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Holds one coroutine until the test resumes it.
struct gate {
  auto wait() {
    struct waiting : std::suspend_always {
      void await_suspend(std::coroutine_handle<> caller) const { *into = caller; }
      std::coroutine_handle<> *into;
    };
    return waiting{{}, &held};
  }
  std::coroutine_handle<> held;
};

template <class T>
task<T> give_at_once(T value) {
  co_return std::forward<T>(value);
}

template <class T>
task<T> give_after(gate &opened, T value) {
  co_await opened.wait();
  co_return value;
}

task<int> give_from_a_thread(int value) {
  co_await on_new_thread();
  co_return value;
}

task<void> fail_on_a_thread() {
  co_await on_new_thread();
  rdmapp::throw_with("failure %d", 7);
}

template <class Function>
ibv_wc completion_calling(Function function) {
  return {.wr_id = reinterpret_cast<uint64_t>(executor::make_callback(std::move(function))), .byte_len = 9};
}

TEST(task, starts_at_once_on_the_calling_thread) {
  std::thread::id seen;
  auto const started = [](std::thread::id &into) -> task<void> {
    into = std::this_thread::get_id();
    co_return;
  }(seen);
  EXPECT_EQ(seen, std::this_thread::get_id());
}

TEST(task, gives_move_only_values_and_references) {
  int number = 0;
  EXPECT_EQ(*give_at_once(std::make_unique<int>(3)).get_future().get(), 3);
  EXPECT_EQ(&give_at_once<int &>(number).get_future().get(), &number);
}

TEST(task, can_be_awaited_while_it_ends_on_another_thread) {
  auto sum = []() -> task<int> {
    std::vector<task<int>> parts;
    int total = 0;
    while (parts.size() < 50) parts.push_back(give_from_a_thread(1));
    for (; !parts.empty(); parts.pop_back()) total += co_await parts.back();
    for (int round = 0; round < 50; ++round) total += co_await give_from_a_thread(2);
    co_return total;
  }();
  EXPECT_EQ(sum.get_future().get(), 150);
}

TEST(task, awaits_of_finished_tasks_do_not_deepen_the_stack) {
  auto const depth = []() -> task<void *> { co_return __builtin_frame_address(0); };
  [&]() -> task<void> {
    std::array<void *, 3> depths{};
    for (auto &each : depths) each = co_await depth();
    EXPECT_THAT(depths, testing::Each(depths[0]));
  }()
               .get_future()
               .get();
}

TEST(task, an_exception_reaches_the_awaiter_and_then_the_future) {
  auto outer = []() -> task<void> { co_await fail_on_a_thread(); }();
  EXPECT_THAT([&] { outer.get_future().get(); }, ThrowsMessage<std::runtime_error>("failure 7"));
}

TEST(task, its_destructor_waits_even_if_the_future_was_taken) {
  bool ended = false;
  std::ignore = std::future(std::move([](bool &flag) -> task<void> {
    co_await on_new_thread();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    flag = true;
  }(ended)
                                                            .get_future()));
  EXPECT_TRUE(ended);
}

TEST(task, a_detached_one_outlives_its_object_and_frees_its_frame) {
  gate opened;
  auto const argument = std::make_shared<int>();
  give_after(opened, argument).detach();
  EXPECT_EQ(argument.use_count(), 2);
  opened.held.resume();
  EXPECT_EQ(argument.use_count(), 1);
}

TEST(task, its_future_outlives_a_detached_coroutine) {
  gate opened;
  auto running = give_after(opened, 4);
  std::future<int> &future = running.get_future();
  running.detach();
  opened.held.resume();
  EXPECT_EQ(future.get(), 4);
}

TEST(task, can_be_detached_after_its_end) {
  auto ended = give_at_once(5);
  ended.detach();
  EXPECT_EQ(ended.get_future().get(), 5);
}

TEST(task, assigning_to_one_gives_it_the_other_coroutine) {
  auto kept = give_from_a_thread(1);
  kept = give_from_a_thread(2);
  EXPECT_EQ(kept.get_future().get(), 2);
}

TEST(executor, calls_a_callback_on_a_worker_and_then_frees_it) {
  auto const caller = std::make_shared<std::thread::id>(std::this_thread::get_id());
  executor().process_wc(completion_calling([caller](ibv_wc const &completion) {
    EXPECT_EQ(completion.byte_len, 9);
    *caller = std::this_thread::get_id();
  }));
  EXPECT_NE(*caller, std::this_thread::get_id());
  EXPECT_EQ(caller.use_count(), 1);
}

TEST(executor, has_four_workers_that_may_all_block) {
  std::latch all(4);
  {
    executor workers;
    for (int count = 0; count < 4; ++count)
      workers.process_wc(completion_calling([&](ibv_wc const &) { all.arrive_and_wait(); }));
  }
  EXPECT_TRUE(all.try_wait());
}

TEST(executor, after_shutdown_refuses_a_callback_and_leaves_it_to_the_caller) {
  executor workers{1};
  workers.shutdown();
  auto const captured = std::make_shared<int>();
  auto const refused = completion_calling([captured](ibv_wc const &) {});
  EXPECT_THROW(workers.process_wc(refused), executor::queue_closed_error);
  EXPECT_EQ(captured.use_count(), 2);
  executor::destroy_callback(reinterpret_cast<executor::callback_ptr>(refused.wr_id));
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(executor, needs_a_worker) { EXPECT_THROW(executor(0), std::runtime_error); }

TEST(error, throw_with_formats_a_message_of_any_length) {
  std::string const path(5000, 'x');
  EXPECT_THAT([&] { rdmapp::throw_with("%s: %d", path.c_str(), 3); },
              ThrowsMessage<std::runtime_error>(path + ": 3"));
}

auto throws_naming(char const *cause) {
  return ThrowsMessage<std::runtime_error>(testing::AllOf(HasSubstr("100% lost"), HasSubstr(cause)));
}

TEST(error, check_rc_throws_on_any_but_zero) {
  EXPECT_NO_THROW(rdmapp::check_rc(0, "100% lost"));
  for (int const rc : {ENOMEM, -ENOMEM, -1}) {
    auto const check = [rc] {
      errno = rc == -1 ? ENOMEM : EBADF;
      rdmapp::check_rc(rc, "100% lost");
    };
    EXPECT_THAT(check, throws_naming(strerror(ENOMEM)));
  }
}

TEST(error, check_errno_throws_on_a_negative_value_only) {
  for (int const rc : {0, 1}) EXPECT_NO_THROW(rdmapp::check_errno(rc, "100% lost"));
  EXPECT_THAT([] { rdmapp::check_errno(close(-1), "100% lost"); }, throws_naming(strerror(EBADF)));
}

TEST(error, check_ptr_throws_on_null) {
  EXPECT_NO_THROW(rdmapp::check_ptr(stdout, "100% lost"));
  EXPECT_THAT([] { rdmapp::check_ptr(fdopen(-1, "r"), "100% lost"); }, throws_naming(strerror(EBADF)));
}

TEST(error, check_wc_status_throws_on_any_but_success) {
  EXPECT_NO_THROW(rdmapp::check_wc_status(IBV_WC_SUCCESS, "100% lost"));
  EXPECT_THAT([] { rdmapp::check_wc_status(IBV_WC_REM_ACCESS_ERR, "100% lost"); },
              throws_naming(ibv_wc_status_str(IBV_WC_REM_ACCESS_ERR)));
}

TEST(debug, only_info_and_error_lines_are_shown_by_default) {
  int evaluated = 0;
  testing::internal::CaptureStderr();
  RDMAPP_LOG_TRACE("hidden %d", ++evaluated);
  RDMAPP_LOG_DEBUG("hidden");
  RDMAPP_LOG_INFO("plain");
  RDMAPP_LOG_ERROR("number %d", ++evaluated);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("info [^\n]*: plain\nerror [^\n]*: number 1\n"));
}

static_assert(!std::is_copy_constructible_v<rdmapp::connector> &&
              !std::is_copy_assignable_v<rdmapp::connector>);
static_assert(std::is_move_constructible_v<rdmapp::connector>);

}  // namespace
