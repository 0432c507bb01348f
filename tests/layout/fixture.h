#pragma once

#include "support/by_hand.h"

namespace verbena {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name.
inline void PrintTo(layout::way printed, std::ostream *to) { *to << to_string(printed); }

}  // namespace verbena

namespace layouts {

using namespace support;
using namespace verbena;
using verbena::access;
using way = layout::way;
using bytes = std::vector<std::byte>;

inline constexpr qp_options with_umr{.umr = true};

// The first column of a matrix that is full of noise. It has more pieces than a request has entries.
struct column {
  static constexpr std::size_t rows = 100;
  static constexpr std::size_t cell = 4;
  static constexpr std::size_t stride = 12;
  static constexpr std::size_t length = rows * cell;

  explicit column(ends const &both, unsigned seed = 1) : matrix(both.buffer(rows * stride)) {
    fill(matrix->bytes(), seed);
  }

  bytes packed() const {
    bytes all(length);
    for (std::size_t index = 0; index < length; ++index)
      all[index] = matrix->bytes()[index / cell * stride + index % cell];
    return all;
  }

  std::shared_ptr<local_mr> matrix;
  layout cells = layout::strided(matrix->slice(), cell, stride, rows);
};

// Sends it, and gives what arrived.
inline task<bytes> sent(ends const &both, layout source) {
  bytes arrived(source.length());
  co_await when_all(both.far->recv(arrived.data(), arrived.size()), both.near->send(source));
  co_return arrived;
}

}  // namespace layouts
