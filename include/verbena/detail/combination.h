#pragma once

#include <tuple>
#include <vector>

#include <verbena/result.h>
#include <verbena/scope.h>

// What when_all and when_any share.
namespace verbena::detail {

// The parts of one combinator. Each starts at once, so those of a nested one come before its later siblings.
class combination {
 public:
  enum class until : std::uint8_t { all_have_ended, one_has_ended };

  // In a caller that is cancelled, so are its parts.
  combination(until ending, fiber const *caller);

  template <awaitable Work>
  void start(Work work, std::optional<value_t<awaited_t<Work>>> &into) {
    parts_.adopt(scope::launch(part<Work>(std::move(work), into, *this, started_++)).promise(), true);
  }

  // Leaves the failure for verdict().
  scope::joining join() { return {parts_, false}; }
  bool has_failed() const;
  // `kept` parts succeeded, and their effects could not be undone. Throws an exception that is no error.
  error verdict(std::size_t kept) { return *parts_.verdict(kept, true); }
  std::size_t winner() const { return *winner_; }
  std::optional<error> harm_to_losers() const { return parts_.last_with_effect_; }

 private:
  template <awaitable Work>
  class part : public awaiter<part<Work>> {
   public:
    part(Work work, std::optional<value_t<awaited_t<Work>>> &into, combination &whole, std::size_t index)
        : work_(std::move(work)), into_(into), whole_(whole), index_(index) {}

    bool suspend(std::coroutine_handle<> caller, fiber *chain) { return work_.suspend(caller, chain); }
    void await_resume() {
      if (auto const failure = failure_in(work_)) return whole_.parts_.fail(&*failure, nullptr);
      into_.emplace(value_of(work_));
      whole_.note_success(index_);
    }

   private:
    Work work_;
    std::optional<value_t<awaited_t<Work>>> &into_;
    combination &whole_;
    std::size_t index_;
  };

  void note_success(std::size_t index);

  until ending_;
  std::size_t started_ = 0;
  std::optional<std::size_t> winner_;
  scope parts_;
};

// Undoes the parts that have a value, and counts those that it could not. The last goes first, so that
// messages which go back to one queue keep their order.
class undoing {
 public:
  template <class... Undo, class Values>
  undoing(std::tuple<Undo...> const &undo, Values &values) {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      constexpr auto count = sizeof...(Index);
      (one(std::get<count - 1 - Index>(undo), std::get<count - 1 - Index>(values)), ...);
    }(std::index_sequence_for<Undo...>());
  }

  template <class Undo, class Values>
  undoing(std::vector<Undo> const &undo, Values &values) {
    for (auto index = undo.size(); index-- != 0;) one(undo[index], values[index]);
  }

  std::size_t kept = 0;

 private:
  template <class Undo, class Slot>
  void one(Undo const &undo, Slot &&slot) {
    if constexpr (std::same_as<Slot, std::optional<typename Undo::value> &>) {
      if (slot) one(undo, *slot);
    } else if constexpr (std::same_as<Slot, typename Undo::value &>) {
      kept += undo(slot) ? 0U : 1U;
    } else {
      ++kept;  // An element of a std::vector<bool>.
    }
  }
};

// How to undo one part.
template <awaitable Work>
class part_undo {
 public:
  using value = value_t<awaited_t<Work>>;

  explicit part_undo(Work const &work) : undo_(undoer_of(work)) {}
  bool operator()(value &given) const { return undo_(given); }

 private:
  decltype(undoer_of(std::declval<Work const &>())) undo_;
};

// A combinator's task, which one around it can undo.
template <class T, class Undo>
class [[nodiscard]] combined : public task<T> {
 public:
  combined(task<T> work, Undo undo) : task<T>(std::move(work)), undo_(std::move(undo)) {}

  auto undoer() const {
    return [undo = undo_](T &given) {
      if constexpr (requires { given.values; }) {
        return undoing(undo, given.values).kept == 0 && !given.interrupted;
      } else {
        return undoing(undo, given).kept == 0;
      }
    };
  }

 private:
  Undo undo_;
};

}  // namespace verbena::detail
