#include "memory/arena.h"

#include <sys/mman.h>
#include <unistd.h>
#include <verbena/huge_pages.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "base/errors.h"
#include "base/process.h"

namespace verbena::detail {
namespace {

constexpr std::size_t arena_size = std::size_t{64} << 20;
constexpr std::size_t small_unit = 64;
constexpr std::size_t large_from = 4096;

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }
std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Best fit, in multiples of one unit, so that every range is aligned to it.
class arena : public std::enable_shared_from_this<arena> {
 public:
  arena(std::size_t size, std::size_t granule) : unit(granule), file_(map_zeros(size)) { add_free(0, size); }

  // Empty if there is no room.
  owned_memory take(std::size_t size) {
    std::unique_lock lock(mutex_);
    auto const fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return {};
    auto const [room, offset] = *fit;
    remove_free(by_offset_.find(offset));
    if (room > size) add_free(offset + size, room - size);
    lock.unlock();
    auto const bytes = file_.bytes.subspan(offset, size);
    return {bytes, {bytes.data(), [self = shared_from_this(), bytes](void *) { self->give_back(bytes); }}};
  }

  std::size_t const unit;

 private:
  void give_back(std::span<std::byte> bytes) {
    if (mark_.is_inherited()) return;
    if (unit == small_unit || madvise(bytes.data(), bytes.size(), MADV_REMOVE) != 0)
      std::ranges::fill(bytes, std::byte{0});
    auto start = static_cast<std::size_t>(bytes.data() - file_.bytes.data());
    auto end = start + bytes.size();
    std::scoped_lock const lock(mutex_);
    if (auto const after = by_offset_.find(end); after != by_offset_.end()) {
      end += after->second;
      remove_free(after);
    }
    if (auto const next = by_offset_.lower_bound(start); next != by_offset_.begin()) {
      if (auto const before = std::prev(next); before->first + before->second == start) {
        start = before->first;
        remove_free(before);
      }
    }
    add_free(start, end - start);
  }

  void add_free(std::size_t offset, std::size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void remove_free(std::map<std::size_t, std::size_t>::iterator range) {
    by_size_.erase({range->second, range->first});
    by_offset_.erase(range);
  }

  process_mark mark_;
  owned_memory file_;
  std::mutex mutex_;
  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

// An arena lives while any of it is in use.
struct open_arenas {
  std::mutex mutex;
  std::vector<std::weak_ptr<arena>> all;
};

}  // namespace

owned_memory carve_from_arena(std::size_t size) {
  if (size == 0) return {};
  if (size > PTRDIFF_MAX) throw system_failure(ENOMEM, "cannot allocate {} bytes", size);
  auto const unit = size < large_from ? small_unit : size < huge_page_size ? page_bytes() : huge_page_size;
  size = round_up(size, unit);

  auto &open = per_process<open_arenas>();
  std::scoped_lock const lock(open.mutex);
  std::erase_if(open.all, [](auto const &each) { return each.expired(); });
  for (auto const &each : open.all) {
    auto const from = each.lock();
    if (!from || from->unit != unit) continue;
    if (auto taken = from->take(size); taken.owner) return taken;
  }
  auto const made = std::make_shared<arena>(std::max(size, arena_size), unit);
  open.all.push_back(made);
  return made->take(size);
}

}  // namespace verbena::detail
