#pragma once

#include <verbena/remote_mr.h>

namespace verbena {

/// A `grant` as its borrower names it: a remote region that also says whether a send can invalidate its key.
class remote_grant : public remote_mr {
 public:
  /// A `remote_mr`, then 1 for a window or else 0.
  static constexpr std::size_t serialized_size = remote_mr::serialized_size + 1;

  remote_grant() = default;
  remote_grant(remote_mr const &range, bool is_window) : remote_mr(range), is_window_(is_window) {}

  bool is_window() const { return is_window_; }

  std::vector<std::uint8_t> serialize() const;

  /// Reads the first `serialized_size` bytes. Throws `errc::out_of_bounds` if there are fewer or the range
  /// wraps around, and `EINVAL` if the last is neither 0 nor 1.
  static remote_grant deserialize(std::span<std::uint8_t const> bytes) {
    return deserialize(std::as_bytes(bytes));
  }
  static remote_grant deserialize(std::span<std::byte const> bytes);

 private:
  using remote_mr::kSerializedSize;

  bool is_window_ = false;
};

}  // namespace verbena
