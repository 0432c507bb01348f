#pragma once

#include <sys/stat.h>

#include "fabric/directory.h"
#include "os/index_pool.h"

namespace soft {

// The descriptors that peers may open or ask for.
class file_table {
 public:
  // Lists a descriptor while it lives.
  class entry {
   public:
    entry(file_table &table, int fd, bool writable)
        : table_(table), index_(table.indices_), row_(table.segment_.row(&shm::header::files, index_.index)) {
      struct stat about{};
      checked(fstat(fd, &about), "fstat");
      // Only hugetlbfs needs its mappings aligned to more than a page, and it says so here.
      row_.publish(1, {about.st_dev, about.st_ino, static_cast<std::uint64_t>(about.st_blksize), fd, writable,
                       S_ISFIFO(about.st_mode)});
    }
    entry(entry const &) = delete;
    ~entry() {
      std::unique_lock lock(table_.directory_.self().mutex());
      row_.withdraw();
      lock.unlock();
      ++table_.segment_.head().files_withdrawn;
      table_.directory_.ring_all();
    }

    std::uint16_t index() const { return static_cast<std::uint16_t>(index_.index); }

   private:
    file_table &table_;
    index_pool::lease index_;
    shm::versioned<shm::file> &row_;
  };

  file_table(shm::heap &segment, directory &peers) : segment_(segment), directory_(peers) {}

 private:
  shm::heap &segment_;
  directory &directory_;
  index_pool indices_{"shared files and completion channels", 0, shm::max_files, 0};
  entry segment_entry_{*this, segment_.file().get(), true};
};

}  // namespace soft
