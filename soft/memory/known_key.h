#pragma once

#include "os/likely.h"
#include "shared/layout.h"

namespace soft {

// The region that a queue used last, kept where it is cheap to check: most requests name the same as the one
// before them. Every use asks the key's row whether that registration still stands.
class known_key {
 public:
  // What a use may need besides the rights of verbs.
  static constexpr std::uint32_t mapped = 1U << 8;     // its bytes are in our address space
  static constexpr std::uint32_t in_a_file = 1U << 9;  // and anybody can map them

  [[gnu::always_inline]] bool allows(ibv_sge const &range, std::uint32_t needs) const {
    std::uint64_t end = 0;
    return SOFT_LIKELY(range.lkey == value_ && row_edition_->load() == edition_ && (lacks_ & needs) == 0 &&
                       !__builtin_add_overflow(range.addr - start_, range.length, &end) && end <= length_);
  }

  // If it `Learns`, calls `look_up`, which should have it learn the key, before it refuses.
  template <bool Learns = true>
  [[gnu::always_inline]] bool admits(ibv_sge const &range, std::uint32_t needs, auto look_up) const {
    if (allows(range, needs)) [[likely]]
      return true;
    if (!Learns) return false;
    look_up();
    return allows(range, needs);
  }

  std::byte *at(std::uint64_t address) const { return reinterpret_cast<std::byte *>(address + shift_); }

  // Looks a key up, and has `locate` find its first byte. Afterwards it may still allow nothing.
  [[gnu::always_inline]] void learn(shared::segment const &host, std::uint32_t domain, std::uint32_t value,
                                    auto locate) {
    auto const &row = host.keys[shared::key::index_of(value)];
    // Read first: if the key is withdrawn from here on, every use notices.
    auto const edition = row.edition.load();
    if (row.value != value || row.domain != domain) return;
    row_edition_ = &row.edition;
    edition_ = edition;
    value_ = value;
    start_ = row.start;
    length_ = row.length;
    auto const *const bytes = locate(row);
    shift_ = reinterpret_cast<std::uintptr_t>(bytes) - start_;
    lacks_ = ~(row.access | (bytes != nullptr ? mapped : 0) | (row.file != 0 ? in_a_file : 0));
  }

  // Three ways to locate.
  static constexpr auto in_our_process = [](shared::key const &row) {
    return reinterpret_cast<std::byte *>(row.address);
  };
  static constexpr auto in_host_memory = [](shared::key const &row) {
    return row.is_device_memory ? nullptr : in_our_process(row);
  };
  static constexpr auto nowhere = [](shared::key const & /*row*/) -> std::byte * { return nullptr; };

 private:
  static inline std::atomic<std::uint32_t> const never = 1;

  std::atomic<std::uint32_t> const *row_edition_ = &never;
  std::uint32_t edition_ = 0;
  std::uint32_t value_ = 0;
  std::uint32_t lacks_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t length_ = 0;
  std::uintptr_t shift_ = 0;  // from a request's address to ours
};

}  // namespace soft
