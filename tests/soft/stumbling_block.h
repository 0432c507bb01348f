#pragma once

#include "support/stuck_writer.h"
#include "verbs/fixture.h"

namespace verbs {

// Registered memory whose second half faults. A copy from it stops there, tells the parent, and goes on
// when the parent says so.
class stumbling_block {
 public:
  stumbling_block(device const &nic, support::line const &parent) : source_(nic.pd.get(), pages()) {
    std::ranges::fill(pages(), 0xab);
    support::stick_half_way(std::as_writable_bytes(pages()), parent);
  }

  ibv_sge across() const { return source_.local(half - length / 2, length); }

  static constexpr std::uint32_t length = 2048;

 private:
  static constexpr std::size_t half = 1 << 16;
  static std::span<std::uint8_t> pages() {
    static void *const start =
        mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return {static_cast<std::uint8_t *>(start), 2 * half};
  }

  region source_;
};

}  // namespace verbs
