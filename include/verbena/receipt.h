#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace verbena {

/// All that a receive learns of a message besides its bytes, from `recv(buffer).with_receipt()`.
struct receipt {
  /// How many bytes the peer sent or wrote.
  std::size_t length = 0;
  std::optional<std::uint32_t> immediate;
  /// The key of the window that the peer gave back with this message. It is dead already.
  std::optional<std::uint32_t> invalidated_key;
};

}  // namespace verbena
