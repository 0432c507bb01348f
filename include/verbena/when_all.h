#pragma once

#include <ranges>

#include <verbena/detail/combination.h>
#include <verbena/loop.h>

namespace verbena {
namespace detail {

template <awaitable... Each>
task<std::tuple<value_t<awaited_t<Each>>...>> await_all(Each... each) {
  std::tuple<part_undo<Each>...> const undo{part_undo<Each>(each)...};
  std::tuple<std::optional<value_t<awaited_t<Each>>>...> slots;
  auto const *const caller = co_await this_fiber();
  combination parts(combination::until::all_have_ended, caller);
  std::apply([&](auto &...slot) { (parts.start(std::move(each), slot), ...); }, slots);
  co_await parts.join();
  if (parts.has_failed()) co_yield fail_with(parts.verdict(undoing(undo, slots).kept));
  co_return std::apply(
      [](auto &...slot) { return std::tuple<value_t<awaited_t<Each>>...>(std::move(*slot)...); }, slots);
}

template <awaitable Each>
task<std::vector<value_t<awaited_t<Each>>>> await_each(std::vector<Each> all,
                                                       std::vector<part_undo<Each>> undo) {
  std::vector<std::optional<value_t<awaited_t<Each>>>> slots(all.size());
  auto const *const caller = co_await this_fiber();
  combination parts(combination::until::all_have_ended, caller);
  for (std::size_t index = 0; index < all.size(); ++index) parts.start(std::move(all[index]), slots[index]);
  co_await parts.join();
  if (parts.has_failed()) co_yield fail_with(parts.verdict(undoing(undo, slots).kept));
  std::vector<value_t<awaited_t<Each>>> values;
  values.reserve(slots.size());
  for (auto &slot : slots) values.push_back(std::move(*slot));
  co_return values;
}

}  // namespace detail

/// Awaits them side by side, as a `task` that gives a tuple of their values. They start at once and in order,
/// nested combinators depth first, so operations on one QP go out as one chain.
///
/// The first to fail cancels the rest, and its error comes out once they have ended. Messages that
/// `receive()` or a channel's `recv` had taken then go back, for the next receive. If any other part
/// succeeded or may have taken effect, the error says so. Wrap each in `as_result` to get every outcome.
template <awaitable... Each>
auto when_all(Each... each) {
  std::tuple<detail::part_undo<Each>...> undo{detail::part_undo<Each>(each)...};
  return detail::combined(detail::await_all(std::move(each)...), std::move(undo));
}

/// The same over a range, whose elements it moves from now. Gives a vector of the values, in order.
template <std::ranges::input_range Range>
  requires awaitable<std::ranges::range_value_t<Range>>
auto when_all(Range &&range) {
  std::vector<std::ranges::range_value_t<Range>> all;
  std::vector<detail::part_undo<std::ranges::range_value_t<Range>>> undo;
  for (auto &&each : range)
    all.push_back(std::move(each));  // NOLINT(performance-inefficient-vector-operation)
  undo.reserve(all.size());
  for (auto &each : all) undo.emplace_back(each);
  return detail::combined(detail::await_each(std::move(all), undo), undo);
}

}  // namespace verbena
