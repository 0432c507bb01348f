#include "rpc/protocol.h"

#include "base/big_endian.h"
#include "base/errors.h"

namespace verbena::detail::protocol {
namespace {

constexpr std::array<std::uint8_t, 4> greeting_magic{'V', 'R', 'B', 'R'};
constexpr std::size_t greeting_size = 26;

[[noreturn, gnu::noinline]] void refuse(char const *what) {
  throw failure(errc::peer_violation, "the peer sent a message of calls that {}", what);
}

bytes take(bytes &rest, std::size_t size) {
  if (rest.size() < size) refuse("is cut short");
  return std::exchange(rest, rest.subspan(size)).first(size);
}

template <class Word>
Word take_word(bytes &rest) {
  Word word;
  std::memcpy(&word, take(rest, sizeof word).data(), sizeof word);
  return static_cast<Word>(sizeof word == 8 ? be64toh(word) : be32toh(static_cast<std::uint32_t>(word)));
}

void take_bulk(message &request, bytes &rest) {
  auto const into = take(rest, remote_mr::serialized_size);
  auto const from = take(rest, remote_mr::serialized_size);
  try {
    request.into = remote_mr::deserialize(into);
    request.from = remote_mr::deserialize(from);
  } catch (error const &) {
    refuse("lends something that is no range");
  }
  auto const copied = [&](std::uint8_t flag, remote_mr const &range) {
    auto const length = (request.detail & flag) != 0 ? range.length() : 0;
    return length <= longest_copied_bulk ? length : (refuse("copies too much bulk data"), 0);
  };
  copied(copies_into, request.into);
  request.copied_from = take(rest, copied(copies_from, request.from));
}

}  // namespace

message parse(bytes whole) {
  auto const first = take_word<std::uint64_t>(whole);
  message parsed(first);
  if (parsed.what < kind::request || parsed.what > kind::probe || (first >> 32 & 0xffff) != 0)
    refuse("is of no known kind");
  if (parsed.what == kind::request) {
    parsed.method = take_word<std::uint64_t>(whole);
    parsed.types = take_word<std::uint32_t>(whole);
    if (parsed.detail > (has_bulk | copies_into | copies_from)) refuse("has unknown flags");
    if (parsed.detail != 0) take_bulk(parsed, whole);
  } else if (parsed.what == kind::pushed) {
    parsed.offset = take_word<std::uint64_t>(whole);
  } else if (parsed.what == kind::failure) {
    auto const cause = static_cast<fault>(parsed.detail);
    if (cause < fault::unknown_method || cause > fault::cut_off) refuse("names no known failure");
    if (whole.size() > longest_failure) refuse("has too long a text");
  }
  parsed.body = whole;
  return parsed;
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
