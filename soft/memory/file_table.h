#pragma once

#include <atomic>

#include "fabric/directory.h"
#include "os/index_pool.h"
#include "shared/layout.h"

namespace soft {

// The descriptors that peers may open for themselves.
class file_table {
 public:
  struct window {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    bool writable = false;
    auto operator<=>(window const &) const = default;
  };

  // Lists a descriptor while it lives. No visitor may be using the file when it ends.
  class entry {
   public:
    entry(file_table &table, int fd, window shown) : table_(table), index_(table.indices_.take()) {
      auto &row = table.segment_.files[index_];
      row.number = fd;
      row.window_offset = shown.offset;
      row.window_size = shown.size;
      row.writable = shown.writable;
      row.generation = table.generations_.fetch_add(2);
    }
    entry(entry const &) = delete;
    ~entry() {
      auto &row = table_.segment_.files[index_];
      row.generation = 0;
      if (row.opened.exchange(false)) {
        ++table_.segment_.files_withdrawn;
        table_.directory_.ring_all();
      }
      table_.indices_.give_back(index_);
    }

    std::uint32_t index() const { return index_; }

   private:
    file_table &table_;
    std::uint32_t index_;
  };

  file_table(shared::segment &segment, directory &peers) : segment_(segment), directory_(peers) {}

 private:
  shared::segment &segment_;
  directory &directory_;
  index_pool indices_{1, shared::max_files, 0};
  std::atomic<std::uint32_t> generations_ = 1;  // odd, so never 0
};

}  // namespace soft
