#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "memory/address_space.h"
#include "memory/file_table.h"

namespace soft {

// Finds the shared file behind registered memory, so that peers can map it. Regions of one file share an
// entry, and so one search of the descriptors.
class backings {
 public:
  struct file {
    descriptor path;  // none if descriptors are scarce: the program's own is listed then
    std::optional<file_table::entry> listed;  // empty if the program has closed the file
    bool is_on_disk = false;
  };

  struct place {
    std::uint16_t index() const { return in && in->listed ? in->listed->index() : std::uint16_t{0}; }

    std::shared_ptr<file> in;
    std::uint64_t offset = 0;
  };

  explicit backings(file_table &files) : files_(files) {}

  place find(std::uint64_t address, std::uint64_t length);
  address_space &space() { return space_; }

 private:
  using key = std::pair<file_id, bool>;  // with whether it is writable

  file_table &files_;
  address_space space_;
  std::mutex mutex_;
  std::map<key, std::weak_ptr<file>> known_;
  std::size_t sweep_at_ = 0;
};

}  // namespace soft
