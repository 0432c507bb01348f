#pragma once

#include <verbena/loop.h>
#include <verbena/remote_mr.h>

#include <array>
#include <chrono>
#include <span>
#include <string_view>
#include <vector>

// One connection measures one request, which the client gives as its user data. The server answers with a
// greeting. Then, for each phase, it sends an empty message when it is ready and another when it has taken
// every message. A last one says that all that it received was right; otherwise it closes the connection.
namespace bench {

enum class operation : std::uint8_t { send, send_imm, write, write_imm, read, fetch_add, compare_swap };

inline constexpr std::array<std::string_view, 7> operation_names{
    "send", "send-imm", "write", "write-imm", "read", "fetch-add", "compare-swap"};
inline constexpr std::array<std::string_view, 3> waiting_names{"adaptive", "busy-poll", "sleep"};

constexpr std::string_view name_of(operation what) {
  return operation_names.at(static_cast<std::size_t>(what));
}
constexpr std::string_view name_of(verbena::waiting how) {
  return waiting_names.at(static_cast<std::size_t>(how));
}

constexpr bool is_send(operation what) { return what <= operation::send_imm; }
constexpr bool is_atomic(operation what) { return what >= operation::fetch_add; }

enum class phase : std::uint8_t {
  check,    // Untimed: warms up, and checks every byte.
  latency,  // Reads the clock around each operation. A send is echoed.
  rate,     // Reads it only at the ends.
};

inline constexpr std::array phases{phase::check, phase::latency, phase::rate};

struct request {
  static constexpr std::uint32_t max_size = 64 << 20;
  static constexpr std::uint32_t max_depth = 256;
  static constexpr std::uint32_t max_in_flight = 128 << 20;  // size times depth
  static constexpr std::uint32_t max_count = 10'000'000;
  static constexpr std::chrono::minutes max_time{10};

  operation what = operation::send;
  std::uint32_t size = 8;
  std::uint32_t depth = 1;
  // Operations in each timed phase.
  std::uint32_t count = 0;

  std::uint32_t count_in(phase which) const {
    return which == phase::check ? std::max(count / 10, depth) : count;
  }
  // For each operation in flight. Sends have two, so that receives stay posted ahead while their buffers are
  // being sent back.
  std::uint32_t slots_each() const { return is_send(what) ? 2 : 1; }

  // Throws `std::invalid_argument` if it is beyond a limit.
  void check() const;
  std::vector<std::uint8_t> serialize() const;
  // Also checks it.
  static request parse(std::span<std::uint8_t const> bytes);
};

struct greeting {
  static constexpr std::size_t serialized_size = verbena::remote_mr::serialized_size + 1;

  // Slots of the request's size. If they are too few for its depth, the server could register no more, and
  // the client keeps fewer operations in flight.
  verbena::remote_mr slots;
  verbena::waiting waiting;

  std::vector<std::uint8_t> serialize() const;
  static greeting parse(std::span<std::uint8_t const> bytes);
};

}  // namespace bench
