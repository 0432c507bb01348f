#pragma once

#include <endian.h>
#include <verbena/channel.h>

#include <algorithm>
#include <cstring>
#include <vector>

// A channel's frames, as docs/wire-formats.md lays them out. A parser checks all that one frame can show, and
// unless it says otherwise throws errc::peer_violation.
namespace verbena::detail::wire {

inline constexpr std::uint16_t version = 3;

// The range of the options. A hello of any version fits the least buffer.
inline constexpr std::size_t least_small = 64;
inline constexpr std::size_t most_small = std::size_t{1} << 20;
inline constexpr std::uint32_t most_window = 4096;

inline constexpr std::size_t longest_in_parts = std::size_t{64} << 10;
inline constexpr std::size_t most_ranges = 16;
inline constexpr std::uint32_t most_open_offers = 4;

// Two for each credit, and some for the notices, which need none: a withdrawal for each open offer and for
// each that has just been answered, a closing and an end.
constexpr std::uint32_t receives_for(std::uint32_t window) {
  return 2 * window + 2 * std::min(window, most_open_offers) + 2;
}

using body = std::span<std::uint8_t const>;

enum class kind : std::uint8_t { hello = 1, message, packed, part, offer, credit, withdrawal, closing, end };

[[noreturn]] void refuse_header(std::uint32_t word);

// It travels as the immediate, so that a lone message's bytes are all the caller's.
struct header {
  kind what;
  std::uint16_t credits = 0;

  std::uint32_t encode() const {
    return htobe32(std::uint32_t{static_cast<std::uint8_t>(what)} << 24 | credits);
  }

  static header parse(std::uint32_t immediate) {
    auto const word = be32toh(immediate);
    auto const what = static_cast<kind>(word >> 24);
    if (what < kind::hello || what > kind::end || (word & 0x00ff0000) != 0) [[unlikely]]
      refuse_header(word);
    return {what, static_cast<std::uint16_t>(word)};
  }
};

// Gives how many messages it holds.
std::uint32_t check_packed(std::span<std::byte const> bytes, std::size_t longest);

bool is_in_range(channel_options const &options);

std::vector<std::uint8_t> encode_hello(channel_options const &options);
// Throws errc::bad_handshake.
channel_options parse_hello(body bytes);

// An offer's body is serialized regions. Gives the sum of their lengths.
std::size_t parse_offer(body bytes, std::size_t longest, std::vector<remote_mr> &ranges);

// What became of an offer, by its number. A credit frame's body is any count of these.
struct answer {
  static constexpr std::size_t size = 5;

  void append_to(std::vector<std::uint8_t> &bytes) const;
  static answer consume_from(body &bytes);

  std::uint32_t number;
  bool was_read;
};

// The body of a withdrawal or an end, which is one number.
std::vector<std::uint8_t> encode_number(std::uint64_t number);
std::uint64_t parse_number(body bytes);

}  // namespace verbena::detail::wire
