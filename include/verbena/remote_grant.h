#pragma once

#include <verbena/remote_mr.h>

namespace verbena {

/// A `grant` as its borrower names it. Operations take it in the place of a `remote_mr`, and a send can be
/// `.returning` it.
class remote_grant {
 public:
  /// A `remote_mr`, then 1 for a window or else 0.
  static constexpr std::size_t serialized_size = remote_mr::serialized_size + 1;

  remote_grant() = default;
  remote_grant(remote_mr const &range, bool is_window) : range_(range), is_window_(is_window) {}

  /// The range alone, which is all that a peer needs if it will not return the grant.
  remote_mr const &range() const { return range_; }
  operator remote_mr() const { return range_; }

  std::size_t length() const { return range_.length(); }
  std::uint32_t rkey() const { return range_.rkey(); }
  /// Whether the key is a memory window's, which a send can invalidate.
  bool is_window() const { return is_window_; }

  /// What a peer gives to `deserialize`.
  std::vector<std::uint8_t> serialize() const;

  /// As `remote_mr::deserialize`. Also throws `EINVAL` if the last byte is neither 0 nor 1.
  template <class Bytes>
  static remote_grant deserialize(Bytes const &bytes) {
    return parse(detail::first_bytes<serialized_size>(bytes, "remote_grant"));
  }

 private:
  static remote_grant parse(std::span<std::uint8_t const, serialized_size> bytes);

  remote_mr range_;
  bool is_window_ = false;
};

}  // namespace verbena
