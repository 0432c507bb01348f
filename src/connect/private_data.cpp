#include "connect/private_data.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "verbs/mtu.h"

namespace verbena::detail {
namespace {

// The magic and the version. The MTU follows, as an ibv_mtu.
constexpr std::array<std::uint8_t, private_data::note_size - 1> note_start{'V', 'R', 'B', 'N', 1};

}  // namespace

private_data private_data::parse(std::span<std::uint8_t const> received) {
  private_data parsed{.bytes = {received.begin(), received.end()}};
  if (received.size() < note_size) return parsed;
  auto const note = std::span(parsed.bytes).last<note_size>();
  if (!std::ranges::equal(note.first<note_start.size()>(), note_start) || note.back() < IBV_MTU_256 ||
      note.back() > IBV_MTU_4096)
    return parsed;
  parsed.mtu = bytes_of(static_cast<ibv_mtu>(note.back()));
  std::ranges::fill(note, 0);
  return parsed;
}

private_data private_data::from_text(std::string_view reason, std::optional<std::uint32_t> mtu) {
  // A zero always follows, for a C peer's sake.
  reason = reason.substr(0, static_cast<std::size_t>(message::rejection) - note_size - 1);
  return {{reason.begin(), reason.end()}, mtu};
}

std::vector<std::uint8_t> private_data::encode(message carrier) const {
  auto const room = static_cast<std::size_t>(carrier) - (mtu ? note_size : 0);
  if (bytes.size() > room) {
    throw failure(
        errc::too_long,
        "{} bytes of user data are too many: the limit is {} in RDMA CM's {}{}; via::tcp takes more",
        bytes.size(), room, carrier == message::request ? "request" : "reply",
        mtu ? " when an end lowers the MTU" : "");
  }
  auto encoded = bytes;
  if (!mtu) return encoded;
  encoded.resize(room);
  for (auto const byte : note_start) encoded.push_back(byte);
  encoded.push_back(static_cast<std::uint8_t>(mtu_of(*mtu)));
  return encoded;
}

std::string private_data::text() const {
  std::string all(bytes.begin(), bytes.end());
  return all.erase(all.find_last_not_of('\0') + 1);
}

}  // namespace verbena::detail
