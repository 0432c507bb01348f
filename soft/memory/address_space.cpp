#include "memory/address_space.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "os/mapping.h"

namespace soft {
namespace {

// The argument of the PROCMAP_QUERY ioctl (Linux 6.11), which older headers lack.
struct mapping_query {
  static constexpr std::uint64_t writable = 0x2;
  static constexpr std::uint64_t shared = 0x8;

  std::uint64_t size = sizeof(mapping_query);
  std::uint64_t query_flags = 0;
  std::uint64_t address = 0;
  std::uint64_t start = 0, end = 0, flags = 0, page_size = 0, offset = 0, inode = 0;
  std::uint32_t major = 0, minor = 0, name_size = 0, build_id_size = 0;
  std::uint64_t name_address = 0, build_id_address = 0;
};
constexpr auto query_mapping = _IOWR('f', 17, mapping_query);

bool is_private_page(std::uint64_t address) {
  constexpr std::uint64_t present = std::uint64_t{1} << 63;
  constexpr std::uint64_t file_or_shared = std::uint64_t{1} << 61;
  descriptor const pages(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  std::uint64_t page = 0;
  return pread(pages.get(), &page, sizeof page, static_cast<off_t>(address / page_size() * sizeof page)) ==
             sizeof page &&
         (page & (present | file_or_shared)) == present;
}

}  // namespace

address_space::address_space() : maps_(checked(open("/proc/self/maps", O_RDONLY | O_CLOEXEC), "open")) {}

bool address_space::try_touch(std::uint64_t address, std::uint64_t length, bool for_writing) {
  auto const before = address % page_size();
  auto const advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  return madvise(reinterpret_cast<void *>(address - before), before + length, advice) == 0;
}

std::optional<shared_mapping> address_space::shared_mapping_at(std::uint64_t address) const {
  mapping_query query{.address = address};
  if (ioctl(maps_.get(), query_mapping, &query) != 0)
    return is_private_page(address) ? std::nullopt : scan_maps(address);
  if ((query.flags & mapping_query::shared) == 0) return std::nullopt;
  return shared_mapping{query.start,
                        query.end,
                        query.offset,
                        {makedev(query.major, query.minor), query.inode},
                        (query.flags & mapping_query::writable) != 0};
}

std::optional<shared_mapping> address_space::scan_maps(std::uint64_t address) const {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    shared_mapping found;
    char separator = 0;
    fields >> std::hex >> found.start >> separator >> found.end;
    if (address >= found.end) continue;
    std::string rights;
    unsigned major = 0;
    unsigned minor = 0;
    fields >> rights >> found.file_offset >> major >> separator >> minor >> std::dec >> found.file.inode;
    if (!fields || address < found.start || !rights.ends_with('s')) break;
    found.file.device = makedev(major, minor);
    found.writable = rights[1] == 'w';
    return found;
  }
  return std::nullopt;
}

bool address_space::is_on_disk(file_id file, descriptor const &opened) {
  if (struct statfs about{}; fstatfs(opened.get(), &about) == 0)
    return about.f_type != TMPFS_MAGIC && about.f_type != HUGETLBFS_MAGIC && about.f_type != RAMFS_MAGIC;
  // What backs anonymous memory and memfds is mounted nowhere.
  auto const wanted = std::to_string(major(file.device)) + ':' + std::to_string(minor(file.device));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line, device; std::getline(mounts, line);) {
    int id = 0;
    std::istringstream(line) >> id >> id >> device;
    if (device != wanted) continue;
    return std::ranges::none_of(std::array{" - tmpfs ", " - devtmpfs ", " - hugetlbfs ", " - ramfs "},
                                [&](char const *type) { return line.find(type) != std::string::npos; });
  }
  return false;
}

// Programs mostly register a file that we have seen, or one that they opened just after the last. So all the
// descriptors are seldom searched, and many files take linear time.
std::pair<int, descriptor> address_space::find_open_file(file_id wanted) {
  // Another thread may be closing any of them. That is harmless, but ThreadSanitizer objects to an fstat.
  auto const file_of = [](int number) {
    struct stat about{};
    return fstatat(number, "", &about, AT_EMPTY_PATH) == 0 && S_ISREG(about.st_mode)
               ? file_id{about.st_dev, about.st_ino}
               : file_id{};
  };
  std::scoped_lock const lock(mutex_);
  constexpr int nearby = 16;
  int number = numbers_.contains(wanted) ? numbers_[wanted] : -1;
  for (int step = 0; file_of(number) != wanted && step < 2 * nearby; ++step)
    number = last_found_ + (step < nearby ? step : nearby - 1 - step);
  if (file_of(number) != wanted) {
    numbers_.clear();
    std::error_code ignored;
    for (auto const &entry : std::filesystem::directory_iterator("/proc/thread-self/fd", ignored)) {
      int const each = std::stoi(entry.path().filename());
      numbers_.emplace(file_of(each), each);
    }
    number = numbers_.contains(wanted) ? numbers_[wanted] : -1;
  }
  if (number < 0) return {-1, descriptor()};
  last_found_ = number;
  // Closing an ordinary duplicate would drop the program's record locks on the file.
  auto kept = reopen(number, O_PATH);
  return {number, file_of(kept.get()) == wanted ? std::move(kept) : descriptor()};
}

}  // namespace soft
