#include "memory/mapped_file.h"

#include <asm-generic/hugetlb_encode.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <verbena/huge_pages.h>

#include <cstdint>
#include <fstream>

#include "base/errors.h"
#include "base/file_descriptor.h"

namespace verbena::detail {
namespace {

constexpr char const *huge_page_folder = "/sys/kernel/mm/hugepages/hugepages-2048kB";

std::size_t huge_page_count(char const *name) {
  std::size_t count = 0;
  std::ifstream(fmt::format("{}/{}", huge_page_folder, name)) >> count;
  return count;
}

error lack_of_huge_pages(int number, std::size_t pages) {
  if (number != ENOMEM && number != ENOSPC) {
    return failure(errno_code(number),
                   "cannot allocate huge pages of 2 MiB: {}; the kernel must offer that size, or use "
                   "huge_pages::prefer",
                   errno_code(number).message());
  }
  return failure(errno_code(ENOMEM),
                 "cannot allocate {} huge pages of 2 MiB: {} are free. Reserve more as root with `echo {} > "
                 "{}/nr_hugepages`, raise a container's hugetlb limit, or use huge_pages::prefer",
                 pages, huge_page_count("free_hugepages"), huge_page_count("nr_hugepages") + pages,
                 huge_page_folder);
}

// A hint for mmap. A transparent huge page needs an aligned address, which Linux does not choose for a memfd.
void *aligned_vacancy(std::size_t size) {
  void *found = mmap(nullptr, size + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (found == MAP_FAILED) return nullptr;
  munmap(found, size + huge_page_size);
  return reinterpret_cast<void *>((reinterpret_cast<std::uintptr_t>(found) + huge_page_size - 1) &
                                  ~(huge_page_size - 1));
}

// Takes the file, or else gives no owner and leaves the reason in errno.
owned_memory map_whole(file_descriptor &file, std::size_t size, file_mapping kind) {
  void *mapped =
      mmap(aligned_vacancy(size), size, PROT_READ | (kind == file_mapping::writable ? PROT_WRITE : 0),
           kind == file_mapping::copy ? MAP_PRIVATE : MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) return {};
  return {{static_cast<std::byte *>(mapped), size},
          {mapped, [size, kept_open = std::move(file)](void *start) { munmap(start, size); }}};
}

owned_memory resize_and_map(file_descriptor &file, std::size_t size) {
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0) return {};
  return map_whole(file, size, file_mapping::writable);
}

}  // namespace

owned_memory map_zeros(std::size_t size) {
  file_descriptor file(memfd_create("verbena-arena", MFD_CLOEXEC));
  auto made = resize_and_map(file, size);
  if (!made.owner) throw system_failure(errno, "cannot allocate {} bytes", size);
  return made;
}

// Linux gives a memfd none unless it is asked so, and only where a page is present.
void collapse_to_huge_pages(std::span<std::byte> zeros) {
  constexpr int collapse = 25;  // MADV_COLLAPSE, which headers before Linux 6.1 lack
  auto const whole = zeros.first(zeros.size() / huge_page_size * huge_page_size);
  // What is beyond the locked-memory limit will be refused, and must not fill the memory first.
  if (whole.empty() || mlock2(whole.data(), whole.size(), MLOCK_ONFAULT) != 0) return;
  munlock(whole.data(), whole.size());
  for (std::size_t offset = 0; offset != whole.size(); offset += huge_page_size) {
    madvise(&whole[offset], 1, MADV_POPULATE_WRITE);
    if (madvise(&whole[offset], huge_page_size, collapse) != 0) return;
  }
}

owned_memory map_huge_pages(std::size_t size) {
  if (size > PTRDIFF_MAX - huge_page_size) throw system_failure(ENOMEM, "cannot allocate {} bytes", size);
  auto const pages = (size + huge_page_size - 1) / huge_page_size;
  size = pages * huge_page_size;
  int const fd = memfd_create("verbena-huge", MFD_CLOEXEC | MFD_HUGETLB | HUGETLB_FLAG_ENCODE_2MB);
  file_descriptor file(fd);
  auto made = resize_and_map(file, size);
  if (!made.owner) throw lack_of_huge_pages(errno, pages);
  // Mapping only reserves them. A cgroup's limit would show at the first touch, as SIGBUS.
  while (fallocate(fd, 0, 0, static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) throw lack_of_huge_pages(errno, pages);
  }
  return made;
}

owned_memory map_file(std::string const &path, file_mapping kind) {
  bool const writable = kind == file_mapping::writable;
  // Opening a FIFO would block.
  file_descriptor file(
      open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat about{};
  if (!file || fstat(file.get(), &about) != 0)
    throw system_failure(errno, "cannot open {:?} for {}", path, writable ? "writing" : "reading");
  if (!S_ISREG(about.st_mode)) throw failure(errno_code(EINVAL), "cannot map {:?}: not a regular file", path);
  if (about.st_size == 0) return {};
  auto made = map_whole(file, static_cast<std::size_t>(about.st_size), kind);
  if (!made.owner) throw system_failure(errno, "cannot map the {} bytes of {:?}", about.st_size, path);
  return made;
}

}  // namespace verbena::detail
