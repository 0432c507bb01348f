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

bool is_in_range(channel_options const &options) {
  return options.window != 0 && options.window <= most_window && options.small >= least_small &&
         options.small <= most_small;
}

std::vector<std::uint8_t> encode_hello(channel_options const &options) {
  std::vector<std::uint8_t> body(magic.begin(), magic.end());
  append(body, version);
  append(body, static_cast<std::uint16_t>(options.window));
  append(body, static_cast<std::uint32_t>(options.small));
  append(body, std::uint64_t{options.longest});
  return body;
}

channel_options parse_hello(std::span<std::uint8_t const> body) {
  auto const size = body.size();
  if (size < magic.size() + sizeof version || !std::ranges::equal(body.first(magic.size()), magic))
    throw failure(errc::bad_handshake,
                  "the peer's first message is not a channel's hello: both ends must open one");
  body = body.subspan(magic.size());
  if (auto const theirs = consume<std::uint16_t>(body); theirs != version) {
    throw failure(errc::bad_handshake,
                  "the peer's channel speaks version {}, and this one {}: upgrade the older", theirs,
                  version);
  }
  if (size != hello_size)
    throw failure(errc::bad_handshake, "the peer's hello has {} bytes, not {}", size, hello_size);
  channel_options stated;
  stated.window = consume<std::uint16_t>(body);
  stated.small = consume<std::uint32_t>(body);
  stated.longest = consume<std::uint64_t>(body);
  if (!is_in_range(stated)) {
    throw failure(
        errc::bad_handshake,
        "the peer states a window of {} and small messages of {} bytes: the ranges are 1 to {} and {} to {}",
        stated.window, stated.small, most_window, least_small, most_small);
  }
  return stated;
}

remote_mr parse_rendezvous(std::span<std::uint8_t const> body, std::size_t longest) {
  if (body.size() != remote_mr::serialized_size)
    throw failure(errc::peer_violation, "the peer's rendezvous request has {} bytes, not {}", body.size(),
                  remote_mr::serialized_size);
  remote_mr range;
  try {
    range = remote_mr::deserialize(body);
  } catch (error const &wrong) {
    throw failure(errc::peer_violation, "the peer's rendezvous request is no range: {}", wrong.what());
  }
  if (range.length() == 0 || range.length() > longest) {
    throw failure(errc::peer_violation, "the peer offered a message of {} bytes, and may offer 1 to {}",
                  range.length(), longest);
  }
  return range;
}

}  // namespace verbena::detail::wire
