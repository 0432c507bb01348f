#include <sys/mman.h>

#include "support/library.h"

namespace {

using support::new_domain;
using support::refuses_with;
using testing::HasSubstr;
using testing::ThrowsMessage;
using verbena::access;
using verbena::remote_mr;

}  // namespace

TEST(Device, OpensByIndexNameOrListEntry) {
  verbena::device_list const devices;
  ASSERT_GE(devices.size(), 1);
  verbena::device const first(0);
  EXPECT_EQ(verbena::device(first.name()).name(), verbena::device(devices.at(0)).name());
  EXPECT_EQ(first.port_num(), 1);
  EXPECT_EQ(first.port_attributes().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(first.is_fetch_and_add_supported(), first.attributes().atomic_cap != IBV_ATOMIC_NONE);
}

TEST(Device, OneThatIsNotThereNamesThoseThatAre) {
  EXPECT_THAT([] { verbena::device const none("no\nsuch"); },
              ThrowsMessage<verbena::error>(
                  testing::AllOf(HasSubstr("no\\nsuch"), HasSubstr(verbena::device().name()))));
  EXPECT_THAT([] { verbena::device const none(999); },
              ThrowsMessage<verbena::error>(HasSubstr("no RDMA device 999")));
  EXPECT_THAT([] { verbena::device const none(0, 9); },
              ThrowsMessage<verbena::error>(HasSubstr("no port 9")));
}

TEST(Device, ThatIsNullIsRefused) {
  auto const is_null = refuses_with(std::errc::invalid_argument, "is null");
  EXPECT_THAT([] { verbena::device const none(static_cast<ibv_device *>(nullptr)); }, is_null);
  EXPECT_THAT([] { verbena::device_events const none(nullptr); }, is_null);
}

TEST(Device, WritesAGidAsSixteenBytes) {
  ibv_gid gid{};
  gid.raw[0] = 0xfe;
  gid.raw[15] = 0x0a;
  EXPECT_EQ(verbena::device::gid_hex_string(gid), "fe:00:00:00:00:00:00:00:00:00:00:00:00:00:00:0a");
}

TEST(Allocate, GivesZeroedAlignedMemoryThatNeverOverlaps) {
  auto const domain = new_domain();
  std::mt19937 random(1);
  std::vector<std::pair<std::shared_ptr<verbena::local_mr>, unsigned>> live(24);
  for (unsigned round = 0; round < 300; ++round) {
    auto &[region, seed] = live[random() % live.size()];
    if (region) {
      EXPECT_TRUE(support::holds(region->bytes(), seed));
    }
    std::size_t const size = 1 + random() % (round % 2 == 0 ? 300 : 20'000);
    region = domain->allocate(size);
    ASSERT_EQ(region->length(), size);
    EXPECT_TRUE(support::is_zero(region->bytes()));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region->addr()) % (size < 4096 ? 64 : 4096), 0);
    support::fill(region->bytes(), seed = round);
  }
}

TEST(Allocate, NothingIsAnEmptyRegion) {
  auto const empty = new_domain()->allocate(0);
  EXPECT_EQ(empty->length(), 0);
  EXPECT_EQ(empty->native_handle(), nullptr);
}

TEST(Allocate, MoreThanThereIsIsAnError) { EXPECT_THROW(new_domain()->allocate(SIZE_MAX), verbena::error); }

TEST(Region, KeepsItsDomainAndDeviceAlive) {
  auto domain = new_domain();
  std::weak_ptr const device = domain->device_ptr();
  auto region = std::exchange(domain, nullptr)->allocate(8);
  EXPECT_FALSE(device.expired());
  region.reset();
  EXPECT_TRUE(device.expired());
}

TEST(Region, NeedsADomainThatIsShared) {
  verbena::pd local(std::make_shared<verbena::device>());
  EXPECT_THAT([&] { local.allocate(8); }, refuses_with(std::errc::invalid_argument, "make_shared"));
}

