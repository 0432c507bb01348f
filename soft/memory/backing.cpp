#include "memory/backing.h"

namespace soft {

backings::place backings::find(std::uint64_t address, std::uint64_t length) {
  auto const around = space_.shared_mapping_at(address);
  if (!around || length > around->end - address) return {};
  file_table::window const shown{around->file_offset, around->end - around->start, around->writable};

  std::scoped_lock const lock(mutex_);
  if (known_.size() >= sweep_at_) {
    std::erase_if(known_, [](auto const &entry) { return entry.second.expired(); });
    sweep_at_ = 2 * known_.size() + 16;
  }
  auto &known = known_[{around->file, shown}];
  auto found = known.lock();
  if (!found) {
    found = std::make_shared<file>();
    found->path = address_space::find_open_file(around->file);
    if (found->path) found->listed.emplace(files_, found->path.get(), shown);
    found->is_on_disk = address_space::is_on_disk(around->file, found->path);
    known = found;
  }
  return {std::move(found), address - around->start};
}

}  // namespace soft
