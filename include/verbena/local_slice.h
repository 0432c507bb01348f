#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include <verbena/detail/bounds.h>

// For a member function whose result refers to the object, so that clang warns if it outlives a temporary.
#ifdef __clang__
#define VERBENA_DETAIL_VIEW [[clang::lifetimebound]]
#else
#define VERBENA_DETAIL_VIEW
#endif

namespace verbena {
namespace detail {

[[noreturn]] void throw_misaligned_view(void const *address, std::size_t alignment);

// Device memory's addresses are ours to choose. No process has memory up here.
inline constexpr std::uint64_t device_memory_base = std::uint64_t{1} << 62;

inline bool is_host_memory(void const *address) {
  return (reinterpret_cast<std::uintptr_t>(address) & device_memory_base) == 0;
}

}  // namespace detail

/// A type whose objects are just their bytes, so that a device may move them.
template <class T>
concept plain_data = std::is_trivially_copyable_v<T>;

/// A range of registered memory, with its key. Like a span it owns nothing: its region must outlive it.
class local_slice {
 public:
  local_slice() = default;
  /// For memory that was registered elsewhere. Nothing checks it before the device does.
  local_slice(void *data, std::size_t length, std::uint32_t lkey)
      : bytes_(static_cast<std::byte *>(data), length), lkey_(lkey) {}

  void *addr() const { return bytes_.data(); }
  std::size_t length() const { return bytes_.size(); }
  std::uint32_t lkey() const { return lkey_; }
  std::span<std::byte> bytes() const { return bytes_; }
  /// False for device memory, whose bytes the CPU cannot reach.
  bool is_host_memory() const { return detail::is_host_memory(addr()); }

  /// The whole elements that fit. Throws `errc::misaligned` if the first would be.
  template <plain_data T>
  std::span<T> as() const {
    if (reinterpret_cast<std::uintptr_t>(addr()) % alignof(T) != 0) [[unlikely]]
      detail::throw_misaligned_view(addr(), alignof(T));
    return {static_cast<T *>(addr()), length() / sizeof(T)};
  }

  /// Throws `errc::out_of_bounds` unless the range lies within this one.
  local_slice slice(std::size_t offset, std::size_t size) const {
    detail::check_bounds(offset, size, length());
    // An indirect key's addresses begin at null.
    return {reinterpret_cast<void *>(reinterpret_cast<std::uintptr_t>(addr()) + offset), size, lkey_};
  }
  /// From there to the end.
  local_slice slice(std::size_t offset) const {
    return slice(offset, offset <= length() ? length() - offset : 0);
  }

 private:
  std::span<std::byte> bytes_;
  std::uint32_t lkey_ = 0;
};

}  // namespace verbena
