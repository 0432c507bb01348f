#include "memory/backing.h"

#include <sys/resource.h>

namespace soft {

backings::place backings::find(std::uint64_t address, std::uint64_t length) {
  auto const around = space_.shared_mapping_at(address);
  if (!around || length > around->end - address) return {};
  std::scoped_lock const lock(mutex_);
  if (known_.size() >= sweep_at_) {
    std::erase_if(known_, [](auto const &entry) { return entry.second.expired(); });
    sweep_at_ = 2 * known_.size() + 16;
  }
  auto &known = known_[{around->file, around->writable}];
  auto found = known.lock();
  if (!found) {
    found = std::make_shared<file>();
    auto [number, path] = space_.find_open_file(around->file);
    found->is_on_disk = address_space::is_on_disk(around->file, path);
    rlimit most{};
    getrlimit(RLIMIT_NOFILE, &most);
    // A copy lets the program close its own. Most of the process's descriptors are left to the program.
    if (std::cmp_less(path.get(), most.rlim_cur / 8)) found->path = std::move(path);
    if (number >= 0)
      found->listed.emplace(files_, found->path ? found->path.get() : number, around->writable);
    known = found;
  }
  return {std::move(found), around->file_offset + (address - around->start)};
}

}  // namespace soft
