#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace soft::shm {

// Numbers that anybody may add and one owner takes. Adding never waits, and adding again makes up for an
// adder that was stopped half way. Numbers that are `size` apart share a bit.
class ready_set {
 public:
  static constexpr std::uint32_t size = 64 * 64;

  void add(std::uint32_t number) {
    set(words_[number / 64 % 64], number % 64);
    set(summary_, number / 64 % 64);
  }

  // 0 while it is empty.
  [[gnu::always_inline]] std::uint64_t summary() const { return summary_.load(); }

  void take_all(auto each) {
    for (auto words = take(summary_); words != 0; words &= words - 1) {
      auto const word = static_cast<std::uint32_t>(std::countr_zero(words));
      for (auto bits = take(words_[word]); bits != 0; bits &= bits - 1)
        each(64 * word + static_cast<std::uint32_t>(std::countr_zero(bits)));
    }
  }

 private:
  using word_type = std::atomic<std::uint64_t>;

  static void set(word_type &word, std::uint32_t bit) {
    if ((word.load() >> bit & 1) == 0) word |= std::uint64_t{1} << bit;
  }
  static std::uint64_t take(word_type &word) { return word.load() == 0 ? 0 : word.exchange(0); }

  word_type summary_;
  std::array<word_type, 64> words_;
};

}  // namespace soft::shm
