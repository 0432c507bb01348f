#pragma once

#include <memory>
#include <span>

#include <verbena/local_slice.h>

namespace verbena {
namespace detail {

struct impl_access;

}  // namespace detail

/// Scattered, registered memory that a QP sends, receives, reads or writes as if it were one buffer.
///
/// It owns no memory: its regions must outlive the operations on it. It is cheap to copy, and any number of
/// operations, QPs and threads may use it at once. Keep one that is used often, since it keeps its UMR key.
/// Assigning another to it leaves running operations alone; the key is then reconfigured for a later layout.
class layout {
 public:
  /// @cond
  class impl;
  /// @endcond

  /// In each round, `size` bytes of `memory`: its first, then those `stride` further on, and so forth.
  struct strand {
    local_slice memory;
    std::size_t size = 0;
    std::size_t stride = 0;
  };

  /// How the bytes travel.
  enum class way : std::uint8_t {
    none,     ///< It has not been used.
    gather,   ///< One request, with an entry for each piece.
    umr,      ///< Through an indirect key. See `qp_options::umr`.
    chain,    ///< A request for each piece. Only for reads and writes.
    staging,  ///< Copied through a buffer of the library's.
  };

  /// An empty one.
  layout();
  layout(layout const &) = default;
  layout &operator=(layout const &) = default;

  /// The slices, one after another. Throws `errc::too_long` if the length overflows.
  static layout list(std::span<local_slice const> slices);
  /// A piece of each strand in turn, that many times. Also throws `errc::out_of_bounds` if a strand passes
  /// the end of its memory.
  static layout interleaved(std::span<strand const> strands, std::size_t rounds);
  /// One strand, such as a matrix's column.
  static layout strided(local_slice const &memory, std::size_t size, std::size_t stride, std::size_t count);

  /// The bytes of all its pieces together.
  std::size_t length() const;

  /// A copy whose operations take that way, or else fail with `EOPNOTSUPP` before anything is posted. With
  /// `way::none` each chooses, as by default.
  [[nodiscard]] layout only_by(way required) const;

  /// What `only_by` was given.
  way way_required() const { return required_; }
  /// The way of the latest operation on it or on a copy.
  way way_taken() const;

 private:
  friend detail::impl_access;
  explicit layout(std::shared_ptr<impl> body) : impl_(std::move(body)) {}

  std::shared_ptr<impl> impl_;
  way required_ = way::none;
};

/// The enumerator's name.
char const *to_string(layout::way named);

}  // namespace verbena
