#pragma once

#include <tuple>

#include <verbena/result.h>
#include <verbena/scope.h>

namespace verbena {

/// What `when_any` gives.
template <class... Values>
struct any_result {
  /// Which one ended first.
  std::size_t index = sizeof...(Values);
  /// The winner's value, and that of any loser that succeeded before it could be cancelled: a message that
  /// was received is not lost.
  std::tuple<std::optional<Values>...> values;
};

namespace detail {

template <awaitable Work>
task<void> compete(Work work, std::optional<value_t<awaited_t<Work>>> &into, std::size_t index,
                   std::size_t &winner, std::size_t count, scope &rivals) {
  into.emplace(co_await valued<Work>(std::move(work)));
  if (winner != count) co_return;
  winner = index;
  rivals.cancel();
}

}  // namespace detail

/// Awaits them side by side until one ends, cancels the rest, and waits for those too. If the first to end
/// threw, that is thrown and the others' values are dropped: wrap each in `as_result` to keep them.
/// Cancelling an operation that is posted on your memory fails its QP.
template <awaitable... Each>
  requires(sizeof...(Each) > 0)
task<any_result<value_t<awaited_t<Each>>...>> when_any(Each... each) {
  any_result<value_t<awaited_t<Each>>...> outcome;
  scope tasks;
  std::size_t index = 0;
  std::apply(
      [&](auto &...value) {
        (tasks.spawn(detail::compete(std::move(each), value, index++, outcome.index, sizeof...(Each), tasks)),
         ...);
      },
      outcome.values);
  co_await tasks.join();
  co_return std::move(outcome);
}

}  // namespace verbena
