#pragma once

#include <optional>

#include "memory/address_space.h"
#include "os/mapping.h"

namespace soft {

// Stands for a GPU's memory: a memfd named VERBENA_SOFT_DEVICE_MEMORY, which the program maps with no access,
// or passes as a dma-buf. The device reaches it through a mapping of its own.
class device_memory {
 public:
  // Both give nothing for any other memory.
  static std::optional<device_memory> in_file(int fd, std::uint64_t offset, std::size_t size);
  static std::optional<device_memory> at(address_space &space, std::uint64_t address, std::size_t size);

  std::byte *data() const { return pages_.data() + skipped_; }

 private:
  device_memory(mapping pages, std::size_t skipped) : pages_(std::move(pages)), skipped_(skipped) {}

  mapping pages_;
  std::size_t skipped_;
};

}  // namespace soft
