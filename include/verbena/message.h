#pragma once

#include <optional>
#include <string_view>

#include <verbena/detail/pooled.h>

namespace verbena {

class qp;

namespace detail {

class operation;

}  // namespace detail

/// A message in a buffer of the library's, which goes back to its pool when this is destroyed. It may
/// outlive its QP, and move to another thread.
class message {
 public:
  message(message &&) noexcept = default;
  message &operator=(message &&) noexcept = default;

  /// Empty for a write with immediate, whose bytes went where the peer aimed them.
  std::span<std::byte> bytes() const { return slice().bytes(); }
  std::string_view text() const { return {static_cast<char const *>(slice().addr()), slice().length()}; }
  /// The same bytes as registered memory, for sending them on without a copy.
  local_slice slice() const { return buffer_.slice().slice(0, has_bytes_ ? length_ : 0); }

  /// How many bytes the peer sent or wrote.
  std::size_t length() const { return length_; }
  /// That of a send or a write with immediate.
  std::optional<std::uint32_t> immediate() const { return immediate_; }
  /// The key of the window that the peer gave back with this message. It is dead already.
  std::optional<std::uint32_t> invalidated_key() const { return invalidated_key_; }

  /// For a message from an SRQ, the QP that it came on, unless that has been dropped. Otherwise null.
  std::shared_ptr<qp> const &qp_ptr() const { return from_; }

 private:
  friend detail::operation;
  message() = default;

  detail::pooled buffer_;
  std::shared_ptr<qp> from_;
  std::size_t length_ = 0;
  std::optional<std::uint32_t> immediate_;
  std::optional<std::uint32_t> invalidated_key_;
  bool has_bytes_ = false;
};

}  // namespace verbena
