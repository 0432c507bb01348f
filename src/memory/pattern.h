#pragma once

#include <verbena/layout.h>

#include <vector>

namespace verbena::detail {

// Where a layout's bytes are. A list is one round of its slices. No strand is empty.
class pattern {
 public:
  using strand = layout::strand;

  // Throws unless every piece lies within its strand's memory, and the length can be counted.
  pattern(std::vector<strand> strands, std::size_t rounds);

  std::span<strand const> strands() const { return strands_; }
  std::size_t rounds() const { return rounds_; }
  std::size_t length() const { return length_; }
  std::size_t piece_count() const { return strands_.size() * rounds_; }
  bool is_host_memory() const { return is_host_memory_; }

  std::vector<local_slice> pieces() const;
  // Whether any byte is in it twice.
  bool overlaps_itself() const;

  // `into` is as long as the pattern, and `from` is no longer.
  void pack(std::span<std::byte> into) const;
  void unpack(std::span<std::byte const> from) const;

 private:
  std::vector<strand> strands_;
  std::size_t rounds_;
  std::size_t length_ = 0;
  bool is_host_memory_ = true;
};

}  // namespace verbena::detail
