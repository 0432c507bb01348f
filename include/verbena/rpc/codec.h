#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <verbena/error.h>
#include <verbena/local_slice.h>

namespace verbena::detail {

[[noreturn]] void throw_wrong_size(std::size_t given, std::size_t wanted);

}  // namespace verbena::detail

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
/// be a valid value. Padding travels too.
template <plain_data T>
  requires(!std::is_pointer_v<T> && !std::ranges::borrowed_range<T>)
struct codec<T> {
  static std::string name() {
    auto const *const kind = std::is_floating_point_v<T> ? "float"
                             : std::is_signed_v<T>       ? "int"
                             : std::is_unsigned_v<T>     ? "uint"
                                                         : "plain";
    return kind + std::to_string(8 * sizeof(T));
  }
  static std::span<std::byte const> encode(T const &value) { return std::as_bytes(std::span(&value, 1)); }
  static T decode(std::span<std::byte const> bytes) {
    if (bytes.size() != sizeof(T)) detail::throw_wrong_size(bytes.size(), sizeof(T));
    if constexpr (std::same_as<T, bool>) {
      return bytes.front() != std::byte{0};
    } else {
      std::array<std::byte, sizeof(T)> copy;
      std::memcpy(copy.data(), bytes.data(), sizeof(T));
      return std::bit_cast<T>(copy);
    }
  }
};

/// What stands for `void`.
template <>
struct codec<std::monostate> {
  static std::string name() { return "void"; }
  static std::span<std::byte const> encode(std::monostate /*nothing*/) { return {}; }
  static std::monostate decode(std::span<std::byte const> bytes) {
    if (!bytes.empty()) detail::throw_wrong_size(bytes.size(), 0);
    return {};
  }
};

/// Any characters.
template <>
struct codec<std::string> {
  static std::string name() { return "string"; }
  static std::string_view encode(std::string const &text) { return text; }
  static std::string decode(std::span<std::byte const> bytes) {
    return {reinterpret_cast<char const *>(bytes.data()), bytes.size()};
  }
};

/// Any bytes.
template <class Byte>
  requires(std::same_as<Byte, std::byte> || std::same_as<Byte, std::uint8_t>)
struct codec<std::vector<Byte>> {
  static std::string name() { return "bytes"; }
  static std::span<Byte const> encode(std::vector<Byte> const &bytes) { return bytes; }
  static std::vector<Byte> decode(std::span<std::byte const> bytes) {
    auto const *const first = reinterpret_cast<Byte const *>(bytes.data());
    return {first, first + bytes.size()};
  }
};

}  // namespace verbena::rpc
