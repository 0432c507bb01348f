#include <sys/mman.h>

#include <fstream>

#include "support/library.h"

namespace kinds_test {

using namespace support;
using verbena::access;
using verbena::huge_pages;

// It lives in memory, as one that is pinned for writing must.
struct scratch_file {
  explicit scratch_file(std::span<std::byte const> content) {
    EXPECT_EQ(write(fd, content.data(), content.size()), std::ssize(content));
  }
  scratch_file(scratch_file const &) = delete;
  ~scratch_file() { close(fd); }

  int const fd = memfd_create("scratch", MFD_CLOEXEC);
  std::string const path = "/proc/self/fd/" + std::to_string(fd);
};

TASK_TEST(MappedFile, IsReadByAPeerWhoCannotWriteIt) {
  support::expected_mistake const wrong_access("wrong-access");
  auto const both = co_await connected();
  scratch_file const file(noise(10'000, 1));
  auto const served = both.far->pd_ptr()->map_file(file.path, access::remote_read);
  auto const copy = both.buffer(served->length());
  co_await both.near->read(served->remote(), copy);
  EXPECT_EQ(copy->length(), 10'000);
  EXPECT_TRUE(holds(copy->bytes(), 1));

  fill(copy->bytes(), 2);
  auto const refusal = co_await failure_of(both.near->write(served->remote(), copy));
  EXPECT_EQ(refusal.cause(), verbena::completion_code(IBV_WC_REM_ACCESS_ERR));
  EXPECT_TRUE(holds(served->bytes(), 1));
}

TASK_TEST(MappedFile, KeepsWhatAPeerWrote) {
  auto const both = co_await connected();
  scratch_file const file(noise(10'000, 1));
  auto served = both.far->pd_ptr()->map_file(file.path, access::remote_write);
  auto const news = noise(10'000, 2);
  co_await both.near->write(served->remote(), news.data(), news.size());
  served.reset();
  std::vector<std::byte> kept(news.size());
  EXPECT_EQ(pread(file.fd, kept.data(), kept.size(), 0), std::ssize(kept));
  EXPECT_TRUE(kept == news);
}

TEST(MappedFile, ThatIsEmptyIsAnEmptyRegion) {
  scratch_file const file(noise(0, 1));
  EXPECT_EQ(new_domain()->map_file(file.path)->length(), 0);
}

TEST(MappedFile, MustBeARegularFileThatExists) {
  EXPECT_THAT([] { new_domain()->map_file("no\nsuch"); },
              refuses_with(std::errc::no_such_file_or_directory, "no\\nsuch"));
  EXPECT_THAT([] { new_domain()->map_file("."); }, refuses_with(std::errc::invalid_argument, "regular file"));
}

TEST(HugePages, ThatAreRequiredAndMissingGiveTheRemedy) {
  EXPECT_THAT([] { new_domain()->allocate(mib * mib, access::none, huge_pages::require); },
              refuses_with(std::errc::not_enough_memory, "nr_hugepages"));
}

TEST(HugePages, ThatArePreferredAreUsedJustIfOneIsFree) {
  std::size_t free_pages = 0;
  std::ifstream("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") >> free_pages;
  auto const region = new_domain()->allocate(100, access::none, huge_pages::prefer);
  EXPECT_EQ(region->has_huge_pages(), free_pages != 0);
  EXPECT_EQ(region->length(), 100);
  EXPECT_TRUE(is_zero(region->bytes()));
  EXPECT_FALSE(new_domain()->allocate(100)->has_huge_pages());
}

TEST(Dmabuf, IsAClearErrorOnADeviceWithout) {
  scratch_file const file(noise(4096, 1));
  EXPECT_THAT([&] { new_domain()->reg_dmabuf(file.fd, 0, 4096, access::all); },
              refuses_with(std::errc::operation_not_supported, "cannot register a dma-buf"));
}

TEST(OnDemandPaging, WorksJustWhereTheDeviceSaysSo) {
  auto const domain = new_domain();
  auto const attempt = [&] { domain->allocate(4096, access::on_demand); };
  if (domain->device_ptr()->capabilities().on_demand_paging) {
    EXPECT_NO_THROW(attempt());
  } else {
    EXPECT_THAT(attempt, refuses_with(std::errc::operation_not_supported, "no on-demand paging"));
  }
}

TASK_TEST(Rights, RelaxedOrderingAndBindingLeaveTheBytesTheSame) {
  auto const both = co_await connected();
  auto const target = both.target(5000, access::all | access::relaxed_ordering | access::bind_windows);
  auto const source = noise(5000, 1);
  co_await both.near->write(target->remote(), source.data(), source.size());
  EXPECT_TRUE(holds(target->bytes(), 1));
}

TEST(Capabilities, TellWhetherAWindowOfType2CanBeMade) {
  auto const domain = new_domain();
  auto *window = ibv_alloc_mw(domain->native_handle(), IBV_MW_TYPE_2);
  EXPECT_EQ(domain->device_ptr()->capabilities().type_2_windows, window != nullptr);
  if (window != nullptr) ibv_dealloc_mw(window);
}

}  // namespace kinds_test
