#include "loop/aside.h"

#include <verbena/cancellation.h>
#include <verbena/event.h>

#include <future>
#include <thread>

#include "loop/reactor.h"

namespace verbena::detail {

bool run_aside(std::function<void()> const &work, std::function<void()> late) {
  constexpr std::chrono::milliseconds longest_wait{100};
  auto const one_has_left = std::make_shared<std::atomic<bool>>(false);
  std::promise<void> finishing;
  auto const finished = finishing.get_future();
  std::thread helper;
  try {
    if (reactor::current() != nullptr) {
      helper = std::thread([=, late = std::move(late), finishing = std::move(finishing)]() mutable {
        work();
        if (one_has_left->exchange(true)) late();
        finishing.set_value();
      });
    }
  } catch (std::system_error const &) {  // NOLINT(bugprone-empty-catch): the work must be done all the same.
  }
  if (!helper.joinable()) {
    work();
    return true;
  }
  bool const is_done =
      finished.wait_for(longest_wait) == std::future_status::ready || one_has_left->exchange(true);
  is_done ? helper.join() : helper.detach();
  return is_done;
}

task<void> aside(std::function<void()> work) {
  auto const done = std::make_shared<event>();
  if (!run_aside(work, [done] { done->set(); })) co_await uncancellable(done->wait());
}

}  // namespace verbena::detail
