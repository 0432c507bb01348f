#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

// Shared mappings of whole files. The file stays open, which is how the soft device's peers can map it too.
namespace verbena::detail {

// Bytes that last as long as their owner. Empty ones have none.
struct owned_memory {
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
};

owned_memory map_zeros(std::size_t size);
// Rounds up to whole pages.
owned_memory map_huge_pages(std::size_t size);

enum class file_mapping {
  read_only,
  writable,
  // Read-only, and private: pinning it copies the file.
  copy,
};
owned_memory map_file(std::string const &path, file_mapping kind);

// For aligned memory that is about to be pinned: a NIC then translates a 512th as many pages. It may do
// nothing.
void collapse_to_huge_pages(std::span<std::byte> zeros);

}  // namespace verbena::detail
