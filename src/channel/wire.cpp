#include "channel/wire.h"

#include <algorithm>
#include <array>

#include "base/big_endian.h"
#include "base/errors.h"

namespace verbena::detail::wire {
namespace {

constexpr std::array<std::uint8_t, 4> magic{'V', 'R', 'B', 'C'};
constexpr std::size_t hello_size = 20;

}  // namespace

void refuse_header(std::uint32_t word) {
  throw failure(errc::peer_violation, "the peer sent a frame of no known kind: its header is {:#010x}", word);
}

std::uint32_t check_packed(std::span<std::byte const> bytes, std::size_t longest) {
  // The walk would miss the cache one line after another.
  for (std::size_t offset = 0; offset < bytes.size(); offset += 64) __builtin_prefetch(&bytes[offset]);
  for (std::uint32_t count = 1;; ++count) {
    auto const length = bytes.size() >= length_size ? first_record(bytes).size() : bytes.size();
    if (length > longest || length_size + length > bytes.size()) {
      throw failure(errc::peer_violation,
                    "the last {} bytes of the peer's packed frame begin with no whole message of up to {}",
                    bytes.size(), longest);
    }
    bytes = bytes.subspan(length_size + length);
    if (bytes.empty()) return count;
  }
}

bool is_in_range(channel_options const &options) {
  return options.window != 0 && options.window <= most_window && options.small >= least_small &&
         options.small <= most_small;
}

std::vector<std::uint8_t> encode_hello(channel_options const &options) {
  std::vector<std::uint8_t> bytes(magic.begin(), magic.end());
  append(bytes, version, static_cast<std::uint16_t>(options.window),
         static_cast<std::uint32_t>(options.small), std::uint64_t{options.longest});
  return bytes;
}

channel_options parse_hello(body bytes) {
  auto const size = bytes.size();
  if (size < magic.size() + sizeof version || !std::ranges::equal(bytes.first(magic.size()), magic))
    throw failure(errc::bad_handshake,
                  "the peer's first message is not a channel's hello: both ends must open one");
  bytes = bytes.subspan(magic.size());
  if (auto const theirs = consume<std::uint16_t>(bytes); theirs != version) {
    throw failure(errc::bad_handshake,
                  "the peer's channel speaks version {}, and this one {}: upgrade the older", theirs,
                  version);
  }
  if (size != hello_size)
    throw failure(errc::bad_handshake, "the peer's hello has {} bytes, not {}", size, hello_size);
  channel_options stated;
  stated.window = consume<std::uint16_t>(bytes);
  stated.small = consume<std::uint32_t>(bytes);
  stated.longest = consume<std::uint64_t>(bytes);
  if (!is_in_range(stated)) {
    throw failure(
        errc::bad_handshake,
        "the peer states a window of {} and small messages of {} bytes: the ranges are 1 to {} and {} to {}",
        stated.window, stated.small, most_window, least_small, most_small);
  }
  return stated;
}

std::size_t parse_offer(body bytes, std::size_t longest, std::vector<remote_mr> &ranges) {
  constexpr auto each = remote_mr::serialized_size;
  if (bytes.empty() || bytes.size() % each != 0 || bytes.size() > most_ranges * each) {
    throw failure(errc::peer_violation, "the peer's offer has {} bytes, which are not 1 to {} regions",
                  bytes.size(), most_ranges);
  }
  std::size_t total = 0;
  for (ranges.clear(); !bytes.empty(); bytes = bytes.subspan(each)) {
    try {
      ranges.push_back(remote_mr::deserialize(bytes));
    } catch (error const &wrong) {
      throw failure(errc::peer_violation, "the peer's offer has something that is no range: {}",
                    wrong.what());
    }
    auto const length = ranges.back().length();
    if (length == 0 || length > longest - total) {
      throw failure(errc::peer_violation, "the peer offered a range of {} bytes, and may offer 1 to {}",
                    length, longest - total);
    }
    total += length;
  }
  return total;
}

void answer::append_to(std::vector<std::uint8_t> &bytes) const {
  append(bytes, number);
  bytes.push_back(was_read ? 1 : 0);
}

answer answer::consume_from(body &bytes) {
  if (bytes.size() < size || bytes[size - 1] > 1)
    throw failure(errc::peer_violation, "the peer's frame of credit holds something that is no answer");
  return {consume<std::uint32_t>(bytes), consume<std::uint8_t>(bytes) == 1};
}

std::vector<std::uint8_t> encode_number(std::uint64_t number) {
  std::vector<std::uint8_t> bytes;
  append(bytes, number);
  return bytes;
}

std::uint64_t parse_number(body bytes) {
  if (bytes.size() != sizeof(std::uint64_t))
    throw failure(errc::peer_violation, "the peer sent {} bytes in place of a number's 8", bytes.size());
  return consume<std::uint64_t>(bytes);
}

}  // namespace verbena::detail::wire
