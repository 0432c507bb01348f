#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "os/descriptor.h"

namespace soft {

struct file_id {
  dev_t device = 0;
  ino_t inode = 0;
  auto operator<=>(file_id const &) const = default;
};

struct shared_mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;
  file_id file;
  bool writable = false;
};

// Asks the kernel about our own memory. Nothing is remembered by address: a remap would make it stale.
class address_space {
 public:
  address_space();

  // Faults the range in, as pinning does. Gives false where pinning would fail.
  static bool try_touch(std::uint64_t address, std::uint64_t length, bool for_writing);

  // The shared mapping around an address that has been touched, if it lies in one.
  std::optional<shared_mapping> shared_mapping_at(std::uint64_t address) const;

  // The program's descriptor of the file, or -1 if it has none, and a path-only one of our own.
  std::pair<int, descriptor> find_open_file(file_id wanted);
  // Whether a file lies on a file system that writes its pages back. `opened` may be empty.
  static bool is_on_disk(file_id file, descriptor const &opened);

 private:
  std::optional<shared_mapping> scan_maps(std::uint64_t address) const;

  descriptor maps_;

  // Where files were open when we last looked. Each is checked before it is believed.
  std::mutex mutex_;
  std::map<file_id, int> numbers_;
  int last_found_ = 0;
};

}  // namespace soft
