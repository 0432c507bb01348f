#pragma once

#include <chrono>
#include <string_view>

#include <verbena/result.h>
#include <verbena/rpc/codec.h>

namespace verbena::rpc {

/// Whether a call that was lost with its connection is made again.
enum class repeat : std::uint8_t {
  never,       ///< Its error says that it may have run.
  idempotent,  ///< Running it twice does no harm.
};

/// What one end has counted of one method.
struct method_stats {
  std::string name;
  std::uint64_t calls = 0;     ///< That have ended.
  std::uint64_t failures = 0;  ///< Among those.
  std::uint64_t request_bytes = 0;
  std::uint64_t reply_bytes = 0;
  std::uint64_t bulk_bytes = 0;  ///< That a server has moved, or a client has lent.
  /// The sum over those calls. After the first 10,000 it is taken from the kernel's coarse clock, which costs
  /// a fraction of the fine one, and is right on average.
  std::chrono::nanoseconds time{};
};

}  // namespace verbena::rpc

namespace verbena::detail {

// FNV-1a, which a constant expression can compute.
constexpr std::uint64_t hash_of_name(std::string_view name) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (char const each : name) hash = (hash ^ static_cast<std::uint8_t>(each)) * 0x100000001b3;
  return hash;
}

// The types of a method.
struct signature {
  [[gnu::noinline]] signature(auto request, auto reply) : text(request() + " -> " + reply()) {}

  std::string text;
  std::uint32_t hash = static_cast<std::uint32_t>(hash_of_name(text));
};

template <class Request, class Reply>
VERBENA_DETAIL_INLINE inline signature const &signature_of() {
  static signature const made(rpc::codec<value_t<Request>>::name, rpc::codec<value_t<Reply>>::name);
  return made;
}

struct tally;

// A call that is being counted.
struct call_count {
  tally *into = nullptr;  // until it has ended
  bool has_fine_clock = false;
  std::chrono::nanoseconds began{};
};

// Tells a codec's exception from a handler's.
struct undecodable {
  std::string why;
};

template <class T>
VERBENA_DETAIL_INLINE inline value_t<T> decoded(std::span<std::byte const> bytes) try {
  return rpc::codec<value_t<T>>::decode(bytes);
} catch (std::exception const &thrown) {
  throw undecodable{"is no " + rpc::codec<value_t<T>>::name() + ": " + thrown.what()};
}

inline std::span<std::byte const> bytes_of_encoded(auto const &encoded) {
  return std::as_bytes(std::span(encoded));
}

}  // namespace verbena::detail

namespace verbena::rpc {

/// A name and two types, either of which may be `void`. Client and server share its definition.
template <class Request, class Reply>
struct method {
  /// The name must outlive it, as a literal does.
  explicit constexpr method(std::string_view called, repeat when_lost = repeat::never)
      : name(called), id(detail::hash_of_name(called) >> 16), repeats(when_lost) {}

  std::string_view name;
  std::uint64_t id;  ///< The 48 bits that travel in place of the name.
  repeat repeats;
};

}  // namespace verbena::rpc