TEST(Region, UnmappedMemoryIsRefusedWithTheRemedy) {
  void *page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_THAT([&] { new_domain()->reg_mr(page, 4096); },
              ThrowsMessage<verbena::error>(HasSubstr("must be mapped")));
  munmap(page, 4096);
}

TEST(Region, TakesOverANativeRegistration) {
  auto const domain = new_domain();
  std::array<char, 16> bytes{};
  auto *native = ibv_reg_mr(domain->native_handle(), bytes.data(), bytes.size(), 0);
  verbena::local_mr adopted(domain, native);
  auto const moved = std::move(adopted);
  EXPECT_EQ(moved.native_handle(), native);
  EXPECT_EQ(moved.lkey(), native->lkey);
  EXPECT_EQ(moved.addr(), bytes.data());
}

TEST(Region, LeavesABorrowedRegistrationToItsOwner) {
  auto const domain = new_domain();
  auto const owner = domain->allocate(16);
  {
    verbena::local_mr const view(domain, owner->native_handle(), verbena::local_mr::ownership::borrowed);
    EXPECT_EQ(view.serialize(), owner->serialize());
  }
  // The device refuses to free a domain that still has a region.
  support::expected_mistake const early("wrong-call");
  EXPECT_EQ(ibv_dealloc_pd(domain->native_handle()), EBUSY);
}

TEST(Region, AdoptsNeitherNullNorAnotherDomains) {
  auto const foreign = new_domain()->allocate(16);
  EXPECT_THAT([] { verbena::local_mr(new_domain(), nullptr); },
              refuses_with(std::errc::invalid_argument, "null"));
  EXPECT_THAT([&] { verbena::local_mr(new_domain(), foreign->native_handle()); },
              refuses_with(std::errc::invalid_argument, "another protection domain"));
}

TEST(RemoteRegion, HasNoSlicePastTheEndOfMemory) {
  remote_mr const wrapping(reinterpret_cast<void *>(UINTPTR_MAX - 8), 100, 1);
  EXPECT_EQ(wrapping.slice(0, 8).length(), 8);
  EXPECT_THROW(wrapping.slice(16, 8), verbena::error);
}

TEST(Slice, StaysWithinItsRegion) {
  auto const region = new_domain()->allocate(100, access::remote_read);
  EXPECT_EQ(region->slice(10, 20).slice(5).bytes().data(), region->bytes().data() + 15);
  EXPECT_EQ(region->remote().slice(100).length(), 0);
  EXPECT_THAT([&] { region->slice(90, 11); },
              ThrowsMessage<verbena::error>(HasSubstr("11 bytes at offset 90")));
  EXPECT_THROW(region->slice(101), verbena::error);
  EXPECT_THROW(region->slice(1, SIZE_MAX), verbena::error);
  EXPECT_THROW(region->remote().slice(SIZE_MAX, 2), verbena::error);
}

TEST(RemoteRegion, IsTwentyBigEndianBytes) {
  std::vector<std::uint8_t> const bytes{1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 1, 0, 0, 0, 2, 0xa, 0xb, 0xc, 0xff};
  auto const region = remote_mr::deserialize(std::string(bytes.begin(), bytes.end()));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(region.addr()), 0x0102030405060708);
  EXPECT_EQ(region.length(), 0x100000002);
  EXPECT_EQ(region.rkey(), 0x0a0b0cff);
  EXPECT_EQ(region.serialize(), bytes);
}

TEST(RemoteRegion, AShortOrWrappingOneIsRefused) {
  char const array[19]{};
  auto const too_short = refuses_with(verbena::errc::out_of_bounds, "remote_mr from 19 bytes: it has 20");
  EXPECT_THAT([&] { remote_mr::deserialize(array); }, too_short);
  EXPECT_THAT([&] { remote_mr::deserialize(std::vector<std::byte>(19)); }, too_short);
  EXPECT_THROW(remote_mr::deserialize(std::vector<std::uint8_t>(20, 0xff)), verbena::error);
}
