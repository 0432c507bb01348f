#include <cstring>
#include <fstream>

#include "support/library.h"

namespace {

using namespace support;
using verbena::access;
using verbena::huge_page_size;
using verbena::huge_pages;

std::size_t free_pages() {
  std::size_t count = 0;
  std::ifstream("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") >> count;
  return count;
}

TASK_TEST(HugeRegion, Of256MibIsWrittenAndReadThroughout) {
  constexpr std::size_t size = 256 * mib;
  // It straddles each boundary between pages.
  constexpr std::size_t piece = 8 * kib;
  auto const both = co_await connected();
  auto const before = free_pages();
  auto const region = both.far->pd_ptr()->allocate(size, access::all, huge_pages::require);
  EXPECT_TRUE(region->has_huge_pages());
  EXPECT_EQ(before - free_pages(), size / huge_page_size);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region->addr()) % huge_page_size, 0);

  auto const whole = both.buffer(size);
  for (unsigned page = 1; page <= size / huge_page_size; ++page) {
    auto const offset = std::min(page * huge_page_size - piece / 2, size - piece);
    fill(whole->slice(offset, piece).bytes(), page);
  }
  auto const written = co_await both.near->write(region->remote(), whole->slice());
  EXPECT_EQ(written, size);
  EXPECT_EQ(std::memcmp(region->addr(), whole->addr(), size), 0);

  fill(region->slice(size - piece).bytes(), 0);
  co_await both.near->read(region->remote().slice(size - piece), whole->slice(0, piece));
  EXPECT_TRUE(holds(whole->slice(0, piece).bytes(), 0));
}

TEST(HugeRegion, GivesItsPagesBack) {
  auto const before = free_pages();
  auto region = new_domain()->allocate(huge_page_size + 1, access::none, huge_pages::prefer);
  EXPECT_TRUE(region->has_huge_pages());
  EXPECT_EQ(free_pages(), before - 2);
  region.reset();
  EXPECT_EQ(free_pages(), before);
}

TASK_TEST(HugePool, SharesOnePageAmongItsClasses) {
  auto const both = co_await connected();
  verbena::buffer_pool pool(both.far->pd_ptr(),
                            {.cap = huge_page_size, .rights = access::all, .pages = huge_pages::require});
  auto const small = co_await pool.take(100);
  auto const large = co_await pool.take(mib);
  EXPECT_TRUE(small.has_huge_pages() && large.has_huge_pages());
  auto const source = noise(mib, 1);
  co_await both.near->write(large.remote(), source.data(), source.size());
  EXPECT_TRUE(holds(large.bytes(), 1));
}

TEST(HugePool, FallsBackOrFailsOnceThePagesAreGone) {
  auto const domain = new_domain();
  ASSERT_NE(free_pages(), 0);
  auto const rest = domain->allocate(free_pages() * huge_page_size, access::none, huge_pages::require);
  verbena::buffer_pool preferring(domain, {.pages = huge_pages::prefer});
  auto const ordinary = preferring.try_take(100);
  EXPECT_TRUE(ordinary && !ordinary.has_huge_pages());
  verbena::buffer_pool requiring(domain, {.pages = huge_pages::require});
  EXPECT_THAT([&] { return requiring.try_take(100); },
              refuses_with(std::errc::not_enough_memory, "0 are free"));
}

}  // namespace
