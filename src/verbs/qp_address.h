#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <utility>

#include "base/big_endian.h"

namespace verbena::detail {

// What a peer needs to connect to a QP.
struct qp_address {
  // lid 2, qpn 4, psn 4, user-data length 4, gid 16
  static constexpr std::size_t serialized_size = 30;

  void append_to(std::vector<std::uint8_t> &bytes, std::span<std::uint8_t const> user_data) const {
    append(bytes, lid);
    append(bytes, number);
    append(bytes, psn);
    append(bytes, static_cast<std::uint32_t>(user_data.size()));
    bytes.insert(bytes.end(), std::begin(gid.raw), std::end(gid.raw));
    bytes.insert(bytes.end(), user_data.begin(), user_data.end());
  }

  // Also gives the length of the user data that follows.
  static std::pair<qp_address, std::uint32_t> parse(std::span<std::uint8_t const, serialized_size> fixed) {
    std::span<std::uint8_t const> bytes = fixed;
    qp_address parsed;
    parsed.lid = consume<std::uint16_t>(bytes);
    parsed.number = consume<std::uint32_t>(bytes);
    parsed.psn = consume<std::uint32_t>(bytes);
    auto const user_data = consume<std::uint32_t>(bytes);
    std::ranges::copy(bytes, parsed.gid.raw);
    return {parsed, user_data};
  }

  std::uint16_t lid = 0;
  std::uint32_t number = 0;
  std::uint32_t psn = 0;
  ibv_gid gid{};
};

}  // namespace verbena::detail
