#include "rpc/protocol.h"

#include "base/big_endian.h"
#include "base/errors.h"

namespace verbena::detail::protocol {
namespace {

constexpr std::array<std::uint8_t, 4> greeting_magic{'V', 'R', 'B', 'R'};
constexpr std::size_t greeting_size = 26;

}  // namespace

void refuse(char const *what) {
  throw failure(errc::peer_violation, "the peer sent a message of calls that {}", what);
}

loan::loan(message &request) : flags(request.detail) {
  if (flags > (has_bulk | copies_into | copies_from)) refuse("has unknown flags");
  for (auto const &[range, flag] : {std::pair(&into, copies_into), std::pair(&from, copies_from)}) {
    auto const serialized = take(request.body, remote_mr::serialized_size);
    try {
      *range = remote_mr::deserialize(serialized);
    } catch (error const &) {
      refuse("lends something that is no range");
    }
    if ((flags & flag) != 0 && range->length() > longest_copied_bulk) refuse("copies too much bulk data");
  }
  auto const copied = take(request.body, (flags & copies_from) != 0 ? from.length() : 0);
  copied_from.assign(copied.begin(), copied.end());
}

bool is_in_range(rpc::client_limits const &limits) {
  return limits.calls != 0 && limits.calls <= most_calls && limits.bytes >= limits.calls &&
         limits.longest <= std::min(limits.bytes, std::size_t{1} << 30);
}

std::vector<std::uint8_t> encode_greeting(rpc::client_limits const &limits) {
  std::vector<std::uint8_t> greeting(greeting_magic.begin(), greeting_magic.end());
  append(greeting, version);
  append(greeting, limits.calls);
  append(greeting, std::uint64_t{limits.bytes});
  append(greeting, std::uint64_t{limits.longest});
  return greeting;
}

rpc::client_limits parse_greeting(std::span<std::uint8_t const> greeting) {
  auto const size = greeting.size();
  if (size < greeting_magic.size() + sizeof version || !std::ranges::equal(greeting.first(4), greeting_magic))
    throw failure(errc::bad_handshake, "the peer has opened a channel, but not for calls");
  greeting = greeting.subspan(greeting_magic.size());
  if (auto const theirs = consume<std::uint16_t>(greeting); theirs != version) {
    throw failure(errc::bad_handshake, "the peer's calls speak version {}, and these {}: upgrade the older",
                  theirs, version);
  }
  if (size != greeting_size)
    throw failure(errc::bad_handshake, "the peer's greeting has {} bytes, not {}", size, greeting_size);
  rpc::client_limits const stated{consume<std::uint32_t>(greeting), consume<std::uint64_t>(greeting),
                                  consume<std::uint64_t>(greeting)};
  if (!is_in_range(stated)) {
    throw failure(errc::bad_handshake,
                  "the peer states limits of {} calls, {} bytes and {} for each, which are out of range",
                  stated.calls, stated.bytes, stated.longest);
  }
  return stated;
}

}  // namespace verbena::detail::protocol

void verbena::detail::throw_wrong_size(std::size_t given, std::size_t wanted) {
  throw std::length_error(fmt::format("it has {} bytes, not {}", given, wanted));
}
