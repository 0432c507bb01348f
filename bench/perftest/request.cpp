#include "request.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <cstring>
#include <stdexcept>

namespace bench {
namespace {

// The protocol's name and version, the operation, size, depth and count; each big-endian.
using words = std::array<std::uint32_t, 5>;
constexpr std::uint32_t protocol = 0x76626e31;  // "vbn1"

void check_range(std::string_view what, std::uint64_t value, std::uint64_t least, std::uint64_t most) {
  if (value < least || value > most)
    throw std::invalid_argument(fmt::format("{} is {}, but must be from {} to {}", what, value, least, most));
}

}  // namespace

void request::check() const {
  check_range("the size", size, is_atomic(what) ? 8 : 1, is_atomic(what) ? 8 : max_size);
  check_range("the depth", depth, 1, max_depth);
  check_range("the size times the depth", std::uint64_t{size} * depth, 1, max_in_flight);
  check_range("the count", count, depth, max_count);
}

std::vector<std::uint8_t> request::serialize() const {
  words fields{protocol, static_cast<std::uint32_t>(what), size, depth, count};
  for (auto &field : fields) field = htonl(field);
  std::vector<std::uint8_t> bytes(sizeof fields);
  std::memcpy(bytes.data(), fields.data(), sizeof fields);
  return bytes;
}

request request::parse(std::span<std::uint8_t const> bytes) {
  words fields{};
  if (bytes.size() >= sizeof fields) std::memcpy(fields.data(), bytes.data(), sizeof fields);
  for (auto &field : fields) field = ntohl(field);
  if (fields[0] != protocol) throw std::invalid_argument("the client is not this version of `verbena bench`");
  check_range("the operation", fields[1], 0, operation_names.size() - 1);
  request const asked{static_cast<operation>(fields[1]), fields[2], fields[3], fields[4]};
  asked.check();
  return asked;
}

std::vector<std::uint8_t> greeting::serialize() const {
  auto bytes = slots.serialize();
  bytes.push_back(static_cast<std::uint8_t>(waiting));
  return bytes;
}

greeting greeting::parse(std::span<std::uint8_t const> bytes) {
  if (bytes.size() != serialized_size || bytes.back() >= waiting_names.size())
    throw std::runtime_error("the server is not this version of `verbena bench`");
  return {verbena::remote_mr::deserialize(bytes), static_cast<verbena::waiting>(bytes.back())};
}

}  // namespace bench
