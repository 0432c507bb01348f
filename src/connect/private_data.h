#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

// What RDMA CM's messages carry for us. docs/wire-formats.md describes it.
namespace verbena::detail {

// The program's own bytes. CM has no way to lower a path's MTU, so an end that must do so ends them with a
// note. A peer that would not understand the note could not have used that connection anyway.
struct private_data {
  // The bytes that each message has room for.
  enum class message : std::uint8_t { request = 56, reply = 196, rejection = 148 };
  static constexpr std::size_t note_size = 6;

  // Whatever does not end with a note is all the program's. A note's place is zeroed, like the padding.
  static private_data parse(std::span<std::uint8_t const> received);
  // A rejection's, cut to fit.
  static private_data from_text(std::string_view reason, std::optional<std::uint32_t> mtu = {});

  // Throws errc::too_long.
  std::vector<std::uint8_t> encode(message carrier) const;
  // Without the padding.
  std::string text() const;

  std::vector<std::uint8_t> bytes;
  std::optional<std::uint32_t> mtu;
};

}  // namespace verbena::detail
