#pragma once

#include "verbs/fixture.h"

namespace verbs {

constexpr std::uint32_t area_size = 8192;

// Memory of the named kind. The object itself must be on the stack.
struct area {
  explicit area(std::string const &kind) {
    if (kind == "heap") view = heap;
    if (kind != "memfd") return;
    // An offset into the file and into the page, as a pool would give.
    fd = memfd_create("area", MFD_CLOEXEC);
    must(ftruncate(fd, 4096 + 2 * area_size), "ftruncate");
    mapping = mmap(nullptr, 2 * area_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 4096);
    view = {static_cast<std::uint8_t *>(mapping) + 64, area_size};
  }
  area(area const &) = delete;
  ~area() {
    if (fd < 0) return;
    munmap(mapping, 2 * area_size);
    close(fd);
  }

  alignas(8) std::array<std::uint8_t, area_size> stack{};
  bytes heap = bytes(area_size);
  std::span<std::uint8_t> view = stack;
  void *mapping = nullptr;
  int fd = -1;
};

// Leaves the target holding what the initiator began with.
inline void write_and_read(endpoint &initiator, ibv_sge target) {
  buffer const &memory = initiator.memory;
  ASSERT_EQ(initiator.run({IBV_WR_RDMA_WRITE, {memory.local(0, area_size)}, target}), IBV_WC_SUCCESS);
  ASSERT_EQ(initiator.run({IBV_WR_RDMA_READ, {memory.local(area_size, area_size)}, target}), IBV_WC_SUCCESS);
  EXPECT_EQ(memory.at(area_size, area_size), memory.at(0, area_size));
}

// Then adds one to the first word of both.
inline void add_one(endpoint &initiator, ibv_sge target) {
  buffer &memory = initiator.memory;
  ASSERT_EQ(initiator.run({IBV_WR_ATOMIC_FETCH_AND_ADD, {memory.local(0, 8)}, target}), IBV_WC_SUCCESS);
  EXPECT_TRUE(memory.untouched(area_size, area_size));
  ASSERT_EQ(initiator.run({IBV_WR_RDMA_READ, {memory.local(area_size, area_size)}, target}), IBV_WC_SUCCESS);
  ++memory.word();
  EXPECT_EQ(memory.at(area_size, area_size), memory.at(0, area_size));
}

inline void write_read_and_add(endpoint &initiator, ibv_sge target) {
  write_and_read(initiator, target);
  add_one(initiator, target);
}

}  // namespace verbs
