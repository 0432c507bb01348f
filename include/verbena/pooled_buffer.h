#pragma once

#include <verbena/detail/pooled.h>
#include <verbena/remote_mr.h>

namespace verbena {

class buffer_pool;

/// Registered memory on loan from a `buffer_pool`, to which it goes back when this is destroyed. Any thread
/// may destroy it, even after the pool. It starts with whatever its last borrower left.
class pooled_buffer {
 public:
  /// Holds nothing.
  pooled_buffer() = default;
  pooled_buffer(pooled_buffer &&other) noexcept
      : loan_(std::move(other.loan_)), length_(std::exchange(other.length_, 0)) {}
  pooled_buffer &operator=(pooled_buffer &&other) noexcept {
    length_ = std::exchange(other.length_, 0);
    loan_ = std::move(other.loan_);
    return *this;
  }

  /// Whether it holds a loan.
  explicit operator bool() const { return static_cast<bool>(loan_); }

  /// Aligned to its size class, or to a page if that is less.
  void *addr() const { return loan_.slice().addr(); }
  /// As many bytes as were asked for.
  std::size_t length() const { return length_; }
  bool has_huge_pages() const { return loan_.terms().has_huge_pages; }

  std::span<std::byte> bytes() const { return slice().bytes(); }
  /// The whole elements that fit.
  template <plain_data T>
  std::span<T> as() const {
    return slice().as<T>();
  }

  /// It owns nothing.
  local_slice slice() const { return {addr(), length_, loan_.slice().lkey()}; }
  /// From there to the end.
  local_slice slice(std::size_t offset) const { return slice().slice(offset); }
  /// Throws `errc::out_of_bounds` unless the range lies within the buffer.
  local_slice slice(std::size_t offset, std::size_t size) const { return slice().slice(offset, size); }

  /// Lets any operation take the buffer, which must outlive that operation.
  operator local_slice() const & { return slice(); }
  operator local_slice() const && = delete;

  /// The buffer as a peer names it, with the pool's rights. The key also opens the pool's neighbouring
  /// buffers, and goes on working after this one has gone back.
  remote_mr remote() const { return {addr(), length_, loan_.terms().rkey}; }

 private:
  friend buffer_pool;
  pooled_buffer(detail::pooled taken, std::size_t length)
      : loan_(std::move(taken)), length_(loan_ ? length : 0) {}

  detail::pooled loan_;
  std::size_t length_ = 0;
};

}  // namespace verbena
