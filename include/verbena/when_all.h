#pragma once

#include <algorithm>
#include <iterator>
#include <ranges>
#include <tuple>
#include <vector>

#include <verbena/loop.h>
#include <verbena/scope.h>

namespace verbena {

/// Awaits them side by side, starting them in order and in one turn, so that operations on one QP go out as
/// one chain. The first to throw cancels the rest; its exception comes out once they have ended. Wrap each
/// in `as_result` to keep one failure from cancelling the others.
template <awaitable... Each>
task<std::tuple<value_t<awaited_t<Each>>...>> when_all(Each... each) {
  std::tuple<std::optional<value_t<awaited_t<Each>>>...> values;
  scope tasks;
  std::apply([&](auto &...value) { (tasks.spawn(detail::store(std::move(each), value)), ...); }, values);
  co_await tasks.join();
  co_return std::apply(
      [](auto &...value) { return std::tuple<value_t<awaited_t<Each>>...>(std::move(*value)...); }, values);
}

namespace detail {

template <awaitable Each>
task<std::vector<value_t<awaited_t<Each>>>> await_each(std::vector<Each> all) {
  std::vector<std::optional<value_t<awaited_t<Each>>>> slots(all.size());
  scope tasks;
  for (std::size_t index = 0; index < all.size(); ++index)
    tasks.spawn(store(std::move(all[index]), slots[index]));
  co_await tasks.join();
  std::vector<value_t<awaited_t<Each>>> values;
  values.reserve(slots.size());
  for (auto &slot : slots) values.push_back(std::move(*slot));
  co_return values;
}

}  // namespace detail

/// The same over a range, whose elements it moves from now. Gives a vector of the values, in order.
template <std::ranges::input_range Range>
  requires awaitable<std::ranges::range_value_t<Range>>
auto when_all(Range &&range) {
  std::vector<std::ranges::range_value_t<Range>> all;
  std::ranges::move(range, std::back_inserter(all));
  return detail::await_each(std::move(all));
}

}  // namespace verbena
