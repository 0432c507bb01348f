#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace verbena::detail {

class arena;

// Zeroed memory, carved from one of a few large memfds: a peer on the soft device maps each of those once.
class allocation {
 public:
  allocation() = default;
  explicit allocation(std::size_t size);
  allocation(allocation &&) noexcept = default;
  allocation &operator=(allocation other) noexcept {
    std::swap(from_, other.from_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~allocation();

  std::byte *data() const { return bytes_.data(); }

  // Gives up the memory without letting it be used again.
  void abandon();

 private:
  std::shared_ptr<arena> from_;
  std::span<std::byte> bytes_;
};

}  // namespace verbena::detail
