#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "os/failure.h"

namespace soft {

inline std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

class mapping {
 public:
  mapping() = default;
  mapping(mapping &&other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  mapping &operator=(mapping other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~mapping() {
    if (data_ != nullptr) munmap(data_, size_);
  }

  // Another process's memory stays out of our children and our core dumps.
  static mapping of_file(int fd, std::uint64_t offset, std::size_t size, bool writable) {
    mapping made(mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | MAP_NORESERVE, fd,
                      static_cast<off_t>(offset)),
                 size);
    madvise(made.data_, size, MADV_DONTFORK);
    madvise(made.data_, size, MADV_DONTDUMP);
    return made;
  }

  // Counts against the process's address space, and holds nothing.
  static mapping reservation(std::size_t size) {
    return {mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0), size};
  }

  static mapping of_zeros(std::size_t size) {
    return {mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
            size};
  }

  std::byte *data() const { return data_; }

 private:
  mapping(void *data, std::size_t size) : data_(static_cast<std::byte *>(data)), size_(size) {
    if (data == MAP_FAILED) fail_in("mmap");
  }

  std::byte *data_ = nullptr;
  std::size_t size_ = 0;
};

// A table that starts as zeros and takes memory only where it is written.
template <class T>
class sparse_table {
 public:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a table may hold pointers.
  explicit sparse_table(std::size_t count) : memory_(mapping::of_zeros(count * sizeof(T))) {}
  T &operator[](std::size_t index) const { return reinterpret_cast<T *>(memory_.data())[index]; }

 private:
  mapping memory_;
};

}  // namespace soft
