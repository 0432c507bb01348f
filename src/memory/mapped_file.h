#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/file_descriptor.h"

namespace verbena::detail {

// A shared mapping of a whole file. The file stays open, which is how the soft device's peers can map it too.
class mapped_file {
 public:
  mapped_file() = default;
  mapped_file(mapped_file &&other) noexcept
      : file_(std::move(other.file_)), bytes_(std::exchange(other.bytes_, {})) {}
  mapped_file &operator=(mapped_file other) noexcept {
    std::swap(file_, other.file_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~mapped_file();

  static mapped_file of_zeros(std::size_t size);
  // Rounds up to whole pages.
  static mapped_file of_huge_pages(std::size_t size);
  static mapped_file of_path(std::string const &path, bool writable);

  std::span<std::byte> bytes() const { return bytes_; }

  // Leaves it mapped for ever, so that its addresses are not used again.
  void abandon() { bytes_ = {}; }

 private:
  explicit mapped_file(int fd) : file_(fd) {}
  // These leave the reason for a failure in errno.
  bool map(std::size_t size, bool writable);
  bool resize_and_map(std::size_t size);

  file_descriptor file_;
  std::span<std::byte> bytes_;
};

}  // namespace verbena::detail
