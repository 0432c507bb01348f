#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>

// The bytes that mlx5's provider would pin for a queue's ring.
namespace soft::footprint {

inline constexpr std::uint64_t segment = 16;  // an entry of a list
inline constexpr std::uint64_t block = 64;    // a completion, and the unit of a send queue

inline std::uint64_t of_cq(std::uint64_t entries) { return std::bit_ceil(entries + 1) * block; }

inline std::uint64_t of_srq(std::uint64_t depth, std::uint64_t entries) {
  return std::bit_ceil(depth + 1) * std::bit_ceil((std::max<std::uint64_t>(entries, 1) + 1) * segment);
}

inline std::uint64_t of_qp(ibv_qp_type type, ibv_qp_cap const &sizes) {
  constexpr std::uint64_t inline_header = 4;
  // A connected QP leaves room in each request for a window's bind.
  auto const header = type == IBV_QPT_UD ? block : 3 * block;
  auto const data = std::max(sizes.max_send_sge * segment, sizes.max_inline_data + inline_header);
  auto const request = (header + data + block - 1) / block * block;
  auto const receives = sizes.max_recv_wr == 0
                            ? 0
                            : std::bit_ceil(sizes.max_recv_wr) * std::bit_ceil(sizes.max_recv_sge * segment);
  return std::bit_ceil(request * sizes.max_send_wr) + receives;
}

}  // namespace soft::footprint
