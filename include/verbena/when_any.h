#pragma once

#include <verbena/detail/combination.h>

namespace verbena {

/// What `when_any` gives.
template <class... Values>
struct any_result {
  /// Which one ended first.
  std::size_t index = sizeof...(Values);
  /// The winner's value, and that of any loser that succeeded before it could be cancelled: a message that
  /// was received is not lost.
  std::tuple<std::optional<Values>...> values;
  /// The error of a loser that was cut short when it may have taken effect: a posted receive, which fails its
  /// QP, or a `when_all` that was half done.
  std::optional<error> interrupted;
};

namespace detail {

template <awaitable... Each>
task<any_result<value_t<awaited_t<Each>>...>> await_any(Each... each) {
  std::tuple<part_undo<Each>...> const undo{part_undo<Each>(each)...};
  any_result<value_t<awaited_t<Each>>...> outcome;
  auto const *const caller = co_await this_fiber();
  combination parts(combination::until::one_has_ended, caller);
  std::apply([&](auto &...slot) { (parts.start(std::move(each), slot), ...); }, outcome.values);
  co_await parts.join();
  if (parts.has_failed()) co_yield fail_with(parts.verdict(undoing(undo, outcome.values).kept));
  outcome.index = parts.winner();
  outcome.interrupted = parts.harm_to_losers();
  co_return std::move(outcome);
}

}  // namespace detail

/// Awaits them side by side until one ends, cancels the rest, and waits for those too. It is a `task` that
/// gives an `any_result`, even under a deadline if a part succeeds all the same. If the first to end failed,
/// it fails as `when_all` does. A loser that is a receive posted on your memory fails its QP.
template <awaitable... Each>
  requires(sizeof...(Each) > 0)
auto when_any(Each... each) {
  std::tuple<detail::part_undo<Each>...> undo{detail::part_undo<Each>(each)...};
  return detail::combined(detail::await_any(std::move(each)...), std::move(undo));
}

}  // namespace verbena
