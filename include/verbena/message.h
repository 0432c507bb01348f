#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string_view>

#include <verbena/detail/pooled.h>
#include <verbena/detail/waiter.h>

namespace verbena {

class qp;

namespace detail {

class receive_ring;

// What a message from an SRQ has besides: its QP, and its part of `held_limit`.
struct from_srq {
  from_srq() = default;
  from_srq(from_srq &&) noexcept = default;
  from_srq &operator=(from_srq other) noexcept {
    std::swap(sender, other.sender);
    std::swap(held_from, other.held_from);
    std::swap(bytes, other.bytes);
    return *this;
  }
  ~from_srq();

  std::shared_ptr<qp> sender;
  std::shared_ptr<void> held_from;
  std::size_t bytes = 0;
};

struct message_fields {
  std::optional<from_srq> origin_;  // First, so that the buffer is back before the SRQ takes another.
  pooled buffer_;
  ibv_wc report_;
};

}  // namespace detail

/// A message in a buffer of the library's, which goes back to its pool when this is destroyed. It may
/// outlive its QP, and move to another thread.
class message : detail::message_fields {
 public:
  /// Holds nothing.
  message() : message_fields() {}
  /// @cond
  VERBENA_DETAIL_INLINE message(detail::pooled &filled, ibv_wc const &report) {
    buffer_.swap(filled);
    report_ = report;
  }
  /// @endcond
  VERBENA_DETAIL_INLINE message(message &&) noexcept = default;
  message &operator=(message &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~message() = default;

  /// Empty for a write with immediate, whose bytes went where the peer aimed them.
  std::span<std::byte> bytes() const VERBENA_DETAIL_VIEW { return slice().bytes(); }
  std::string_view text() const VERBENA_DETAIL_VIEW {
    return {static_cast<char const *>(slice().addr()), slice().length()};
  }
  /// The same bytes as registered memory, for sending them on without a copy.
  local_slice slice() const VERBENA_DETAIL_VIEW {
    return buffer_.slice().slice(0, report_.opcode == IBV_WC_RECV && buffer_ ? length() : 0);
  }

  /// How many bytes the peer sent or wrote.
  std::size_t length() const { return report_.byte_len; }
  /// That of a send or a write with immediate.
  std::optional<std::uint32_t> immediate() const {
    return (report_.wc_flags & IBV_WC_WITH_IMM) != 0 ? std::optional(report_.imm_data) : std::nullopt;
  }
  /// The key of the window that the peer gave back with this message. It is dead already.
  std::optional<std::uint32_t> invalidated_key() const {
    return (report_.wc_flags & IBV_WC_WITH_INV) != 0 ? std::optional(report_.invalidated_rkey) : std::nullopt;
  }

  /// For a message from an SRQ, the QP that it came on, unless that has been dropped. Otherwise null.
  std::shared_ptr<qp> const &qp_ptr() const {
    static std::shared_ptr<qp> const none;
    return origin_ ? origin_->sender : none;
  }

 private:
  friend detail::receive_ring;
};

}  // namespace verbena
