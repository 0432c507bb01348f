#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string_view>

#include <verbena/detail/pooled.h>

namespace verbena {

class qp;

namespace detail {

class receive_ring;

// A message's part of its SRQ's `held_limit`.
struct held_from_srq {
  held_from_srq() = default;
  held_from_srq(held_from_srq &&) noexcept = default;
  held_from_srq &operator=(held_from_srq other) noexcept {
    std::swap(from, other.from);
    std::swap(bytes, other.bytes);
    return *this;
  }
  ~held_from_srq() {
    if (from) release();
  }
  void release() noexcept;

  std::shared_ptr<void> from;
  std::size_t bytes = 0;
};

// What a completion says of where a datagram came from.
struct datagram_sender {
  std::uint32_t qp_num = 0;
  std::uint16_t lid = 0;
  std::uint8_t service_level = 0;
  std::uint8_t flags = 0;
};

struct message_fields {
  held_from_srq held_;  // First, so that the buffer is back before the SRQ takes another.
  pooled buffer_;
  std::shared_ptr<qp> from_;
  std::uint32_t length_ = 0;
  bool has_bytes_ = false;
  std::optional<std::uint32_t> immediate_;
  std::optional<std::uint32_t> invalidated_key_;
  datagram_sender sender_;
};

}  // namespace detail

/// A message in a buffer of the library's, which goes back to its pool when this is destroyed. It may
/// outlive its QP, and move to another thread.
class message : detail::message_fields {
 public:
  /// Holds nothing.
  message() = default;
  message(message &&) noexcept = default;
  message &operator=(message &&) noexcept = default;

  /// Empty for a write with immediate, whose bytes went where the peer aimed them.
  std::span<std::byte> bytes() const VERBENA_DETAIL_VIEW { return slice().bytes(); }
  std::string_view text() const VERBENA_DETAIL_VIEW {
    return {static_cast<char const *>(slice().addr()), slice().length()};
  }
  /// The same bytes as registered memory, for sending them on without a copy.
  local_slice slice() const VERBENA_DETAIL_VIEW {
    return buffer_.slice().slice(0, has_bytes_ && buffer_ ? length_ : 0);
  }

  /// How many bytes the peer sent or wrote.
  std::size_t length() const { return length_; }
  /// That of a send or a write with immediate.
  std::optional<std::uint32_t> immediate() const { return immediate_; }
  /// The key of the window that the peer gave back with this message. It is dead already.
  std::optional<std::uint32_t> invalidated_key() const { return invalidated_key_; }

  /// For a message from an SRQ, the QP that it came on, unless that has been dropped. Otherwise null.
  std::shared_ptr<qp> const &qp_ptr() const { return from_; }

 private:
  friend detail::receive_ring;
};

}  // namespace verbena
