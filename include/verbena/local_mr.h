#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <vector>

#include <verbena/local_slice.h>
#include <verbena/remote_mr.h>

namespace verbena {

class pd;

namespace detail {

class kept_region;
class registration;

// Counts a region and the operations that keep its registration.
class region_count {
 public:
  explicit region_count(void (*at_end)(region_count &)) : at_end_(at_end) {}

  void hold() noexcept { holders_.fetch_add(1, std::memory_order_relaxed); }
  // Whoever ends it must see what the other holders did.
  [[gnu::always_inline]] void drop() noexcept {
    if (holders_.fetch_sub(1, std::memory_order_acq_rel) == 1) [[unlikely]]
      at_end_(*this);
  }

 private:
  std::atomic<std::size_t> holders_ = 1;
  void (*at_end_)(region_count &);
};

}  // namespace detail

/// Registered memory. Once it is destroyed, no peer touches that memory.
class local_mr {
 public:
  /// Who deregisters an adopted `ibv_mr`.
  enum class ownership {
    taken,     ///< The region does.
    borrowed,  ///< The caller does, after the region's end. Until then peers can still use its key.
  };

  /// Adopts a registration whose addresses are the process's own. Throws `EINVAL`, and leaves it to the
  /// caller, unless it was made in `domain`.
  local_mr(std::shared_ptr<pd> const &domain, ibv_mr *registered, ownership kind = ownership::taken);
  local_mr(local_mr &&other) noexcept;
  local_mr &operator=(local_mr &&other) noexcept;
  ~local_mr();

  void *addr() const { return whole_.addr(); }
  std::size_t length() const { return whole_.length(); }
  std::uint32_t lkey() const { return whole_.lkey(); }
  /// The key that opens the whole region to a peer, with its rights. 0 for an empty region.
  std::uint32_t rkey() const;
  /// Whether `pd::allocate` gave it huge pages.
  bool has_huge_pages() const;

  std::span<std::byte> bytes() const { return whole_.bytes(); }
  /// The whole elements that fit.
  template <plain_data T>
  std::span<T> as() const {
    return whole_.as<T>();
  }

  /// What an operation takes. It owns nothing.
  local_slice slice() const { return whole_; }
  /// From there to the end.
  local_slice slice(std::size_t offset) const { return whole_.slice(offset); }
  /// Throws `errc::out_of_bounds` unless the range lies within the region.
  local_slice slice(std::size_t offset, std::size_t size) const { return whole_.slice(offset, size); }

  /// The region as a peer names it.
  remote_mr remote() const { return {addr(), length(), rkey()}; }
  /// What a peer gives to `remote_mr::deserialize`.
  std::vector<std::uint8_t> serialize() const { return remote().serialize(); }

  /// Null for an empty region.
  ibv_mr *native_handle() const;

 private:
  friend pd;
  friend detail::kept_region;
  local_mr(std::shared_ptr<pd> domain, detail::registration registered);

  struct parts;
  local_slice whole_;
  parts *parts_;
  detail::region_count *counted_;  // the same, if the memory is among those parts
};

}  // namespace verbena
