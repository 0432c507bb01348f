#include "memory/device_memory.h"

#include <sys/stat.h>
#include <verbena_soft.h>

#include <filesystem>

namespace soft {

std::optional<device_memory> device_memory::in_file(int fd, std::uint64_t offset, std::size_t size) {
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored) !=
      "/memfd:" VERBENA_SOFT_DEVICE_MEMORY " (deleted)")
    return std::nullopt;
  auto const file = reopen(fd, O_RDWR);
  struct stat about{};
  checked(fstat(checked(file.get(), "open"), &about), "fstat");
  require(std::cmp_less_equal(offset + size, about.st_size),
          "offset {} and length {} go past the {} bytes of the device memory", offset, size, about.st_size);
  auto const skipped = offset % page_size();
  return device_memory(mapping::of_file(file.get(), offset - skipped, skipped + size, true), skipped);
}

std::optional<device_memory> device_memory::at(address_space &space, std::uint64_t address,
                                               std::size_t size) {
  auto const around = space.shared_mapping_at(address);
  if (!around || size > around->end - address) return std::nullopt;
  return in_file(space.find_open_file(around->file).second.get(),
                 around->file_offset + (address - around->start), size);
}

}  // namespace soft
