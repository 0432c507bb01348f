#include "rpc/protocol.h"

#include "base/big_endian.h"
#include "base/errors.h"

namespace verbena::detail::protocol {

constexpr std::uint32_t magic = 0x56524252;  // "VRBR"

void refuse(char const *what) {
  throw failure(errc::peer_violation, "the peer sent a message of calls that {}", what);
}

std::array<remote_mr, 2> take_loan(bytes &request) try {
  auto const into = remote_mr::deserialize(request);
  auto const from = remote_mr::deserialize(request.subspan(remote_mr::serialized_size));
  request = request.subspan(loan_size);
  return {into, from};
} catch (error const &) {
  refuse("lends something that is no range");
}

bool is_in_range(rpc::client_limits const &limits) {
  return limits.calls != 0 && limits.calls <= most_calls && limits.bytes >= limits.calls &&
         limits.longest <= std::min(limits.bytes, std::size_t{1} << 30);
}

std::vector<std::uint8_t> encode_greeting(rpc::client_limits const &limits) {
  std::vector<std::uint8_t> greeting;
  append(greeting, magic, version, limits.calls, std::uint64_t{limits.bytes}, std::uint64_t{limits.longest});
  return greeting;
}

rpc::client_limits parse_greeting(std::span<std::uint8_t const> greeting) {
  if (greeting.size() < 26 || consume<std::uint32_t>(greeting) != magic)
    throw failure(errc::bad_handshake, "the peer has a connection, but not for calls");
  if (auto const theirs = consume<std::uint16_t>(greeting); theirs != version) {
    throw failure(errc::bad_handshake, "the peer's calls speak version {}, and these {}: upgrade the older",
                  theirs, version);
  }
  rpc::client_limits const stated{consume<std::uint32_t>(greeting), consume<std::uint64_t>(greeting),
                                  consume<std::uint64_t>(greeting)};
  if (!is_in_range(stated))
    throw failure(errc::bad_handshake, "the peer states limits that are out of range");
  return stated;
}

}  // namespace verbena::detail::protocol
