#pragma once

#include <endian.h>
#include <verbena/channel.h>

#include <vector>

// A channel's frames, as docs/wire-formats.md lays them out. A parser checks all that one frame can show.
namespace verbena::detail::wire {

inline constexpr std::uint16_t version = 2;

// The range of the options. A hello of any version fits the least buffer.
inline constexpr std::size_t least_small = 64;
inline constexpr std::size_t most_small = std::size_t{1} << 20;
inline constexpr std::uint32_t most_window = 4096;

inline constexpr std::size_t longest_in_parts = std::size_t{64} << 10;

enum class kind : std::uint8_t { hello = 1, message, rendezvous, credit, end, part };

[[noreturn]] void refuse_header(std::uint32_t word);

// It travels as the immediate, so that a message's bytes are all the caller's.
struct header {
  kind what;
  std::uint16_t credits = 0;

  std::uint32_t encode() const {
    return htobe32(std::uint32_t{static_cast<std::uint8_t>(what)} << 24 | credits);
  }

  // Throws errc::peer_violation.
  static header parse(std::uint32_t immediate) {
    auto const word = be32toh(immediate);
    header const parsed{static_cast<kind>(word >> 24), static_cast<std::uint16_t>(word)};
    if (parsed.what < kind::hello || parsed.what > kind::part || (word & 0x00ff0000) != 0) [[unlikely]]
      refuse_header(word);
    return parsed;
  }
};

inline bool has_header(ibv_wc const &completion) {
  return VERBENA_DETAIL_LIKELY(completion.opcode == IBV_WC_RECV &&
                               (completion.wc_flags & IBV_WC_WITH_IMM) != 0);
}

bool is_in_range(channel_options const &options);

std::vector<std::uint8_t> encode_hello(channel_options const &options);
// Throws errc::bad_handshake.
channel_options parse_hello(std::span<std::uint8_t const> body);

// A rendezvous request's body is a serialized region. Throws errc::peer_violation.
remote_mr parse_rendezvous(std::span<std::uint8_t const> body, std::size_t longest);

}  // namespace verbena::detail::wire
