#include <sys/mman.h>

#include "hostile/isolated.h"

namespace hostile {
namespace {

// 5 GiB of addresses over little memory: one tile again and again, but for a few that are their own.
class vast_range {
 public:
  static constexpr std::size_t size = std::size_t{5} << 30;
  static constexpr std::size_t tile = std::size_t{1} << 20;
  static constexpr std::size_t mark = std::size_t{4} << 30;
  // An offset cut to 32 bits would take the last two for the first two.
  static constexpr std::array<std::size_t, 5> own_tiles{0, size - mark - tile, mark - tile, mark,
                                                        size - tile};

  vast_range() {
    int const fd = memfd_create("tile", MFD_CLOEXEC);
    EXPECT_EQ(ftruncate(fd, tile), 0);
    for (std::size_t offset = 0; offset < size; offset += tile) {
      if (std::ranges::count(own_tiles, offset) != 0) continue;
      EXPECT_NE(
          mmap(data + offset, tile, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
          MAP_FAILED);
    }
    close(fd);
  }
  vast_range(vast_range const &) = delete;
  ~vast_range() { munmap(data, size); }

  void fill_from(unsigned seed) const {
    fill(probe(tile), seed);
    for (auto const offset : own_tiles) fill(probe(offset), ++seed);
  }
  void expect_from(unsigned seed) const {
    EXPECT_TRUE(holds(probe(tile), seed));
    for (auto const offset : own_tiles) EXPECT_TRUE(holds(probe(offset), ++seed)) << "at " << offset;
  }

  std::byte *const data = static_cast<std::byte *>(
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

 private:
  std::span<std::byte> probe(std::size_t offset) const { return {data + offset, tile}; }
};

HOSTILE_TEST(Long, FiveGibAreOneWriteAndOneRead) {
  auto const both = rig().pair();
  vast_range const here;
  vast_range const there;
  auto const local = both.near->pd_ptr()->reg_mr(here.data, vast_range::size);
  auto const target = both.far->pd_ptr()->reg_mr(there.data, vast_range::size, access::all);
  auto const remote = remote_mr::deserialize(target.serialize());

  here.fill_from(10);
  auto const written = co_await both.near->write(remote, local.slice());
  EXPECT_EQ(written, vast_range::size);
  there.expect_from(10);

  there.fill_from(20);
  auto const read = co_await both.near->read(remote, local.slice());
  EXPECT_EQ(read, vast_range::size);
  here.expect_from(20);
}

}  // namespace
}  // namespace hostile
