#pragma once

#include <memory>
#include <ranges>
#include <span>

#include <verbena/detail/kept_region.h>
#include <verbena/layout.h>

// What an operation takes as its memory, and what it keeps of that.
namespace verbena::detail {

enum class form : std::uint8_t { registered, unregistered, list, layout };

// For a list or a layout, `range` has its address, and for a list its count.
struct memory {
  local_slice range;
  form given;
};

template <class Range>
concept bytes_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                      plain_data<std::ranges::range_value_t<Range>> &&
                      // Nobody could tell whether a literal's final zero counts.
                      !std::same_as<std::remove_extent_t<std::remove_reference_t<Range>>, char const>;

template <class Buffer>
concept has_slice = requires(Buffer const &buffer) {
  { buffer.slice() } -> std::same_as<local_slice>;
};

template <class Buffer>
concept list_of_slices = std::convertible_to<Buffer const &, std::span<local_slice const>>;

template <class Buffer>
VERBENA_DETAIL_INLINE inline memory memory_of(Buffer const &buffer) {
  auto const unkeyed = [](void const *data, std::size_t size) {
    return local_slice(const_cast<void *>(data), size, 0);
  };
  if constexpr (std::convertible_to<Buffer const &, local_slice>) {
    return {buffer, form::registered};
  } else if constexpr (has_slice<Buffer>) {
    return {buffer.slice(), form::registered};
  } else if constexpr (std::same_as<Buffer, std::shared_ptr<local_mr>>) {
    return {buffer->slice(), form::registered};
  } else if constexpr (std::same_as<Buffer, layout>) {
    return {unkeyed(&buffer, 0), form::layout};
  } else if constexpr (list_of_slices<Buffer>) {
    return {unkeyed(std::data(buffer), std::size(buffer)), form::list};
  } else {
    return {unkeyed(std::data(buffer), std::span(buffer).size_bytes()), form::unregistered};
  }
}

inline std::span<std::byte> bytes_at(void const *data, std::size_t length) {
  return {static_cast<std::byte *>(const_cast<void *>(data)), length};
}

struct nothing_kept {
  nothing_kept(auto const & /*view*/) {}
};

// A region's pointer and a layout are cheap to copy. Anything else that owns its bytes is kept if it is a
// temporary, since a spawned operation would outlive it.
template <class Given, class Buffer = std::remove_cvref_t<Given>>
concept must_be_kept = std::same_as<Buffer, std::shared_ptr<local_mr>> || std::same_as<Buffer, layout> ||
                       (!std::is_lvalue_reference_v<Given> && !std::ranges::borrowed_range<Buffer> &&
                        (std::ranges::range<Buffer> || !std::is_trivially_destructible_v<Buffer>));

template <class Given>
concept owned_bytes =
    must_be_kept<Given> && bytes_range<Given> && sizeof(std::ranges::range_value_t<Given>) == 1;

template <class Given, class Buffer = std::remove_cvref_t<Given>>
using kept_t = std::conditional_t<std::same_as<Buffer, std::shared_ptr<local_mr>>, kept_region,
                                  std::conditional_t<must_be_kept<Given>, Buffer, nothing_kept>>;

}  // namespace verbena::detail

namespace verbena {

/// The memory of an operation: a `local_slice`; a `local_mr`, `pooled_buffer` or `message`; a
/// `std::shared_ptr<local_mr>`; a span or container of plain values, which need not be registered; one of
/// slices, to gather or scatter; or a `layout`. A temporary that owns its bytes is moved into the operation.
template <class Given, class Buffer = std::remove_cvref_t<Given>>
concept buffer = (std::convertible_to<Buffer const &, local_slice> || detail::has_slice<Buffer> ||
                  std::same_as<Buffer, std::shared_ptr<local_mr>> || std::same_as<Buffer, layout> ||
                  detail::bytes_range<Given>) &&
                 (!detail::must_be_kept<Given> || std::constructible_from<Buffer, Given>);

/// One that the device may fill: any but a range of constants.
template <class Given>
concept writable_buffer =
    buffer<Given> && (!detail::bytes_range<Given> || detail::list_of_slices<std::remove_cvref_t<Given>> ||
                      std::ranges::output_range<Given &, std::ranges::range_value_t<Given>>);

/// One that is in one piece.
template <class Given, class Buffer = std::remove_cvref_t<Given>>
concept atomic_buffer =
    writable_buffer<Given> && !detail::list_of_slices<Buffer> && !std::same_as<Buffer, layout>;

}  // namespace verbena
