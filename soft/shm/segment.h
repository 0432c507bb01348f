#pragma once

#include "shm/layout.h"

namespace soft::shm {

// One process's segment, ours or a peer's. It is mapped a chunk at a time, and no object lies across two.
class segment {
 public:
  static constexpr std::size_t chunk_size = std::size_t{4} << 20;
  static constexpr std::size_t max_size = std::size_t{1} << 32;

  segment() = default;
  segment(segment const &) = delete;
  virtual ~segment() = default;

  header &head() const { return *reinterpret_cast<header *>(chunks_[0].load(std::memory_order_relaxed)); }

  template <class T>
  T &at(std::size_t place) {
    // Pairs with the store in add_chunk().
    auto *chunk = chunks_[place / chunk_size].load(std::memory_order_acquire);
    if (chunk == nullptr) [[unlikely]]
      chunk = add_chunk(place / chunk_size, map_chunk(place / chunk_size));
    return *reinterpret_cast<T *>(chunk + place % chunk_size);
  }

  // Null for a row that has never been used.
  template <class Row, std::uint32_t Count>
  Row *find(table<Row, Count> header::*rows, std::uint32_t index) {
    constexpr auto in_page = table<Row, Count>::rows_in_page;
    auto const page = (head().*rows).pages[index % Count / in_page].load();
    return page == 0 ? nullptr : &at<Row>(page + index % in_page * sizeof(Row));
  }

  // The key, if it is valid.
  std::optional<versioned<key>::snapshot> find_key(std::uint32_t value) {
    auto *const row = find(&header::keys, key::index_of(value));
    auto found = row != nullptr ? row->read() : std::nullopt;
    return found && found->value() == value ? found : std::nullopt;
  }

 protected:
  std::byte *add_chunk(std::size_t index, std::byte *bytes) { return chunks_[index] = bytes; }

 private:
  // Throws if it cannot.
  virtual std::byte *map_chunk(std::size_t index) = 0;

  std::array<std::atomic<std::byte *>, max_size / chunk_size> chunks_{};
};

}  // namespace soft::shm
