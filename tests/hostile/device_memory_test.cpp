// The CPU faults on these pages, as on a GPU's.
#include <verbena/channel.h>

#include "hostile/isolated.h"

namespace hostile {
namespace {

constexpr std::size_t longest = 100 * kib;
// Around what goes inline, and what mlx5 copies out of a completion.
constexpr std::array<std::size_t, 8> sizes{1, 8, 32, 33, 64, 65, 20 * kib, longest};

struct gpu_buffer {
  explicit gpu_buffer(pd &domain)
      : region(domain.reg_device_memory(memory.pointer(), longest, access::all | access::bind_windows)) {}

  local_slice filled(std::size_t size, unsigned seed) const {
    fill(memory.contents().first(size), seed);
    return region.slice(0, size);
  }
  bool has(std::size_t size, unsigned seed) const { return holds(memory.contents().first(size), seed); }

  soft_device_memory memory{longest};
  local_mr region;
};

task<void> move_every_way(ends both, gpu_buffer const &near, gpu_buffer const &far) {
  unsigned seed = 0;
  for (auto const size : sizes) {
    auto const [received, sent] =
        co_await when_all(both.far->recv(far.region), both.near->send(near.filled(size, ++seed)));
    EXPECT_EQ(received.first, size);
    EXPECT_TRUE(far.has(size, seed)) << size;
    co_await both.near->write(far.region.remote(), near.filled(size, ++seed));
    EXPECT_TRUE(far.has(size, seed)) << size;
    far.filled(size, ++seed);
    co_await both.near->read(far.region.remote(), near.region.slice(0, size));
    EXPECT_TRUE(near.has(size, seed)) << size;
  }
  far.filled(8, ++seed);
  co_await both.near->fetch_and_add(far.region.remote(), near.region.slice(0, 8), 1);
  EXPECT_TRUE(near.has(8, seed));
}

HOSTILE_TEST(DeviceMemory, MovesOnQpsThatWereMadeAfterIt) {
  rig const bench;
  gpu_buffer const near(*bench.domain);
  gpu_buffer const far(*bench.domain);
  co_await move_every_way(bench.pair(), near, far);
}

HOSTILE_TEST(DeviceMemory, MovesOnQpsThatWereMadeBeforeIt) {
  auto const both = co_await connected();
  gpu_buffer const near(*both.near->pd_ptr());
  gpu_buffer const far(*both.far->pd_ptr());
  co_await move_every_way(both, near, far);
}

HOSTILE_TEST(DeviceMemory, CrossesAChannel) {
  auto const both = co_await connected();
  auto [out, in] = co_await when_all(channel::open(both.near), channel::open(both.far));
  gpu_buffer const near(*both.near->pd_ptr());
  gpu_buffer const far(*both.far->pd_ptr());
  for (auto const size : sizes) {
    auto const seed = static_cast<unsigned>(size);
    auto const [length, sent] =
        co_await when_all(in.recv(far.region.slice()), out.send(near.filled(size, seed)));
    EXPECT_EQ(length, size);
    EXPECT_TRUE(far.has(size, seed)) << size;
    // What the sender copies lands in host memory first.
    auto const [copied, left] =
        co_await when_all(in.recv(far.region.slice()), out.send(noise(size, seed + 1)));
    EXPECT_EQ(copied, size);
    EXPECT_TRUE(far.has(size, seed + 1)) << size;
  }
}

HOSTILE_TEST(DmaBuf, IsWrittenFromAndReadInto) {
  auto const both = co_await connected();
  soft_device_memory const memory(4 * kib);
  auto const region = both.near->pd_ptr()->reg_dmabuf(memory.fd, 0, 4 * kib, access::local_write);
  auto const target = both.target(8);
  fill(memory.contents().first(8), 1);
  co_await both.near->write(target->remote(), region.slice(0, 8));
  EXPECT_TRUE(holds(target->bytes(), 1));
  co_await both.near->read(target->remote(), region.slice(8, 8));
  EXPECT_TRUE(holds(memory.contents().subspan(8, 8), 1));
}

}  // namespace
}  // namespace hostile
