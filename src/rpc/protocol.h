#pragma once

#include <endian.h>
#include <verbena/remote_mr.h>
#include <verbena/rpc/service.h>

#include <algorithm>

// The messages of calls, as docs/wire-formats.md lays them out. Parsers throw errc::peer_violation.
namespace verbena::detail::protocol {

using bytes = std::span<std::byte const>;

inline constexpr std::uint16_t version = 1;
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

// What precedes a message's body.
class head {
 public:
  static constexpr std::size_t shortest = 8;
  static constexpr std::size_t longest = 20 + 2 * remote_mr::serialized_size;

  head(kind what, std::uint32_t id, std::uint8_t detail = 0) {
    add(std::uint64_t{static_cast<std::uint8_t>(what)} << 56 | std::uint64_t{detail} << 48 | id);
  }
  void add(std::uint64_t number) { put(htobe64(number)); }
  void add(std::uint32_t number) { put(htobe32(number)); }
  void add(remote_mr const &range) {
    add(std::uint64_t{reinterpret_cast<std::uintptr_t>(range.addr())});
    add(std::uint64_t{range.length()});
    add(range.rkey());
  }
  bytes encoded() const { return {bytes_.data(), size_}; }

 private:
  void put(auto word) {
    std::memcpy(&bytes_[size_], &word, sizeof word);
    size_ += sizeof word;
  }

  std::array<std::byte, longest> bytes_;
  std::size_t size_ = 0;
};

struct message {
  explicit message(std::uint64_t first_word)
      : what(static_cast<kind>(first_word >> 56)),
        detail(static_cast<std::uint8_t>(first_word >> 48)),
        id(static_cast<std::uint32_t>(first_word)) {}

  kind what;
  std::uint8_t detail;
  std::uint32_t id;
  std::uint32_t types = 0;   // of a request
  std::uint64_t method = 0;  // of a request
  std::uint64_t offset = 0;  // of what is pushed
  remote_mr into;
  remote_mr from;
  bytes copied_from;
  bytes body;
};

message parse(bytes whole);

// Of a channel's message.
constexpr std::size_t longest_message(rpc::client_limits const &limits) {
  return head::longest + longest_copied_bulk + std::max(limits.longest, longest_failure);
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
