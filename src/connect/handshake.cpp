#include "connect/handshake.h"

#include <fmt/ranges.h>

#include <array>

#include "base/errors.h"
#include "verbs/mtu.h"

namespace verbena::detail::handshake {
namespace {

constexpr std::array<std::uint8_t, magic_size> magic{'V', 'R', 'B', 'N'};
constexpr std::size_t longest_reason = 1024;

std::vector<std::uint8_t> start_message(kind what, std::size_t body_size) {
  std::vector<std::uint8_t> bytes;
  bytes.reserve(header_size + body_size);
  for (auto const byte : magic) append(bytes, byte);
  append(bytes, version);
  append(bytes, static_cast<std::uint8_t>(what));
  append(bytes, static_cast<std::uint32_t>(body_size));
  return bytes;
}

}  // namespace

std::vector<std::uint8_t> encode(kind what, offer const &terms) {
  auto bytes = start_message(what, terms_size + qp_address::serialized_size + terms.user_data.size());
  append(bytes, terms.link_layer);
  append(bytes, static_cast<std::uint16_t>(terms.mtu));
  append(bytes, terms.outgoing_reads);
  append(bytes, terms.incoming_reads);
  append(bytes, terms.soft_fabric);
  terms.address.append_to(bytes, terms.user_data);
  return bytes;
}

std::vector<std::uint8_t> encode_refusal(std::string_view reason) {
  reason = reason.substr(0, longest_reason);
  auto bytes = start_message(kind::refusal, reason.size());
  for (auto const character : reason) append(bytes, static_cast<std::uint8_t>(character));
  return bytes;
}

void check_magic(std::span<std::uint8_t const> first) {
  first = first.first(std::min(first.size(), magic.size()));
  if (std::ranges::equal(first, std::span(magic).first(first.size()))) return;
  throw failure(errc::bad_handshake,
                "the handshake is foreign: it starts with the bytes {:02x}, not with Verbena's \"VRBN\"",
                fmt::join(first, " "));
}

header parse_header(std::span<std::uint8_t const, header_size> bytes) {
  check_magic(bytes);
  std::span<std::uint8_t const> rest = bytes.subspan<magic_size>();
  if (auto const theirs = consume<std::uint16_t>(rest); theirs != version) {
    throw failure(errc::bad_handshake, "the handshake is foreign: its version is {}, and this end speaks {}",
                  theirs, version);
  }
  auto const what = consume<std::uint8_t>(rest);
  if (what == 0 || what > static_cast<std::uint8_t>(kind::refusal)) {
    throw failure(errc::bad_handshake, "the handshake is foreign: no message is of kind {}", what);
  }
  header const parsed{static_cast<kind>(what), consume<std::uint32_t>(rest)};
  if (auto const most = parsed.what == kind::refusal ? longest_reason : longest_body;
      parsed.body_size > most) {
    throw failure(errc::bad_handshake,
                  "the handshake is oversized: it announces {} bytes, and the limit is {}", parsed.body_size,
                  most);
  }
  return parsed;
}

offer parse_offer(std::span<std::uint8_t const> body) {
  if (constexpr auto least = terms_size + qp_address::serialized_size; body.size() < least) {
    throw failure(errc::bad_handshake, "the handshake is truncated: its body has {} bytes of at least {}",
                  body.size(), least);
  }
  offer parsed;
  parsed.link_layer = consume<std::uint8_t>(body);
  parsed.mtu = consume<std::uint16_t>(body);
  parsed.outgoing_reads = consume<std::uint8_t>(body);
  parsed.incoming_reads = consume<std::uint8_t>(body);
  parsed.soft_fabric = consume<std::uint64_t>(body);
  auto const [address, announced] = qp_address::parse(body.first<qp_address::serialized_size>());
  body = body.subspan(qp_address::serialized_size);
  if (announced != body.size()) {
    throw failure(errc::bad_handshake,
                  "the handshake is malformed: it announces {} bytes of user data and has {}", announced,
                  body.size());
  }
  if (!is_mtu(parsed.mtu) || (address.number | address.psn) >> 24 != 0) {
    throw failure(errc::bad_handshake,
                  "the handshake is malformed: no QP has MTU {}, number {:#x} and PSN {:#x}", parsed.mtu,
                  address.number, address.psn);
  }
  parsed.address = address;
  parsed.user_data.assign(body.begin(), body.end());
  return parsed;
}

}  // namespace verbena::detail::handshake
