#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>

namespace soft::shm {

// Copies that may race with a change. The reader learns of that afterwards, and throws its copy away.
template <class T>
using words_of = std::array<std::uint64_t, sizeof(T) / sizeof(std::uint64_t)>;

template <class T>
class racy {
 public:
  // Acquire keeps the reader's second look behind these loads, and pairs with the release below.
  T load() const {
    words_of<T> copy;
    for (std::size_t index = 0; index < copy.size(); ++index)
      copy[index] = words_[index].load(std::memory_order_acquire);
    return std::bit_cast<T>(copy);
  }
  void store(T const &value) {
    auto const copy = std::bit_cast<words_of<T>>(value);
    for (std::size_t index = 0; index < copy.size(); ++index)
      words_[index].store(copy[index], std::memory_order_release);
  }

 private:
  std::array<std::atomic<std::uint64_t>, std::tuple_size_v<words_of<T>>> words_;
};

// One publication of a row: its value, above which a count tells it from every other.
struct edition {
  std::uint32_t value() const { return static_cast<std::uint32_t>(version); }
  bool stands() const { return row->load() == version; }
  // For a peer. It changes nothing if the owner has come first.
  void withdraw() const {
    auto expected = version;
    row->compare_exchange_strong(expected, (version | UINT32_MAX) + 1);
  }

  std::atomic<std::uint64_t> *row;
  std::uint64_t version;
};

// A row that its owner publishes under a value, and others read without ever waiting or being waited for.
template <class T>
class versioned {
 public:
  struct snapshot : T, edition {};

  // Nothing while it is withdrawn or changing.
  std::optional<snapshot> read() {
    edition const seen{&version_, version_.load()};
    if (seen.value() == 0) return std::nullopt;
    snapshot const copy{body_.load(), seen};
    return seen.stands() ? std::optional(copy) : std::nullopt;
  }
  // 0 while withdrawn.
  std::uint32_t value() const { return static_cast<std::uint32_t>(version_.load()); }

  void withdraw() { version_ = (version_ | UINT32_MAX) + 1; }
  void publish(std::uint32_t value, T const &body) {
    withdraw();
    body_.store(body);
    version_ |= value;
  }

 private:
  std::atomic<std::uint64_t> version_;
  racy<T> body_;
};

}  // namespace soft::shm
