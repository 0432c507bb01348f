// A region whose pages were unmapped or replaced. A NIC would go on using the old ones.
//
// One page of each private region is locked, which no new mapping at its address is, and which msync tells. A
// shared region is known by its file. System calls are made directly, since sanitizers turn mlock into
// nothing.
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "check/layer.h"
#include "check/per_process.h"
#include "check/rules/rules.h"
#include "os/kept_errno.h"

namespace soft::check::pages {
namespace {

// A page that we have locked. There are few, since each splits a mapping and counts against `ulimit -l`.
struct mark {
  enum class fate { locked, given_up, replaced };

  std::atomic<std::uint64_t> page;
  std::atomic<fate> now;
  unsigned regions;  // under the watchlist's lock
};
// An allocator's madvise looks through them, so that takes no lock and no memory.
constinit std::array<mark, 256> marks{};
constinit std::atomic<bool> has_marked = false;

struct watched_region {
  std::uint64_t page;
  std::optional<shared_mapping> shared;
  mark *marked;  // null if it could not be
  stack origin;
};

struct watchlist {
  static watchlist &get() { return per_process<watchlist>::get(); }

  std::mutex mutex;
  std::unordered_map<std::uint32_t, watched_region> by_key;
};

// EBUSY if a page of the range is locked, else ENOMEM if one is not mapped, else 0.
int probe(std::uint64_t address, std::uint64_t length, int flags) {
  auto const before = address % page_size();
  return syscall(SYS_msync, address - before, before + length, MS_ASYNC | flags) == 0 ? 0 : errno;
}

bool is_locked(std::uint64_t page) { return probe(page, 1, MS_INVALIDATE) == EBUSY; }

// A page that the program has locked itself is left alone.
mark *mark_page(std::uint64_t page) {
  auto *found = std::ranges::find_if(
      marks, [&](mark const &each) { return each.page == page && each.now == mark::fate::locked; });
  if (!is_locked(page)) {
    if (found != marks.end()) found->now = mark::fate::replaced;
    found = std::ranges::find(marks, 0U, &mark::regions);
    if (found == marks.end() || syscall(SYS_mlock2, page, page_size(), MLOCK_ONFAULT) != 0) return nullptr;
    found->now = mark::fate::locked;
    found->page = page;
    has_marked = true;
  }
  if (found == marks.end()) return nullptr;
  ++found->regions;
  return found;
}

void end(mark &ended, mark::fate reason) {
  if (auto locked = mark::fate::locked; ended.now.compare_exchange_strong(locked, reason))
    syscall(SYS_munlock, ended.page.load(), page_size());
}

bool is_replaced(node &own, watched_region const &watched) {
  if (!watched.shared) {
    // In this order, since a mark is given up before it is unlocked.
    return watched.marked != nullptr &&
           (watched.marked->now == mark::fate::replaced ||
            (!is_locked(watched.page) && watched.marked->now != mark::fate::given_up));
  }
  auto const now = own.backings.space().shared_mapping_at(watched.page);
  return !now || now->file != watched.shared->file ||
         now->file_offset - now->start != watched.shared->file_offset - watched.shared->start;
}

}  // namespace

void watch(region const &made) {
  auto const key = made.node().segment.find_key(made.lkey);
  if (!key || key->kind != shm::key_kind::region || key->is_device_memory) return;
  kept_errno const kept;
  auto const middle = key->address + key->length / 2;
  watched_region watched{middle - middle % page_size(),
                         made.node().backings.space().shared_mapping_at(middle), nullptr, stack::here()};
  std::scoped_lock const lock(watchlist::get().mutex);
  if (!watched.shared) watched.marked = mark_page(watched.page);
  watchlist::get().by_key[made.lkey] = std::move(watched);
}

void forget(region const &doomed) {
  kept_errno const kept;
  auto &all = watchlist::get();
  std::scoped_lock const lock(all.mutex);
  auto const gone = all.by_key.extract(doomed.lkey);
  auto *const marked = gone ? gone.mapped().marked : nullptr;
  if (marked != nullptr && --marked->regions == 0) end(*marked, mark::fate::given_up);
}

void check_use(node &own, ibv_sge const &used, std::function<std::string()> const &describe,
               char const *call) {
  auto const key = used.length != 0 ? own.segment.find_key(used.lkey) : std::nullopt;
  if (!key || !key->covers(used.addr, used.length)) return;
  kept_errno const kept;
  std::unique_lock lock(watchlist::get().mutex);
  auto const found = watchlist::get().by_key.find(used.lkey);
  if (found == watchlist::get().by_key.end()) return;
  auto const &watched = found->second;
  auto const first = key->address + (used.addr - key->start);
  bool const is_unmapped = probe(first, used.length, 0) == ENOMEM;
  // A program may have let go of another part of the region, which a request then has no business with.
  if (!is_unmapped && (probe(watched.page, 1, 0) == ENOMEM || !is_replaced(own, watched))) return;
  scene const where{call, stack::here(), "registered", watched.origin};
  lock.unlock();
  report(
      {mistake::remapped_region,
       fmt::format("the pages of key {:#x} have been {} since it was registered", used.lkey,
                   is_unmapped ? "unmapped" : "replaced"),
       fmt::format("{}; the region is [{:#x}, {:#x})", describe(), key->address, key->address + key->length),
       "a key names the pages that were mapped at its registration, and a NIC goes on using those",
       "deregister memory before you free or unmap it; a cache of registrations must hear of both"},
      where);
  // The request then fails, where it would crash.
  if (is_unmapped) own.keys.withdraw(used.lkey);
}

}  // namespace soft::check::pages

void verbena_soft_unlock_pages(std::uintptr_t first, std::size_t length, bool replaces) {
  using namespace soft::check::pages;
  if (!has_marked) return;
  soft::kept_errno const kept;
  for (auto &each : marks) {
    if (auto const page = each.page.load();
        page != 0 && page + soft::page_size() > first && (page <= first || page - first < length))
      end(each, replaces ? mark::fate::replaced : mark::fate::given_up);
  }
}
