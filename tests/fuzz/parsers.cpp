// Gives the same bytes to every parser of what a peer or a person wrote. Each must refuse them with the right
// error, or give something that encodes back to them.
#include <verbena/remote_mr.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

#include "channel/wire.h"
#include "connect/address.h"
#include "connect/handshake.h"
#include "connect/private_data.h"
#include "rpc/protocol.h"

namespace {

using namespace verbena::detail;
using input = std::span<std::uint8_t const>;

void insist(bool holds) {
  if (!holds) std::abort();
}

void read_handshake(input bytes) {
  handshake::check_magic(bytes);
  if (bytes.size() < handshake::header_size) return;
  auto const header = handshake::parse_header(bytes.first<handshake::header_size>());
  insist(header.body_size <= handshake::longest_body);
  auto const body = bytes.subspan(handshake::header_size);
  auto const again = handshake::encode(header.what, handshake::parse_offer(body));
  insist(std::ranges::equal(input(again).subspan(handshake::header_size), body));
}

void read_address(input bytes) {
  auto const parsed = host_and_port::parse(std::string(bytes.begin(), bytes.end()));
  auto const host = parsed.host.find(':') != std::string::npos ? '[' + parsed.host + ']' : parsed.host;
  auto const again = host_and_port::parse(host + ':' + std::to_string(parsed.port));
  insist(again.host == parsed.host && again.port == parsed.port);
}

void read_region(input bytes) {
  auto const again = verbena::remote_mr::deserialize(bytes).serialize();
  insist(std::ranges::equal(again, bytes.first(again.size())));
}

void read_qp_address(input bytes) {
  if (bytes.size() < qp_address::serialized_size) return;
  auto const [address, announced] = qp_address::parse(bytes.first<qp_address::serialized_size>());
  auto const user_data = bytes.subspan(qp_address::serialized_size);
  std::vector<std::uint8_t> again;
  address.append_to(again, user_data);
  insist(std::ranges::equal(again, bytes) == (announced == user_data.size()));
}

void read_private_data(input bytes) {
  auto parsed = private_data::parse(bytes);
  insist(parsed.bytes.size() == bytes.size() && parsed.text().size() <= bytes.size());
  if (bytes.size() != static_cast<std::size_t>(private_data::message::request)) return;
  if (parsed.mtu) parsed.bytes.resize(bytes.size() - private_data::note_size);
  insist(std::ranges::equal(parsed.encode(private_data::message::request), bytes));
}

void read_channel_header(input bytes) {
  std::uint32_t immediate = 0;
  if (bytes.size() < sizeof immediate) return;
  std::memcpy(&immediate, bytes.data(), sizeof immediate);
  insist(wire::header::parse(immediate).encode() == immediate);
}

void read_channel_hello(input bytes) {
  auto const stated = wire::parse_hello(bytes);
  insist(wire::is_in_range(stated) && std::ranges::equal(wire::encode_hello(stated), bytes));
}

void read_channel_offer(input bytes) {
  constexpr std::size_t longest = 1 << 20;
  std::vector<verbena::remote_mr> ranges;
  insist(wire::parse_offer(bytes, longest, ranges) <= longest && ranges.size() <= wire::most_ranges);
  std::vector<std::uint8_t> again;
  for (auto const &each : ranges) std::ranges::copy(each.serialize(), std::back_inserter(again));
  insist(std::ranges::equal(again, bytes));
}

void read_channel_packed(input bytes) {
  constexpr std::size_t longest = 64;
  auto rest = std::as_bytes(bytes);
  for (auto count = wire::check_packed(rest, longest); count != 0; --count) {
    auto const size = first_record(rest).size();
    insist(size <= longest && length_size + size <= rest.size());
    rest = rest.subspan(length_size + size);
  }
  insist(rest.empty());
}

void read_channel_answers(input bytes) {
  std::vector<std::uint8_t> again;
  for (auto rest = bytes; !rest.empty();) wire::answer::consume_from(rest).append_to(again);
  insist(std::ranges::equal(again, bytes));
}

void read_channel_number(input bytes) {
  insist(std::ranges::equal(wire::encode_number(wire::parse_number(bytes)), bytes));
}

void read_greeting(input bytes) {
  auto const stated = protocol::parse_greeting(bytes);
  auto const again = protocol::encode_greeting(stated);
  insist(protocol::is_in_range(stated) && std::ranges::equal(again, bytes.first(again.size())));
  insist(protocol::least_charge(stated) != 0);
}

void read_call(input bytes) {
  auto body = std::as_bytes(bytes);
  auto const head = protocol::head::take_from(body);
  std::vector<std::byte> again;
  auto const add = [&](auto const &part) {
    std::ranges::copy(std::as_bytes(std::span(part)), std::back_inserter(again));
  };
  add(std::array{head.encode()});
  if (head.what == protocol::kind::request && head.detail != 0) {
    for (auto const &range : protocol::take_loan(body)) add(range.serialize());
  }
  add(body);
  insist(std::ranges::equal(again, std::as_bytes(bytes)));
}

void refusing_with(verbena::errc expected, void (*read)(input), input bytes) {
  try {
    read(bytes);
  } catch (verbena::error const &refusal) {
    insist(refusal.code() == expected);
    // What was read is quoted, so it cannot start a new line in a log or steer a terminal.
    insist(std::ranges::none_of(std::string_view(refusal.what()),
                                [](unsigned char each) { return each < ' '; }));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(std::uint8_t const *data, std::size_t size) {
  input const bytes(data, size);
  refusing_with(verbena::errc::bad_handshake, read_handshake, bytes);
  refusing_with(verbena::errc::bad_address, read_address, bytes);
  refusing_with(verbena::errc::out_of_bounds, read_region, bytes);
  refusing_with(verbena::errc::peer_violation, read_channel_header, bytes);
  refusing_with(verbena::errc::bad_handshake, read_channel_hello, bytes);
  refusing_with(verbena::errc::peer_violation, read_channel_offer, bytes);
  for (auto const read : {read_channel_packed, read_channel_answers, read_channel_number, read_call})
    refusing_with(verbena::errc::peer_violation, read, bytes);
  refusing_with(verbena::errc::bad_handshake, read_greeting, bytes);
  read_qp_address(bytes);
  read_private_data(bytes);
  return 0;
}
