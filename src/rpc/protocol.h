#pragma once

#include <endian.h>
#include <verbena/remote_mr.h>
#include <verbena/rpc/service.h>

#include <algorithm>

// The messages of calls, as docs/wire-formats.md lays them out. Parsers throw errc::peer_violation.
namespace verbena::detail::protocol {

using bytes = std::span<std::byte const>;

inline constexpr std::uint16_t version = 2;
inline constexpr std::uint32_t most_calls = 1 << 16;
inline constexpr std::size_t longest_failure = 1024;
// Where lending would cost a registration, bulk memory up to this size is copied instead.
inline constexpr std::size_t longest_copied_bulk = std::size_t{32} << 10;

enum class kind : std::uint8_t { request = 1, cancel, reply, reply_part, failure, released, pushed, probe };
enum class fault : std::uint8_t {
  unknown_method = 1,
  wrong_type,
  request_too_long,
  reply_too_long,
  thrown,
  cancelled,
  stopping,
  cut_off
};
// A request's flags.
inline constexpr std::uint8_t has_bulk = 1;
inline constexpr std::uint8_t copies_into = 2;
inline constexpr std::uint8_t copies_from = 4;
// A cancellation's.
inline constexpr std::uint8_t for_deadline = 1;

// An id names a slot, and how often that has been used.
constexpr std::uint32_t slot_of(std::uint32_t id) { return id % most_calls; }

// A kind, a detail and an id begin every message. A request goes on with its method and its types.
inline constexpr std::size_t head_size = 6;
inline constexpr std::size_t request_head_size = 16;

class head {
 public:
  head(kind what, std::uint32_t id, std::uint8_t detail = 0, std::uint64_t method = 0,
       std::uint32_t types = 0)
      : words_{htobe64(std::uint64_t{static_cast<std::uint8_t>(what)} << 56 | std::uint64_t{detail} << 48 |
                       std::uint64_t{id} << 16 | method >> 32),
               htobe64(method << 32 | types)},
        size_(what == kind::request ? request_head_size : head_size) {}

  bytes encoded() const { return std::as_bytes(std::span(&words_, 1)).first(size_); }

 private:
  // Stored at once, since a wide load of what has just been stored in parts would stall.
  [[gnu::vector_size(16)]] std::uint64_t words_;
  std::size_t size_;
};

[[noreturn]] void refuse(char const *what);

inline bytes take(bytes &rest, std::size_t size) {
  if (rest.size() < size) refuse("is cut short");
  return std::exchange(rest, rest.subspan(size)).first(size);
}

template <class Word>
Word take_word(bytes &rest) {
  Word word;
  std::memcpy(&word, take(rest, sizeof word).data(), sizeof word);
  if constexpr (sizeof word == 2) return be16toh(word);
  if constexpr (sizeof word == 4) return be32toh(word);
  if constexpr (sizeof word == 8) return be64toh(word);
  return word;
}

struct message {
  [[gnu::always_inline]] explicit message(bytes whole) : body(whole) {
    what = static_cast<kind>(take_word<std::uint8_t>(body));
    detail = take_word<std::uint8_t>(body);
    id = take_word<std::uint32_t>(body);
    if (what < kind::request || what > kind::probe) refuse("is of no known kind");
    if (what == kind::failure && (detail == 0 || fault{detail} > fault::cut_off))
      refuse("names no known failure");
    if (what == kind::failure && body.size() > longest_failure) refuse("has too long a text");
    if (what != kind::request) return;
    method = std::uint64_t{take_word<std::uint16_t>(body)} << 32;
    method |= take_word<std::uint32_t>(body);
    types = take_word<std::uint32_t>(body);
  }

  kind what;
  std::uint8_t detail;
  std::uint32_t id;
  std::uint32_t types = 0;
  std::uint64_t method = 0;
  bytes body;
};

// What a request with flags has lent.
struct loan {
  // Takes it from the start of the body.
  explicit loan(message &request);

  std::uint8_t flags;
  remote_mr into;
  remote_mr from;
  std::vector<std::byte> copied_from;
};

// Of a channel's message.
constexpr std::size_t longest_message(rpc::client_limits const &limits) {
  return request_head_size + 2 * remote_mr::serialized_size + longest_copied_bulk +
         std::max(limits.longest, longest_failure);
}

// What a request takes of `limits.bytes`. No less than a call's share, so that one count bounds both.
inline std::size_t charge_for(std::size_t request, rpc::client_limits const &limits) {
  return std::clamp(request, (limits.bytes - 1) / limits.calls + 1, limits.bytes);
}

bool is_in_range(rpc::client_limits const &limits);
// Each end's first message. A client's limits mean nothing. The parser throws errc::bad_handshake.
std::vector<std::uint8_t> encode_greeting(rpc::client_limits const &limits);
rpc::client_limits parse_greeting(std::span<std::uint8_t const> greeting);

}  // namespace verbena::detail::protocol
