#include <verbena/local_slice.h>
#include <verbena/remote_mr.h>

#include "base/big_endian.h"
#include "base/errors.h"

namespace verbena {

void detail::throw_out_of_bounds(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  throw failure(errc::out_of_bounds, "{} bytes at offset {} are out of bounds: there are {}", length, offset,
                size);
}

void detail::throw_misaligned_view(void const *address, std::size_t alignment) {
  throw detail::failure(errc::misaligned,
                        "cannot view the bytes at {} as a type that needs an alignment of {}: copy them out",
                        address, alignment);
}

void detail::throw_too_few_bytes(char const *what, std::size_t needed, std::size_t given) {
  throw failure(errc::out_of_bounds,
                "cannot read a {} from {} bytes: it has {}. Pass all that the peer's {}::serialize() gave",
                what, given, needed, what);
}

std::vector<std::uint8_t> remote_mr::serialize() const {
  std::vector<std::uint8_t> bytes;
  bytes.reserve(serialized_size);
  detail::append(bytes, address_);
  detail::append(bytes, length_);
  detail::append(bytes, rkey_);
  return bytes;
}

remote_mr remote_mr::parse(std::span<std::uint8_t const, serialized_size> bytes) {
  std::span<std::uint8_t const> rest = bytes;
  remote_mr parsed;
  parsed.address_ = detail::consume<std::uint64_t>(rest);
  parsed.length_ = detail::consume<std::uint64_t>(rest);
  parsed.rkey_ = detail::consume<std::uint32_t>(rest);
  if (parsed.length_ > ~parsed.address_) {
    throw detail::failure(errc::out_of_bounds,
                          "a remote region of {} bytes at {:#x} passes the end of memory", parsed.length_,
                          parsed.address_);
  }
  return parsed;
}

}  // namespace verbena
