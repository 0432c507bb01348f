#pragma once

#include <endian.h>
#include <verbena/rpc/service.h>

#include <cstring>

// The messages of calls, as docs/wire-formats.md lays them out.
namespace verbena::detail::protocol {

using bytes = std::span<std::byte const>;

inline constexpr std::uint16_t version = 3;
inline constexpr std::uint32_t most_calls = 1 << 16;
inline constexpr std::size_t longest_failure = 1024;
inline constexpr std::size_t loan_size = 2 * remote_mr::serialized_size;

enum class kind : std::uint8_t { request = 1, cancel, reply, failure, released, probe, part };
enum class fault : std::uint8_t {
  no_method = 1,
  wrong_type,
  long_request,
  long_reply,
  thrown,
  stopping,
  cut_off
};

// Throws errc::peer_violation.
[[noreturn]] void refuse(char const *what);

struct head {
  // Stored at once, since a wide load of what has just been stored in parts would stall.
  using words [[gnu::vector_size(16)]] = std::uint64_t;

  words encode() const {
    return words{
        htobe64(std::uint64_t{static_cast<std::uint8_t>(what)} << 56 | std::uint64_t{detail} << 48 | method),
        htobe64(std::uint64_t{id} << 32 | types)};
  }
  [[gnu::always_inline]] static head take_from(bytes &message) {
    words given;
    if (message.size() < sizeof given) refuse("is cut short");
    std::memcpy(&given, std::exchange(message, message.subspan(sizeof given)).data(), sizeof given);
    std::uint64_t const first = be64toh(given[0]);
    std::uint64_t const second = be64toh(given[1]);
    return {static_cast<kind>(first >> 56), static_cast<std::uint32_t>(second >> 32),
            static_cast<std::uint8_t>(first >> 48), first << 16 >> 16, static_cast<std::uint32_t>(second)};
  }

  kind what;
  std::uint32_t id = 0;
  std::uint8_t detail = 0;  // A request has a loan, a cancellation is for a deadline, or a failure's fault.
  std::uint64_t method = 0;
  std::uint32_t types = 0;
};

// The caller's `into` and `from`, at the start of a request.
std::array<remote_mr, 2> take_loan(bytes &request);

// What a request takes of `limits.bytes`. No less than a call's share, so that one count bounds both.
inline std::size_t least_charge(rpc::client_limits const &limits) {
  return (limits.bytes - 1) / limits.calls + 1;
}

bool is_in_range(rpc::client_limits const &limits);
// Each end's user data. A client's limits mean nothing. The parser throws errc::bad_handshake.
std::vector<std::uint8_t> encode_greeting(rpc::client_limits const &limits);
rpc::client_limits parse_greeting(std::span<std::uint8_t const> greeting);

}  // namespace verbena::detail::protocol
