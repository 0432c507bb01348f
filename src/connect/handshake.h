#pragma once

#include <verbena/connect.h>

#include "verbs/qp_address.h"

// The TCP handshake's messages. docs/wire-formats.md describes them. Parsers throw errc::bad_handshake.
namespace verbena::detail::handshake {

inline constexpr std::uint16_t version = 2;
inline constexpr std::size_t magic_size = 4;
inline constexpr std::size_t header_size = 11;
inline constexpr std::size_t terms_size = 13;
inline constexpr std::size_t longest_body =
    terms_size + qp_address::serialized_size + connection_options::max_user_data;

enum class kind : std::uint8_t { request = 1, reply = 2, refusal = 3 };

// Single bytes, after the messages.
enum class signal : std::uint8_t { ready = 'R', closed = 'C', failed = 'F' };

struct header {
  kind what;
  std::size_t body_size;
};

// The body of a request or a reply.
struct offer {
  std::uint8_t link_layer = 0;
  std::uint32_t mtu = 0;
  std::uint8_t outgoing_reads = 0;
  std::uint8_t incoming_reads = 0;
  qp_address address;
  std::vector<std::uint8_t> user_data;
  std::uint64_t soft_fabric = 0;
};

std::vector<std::uint8_t> encode(kind what, offer const &terms);
std::vector<std::uint8_t> encode_refusal(std::string_view reason);

// Takes as many of the first bytes as have come.
void check_magic(std::span<std::uint8_t const> first);
header parse_header(std::span<std::uint8_t const, header_size> bytes);
offer parse_offer(std::span<std::uint8_t const> body);

}  // namespace verbena::detail::handshake
