#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <verbena/error.h>
#include <verbena/local_slice.h>

namespace verbena::rpc {

/// How a request or a reply of type `T` travels. Specialise it with three static functions:
/// - `name()` gives a string. Two ends whose names differ get `errc::wrong_type`.
/// - `encode(T const &)` gives a contiguous range of bytes or characters, which may be a view of the value.
/// - `decode(std::span<std::byte const>)` gives a `T` that owns its bytes, or throws. They come from the
///   peer, and have no alignment.
template <class T>
struct codec {
  static_assert(!std::same_as<T, T>,
                "a request or reply is void, a string, a vector of bytes, or trivially copyable; for any "
                "other type, specialise verbena::rpc::codec");
};

/// A value that is just its bytes, as this machine lays them out. It must hold no pointer, and any bytes must
/// be a valid value. Padding travels too. `std::monostate`, which has none, stands for `void`.
template <plain_data T>
  requires(!std::is_pointer_v<T> && !std::ranges::borrowed_range<T>)
struct codec<T> {
  static constexpr std::size_t size = std::same_as<T, std::monostate> ? 0 : sizeof(T);

  static std::string name() {
    auto const *const kind = std::is_floating_point_v<T> ? "float"
                             : std::is_signed_v<T>       ? "int"
                             : std::is_unsigned_v<T>     ? "uint"
                                                         : "plain";
    return size != 0 ? kind + std::to_string(8 * size) : "void";
  }
  static std::span<std::byte const> encode(T const &value) {
    return std::as_bytes(std::span(&value, 1)).first(size);
  }
  static T decode(std::span<std::byte const> bytes) {
    if (bytes.size() != size)
      throw std::length_error("it has " + std::to_string(bytes.size()) + " bytes, not " +
                              std::to_string(size));
    std::array<std::byte, sizeof(T)> copy{};
    std::copy_n(bytes.data(), size, copy.data());
    if constexpr (std::same_as<T, bool>) copy[0] = std::min(copy[0], std::byte{1});
    return std::bit_cast<T>(copy);
  }
};

/// Any characters, or any bytes.
template <class T>
  requires(std::same_as<T, std::string> || std::same_as<T, std::vector<std::byte>> ||
           std::same_as<T, std::vector<std::uint8_t>>)
struct codec<T> {
  static std::string name() { return std::same_as<T, std::string> ? "string" : "bytes"; }
  static auto encode(T const &value) { return std::span(value); }
  static T decode(std::span<std::byte const> bytes) {
    auto const *const first = reinterpret_cast<typename T::const_pointer>(bytes.data());
    return T(first, first + bytes.size());
  }
};

}  // namespace verbena::rpc
