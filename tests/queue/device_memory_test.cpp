#include "support/by_hand.h"

namespace device_memory_test {

using namespace support;
using namespace verbena;

constexpr auto unsupported = std::errc::operation_not_supported;

// As a dma-buf: the device reaches it at addresses where the CPU would fault.
struct device_memory {
  static constexpr std::size_t size = 16;

  explicit device_memory(std::shared_ptr<pd> const &domain, unsigned seed = 1)
      : bytes(noise(size, seed)),
        region(domain, ibv_reg_mr_iova2(domain->native_handle(), bytes.data(), size, address(),
                                        IBV_ACCESS_LOCAL_WRITE)) {}

  // A device wants the same place in a page.
  std::uint64_t address() const {
    return detail::device_memory_base + reinterpret_cast<std::uintptr_t>(bytes.data());
  }
  local_slice slice() const { return {reinterpret_cast<void *>(address()), size, region.lkey()}; }

  std::vector<std::byte> bytes;
  local_mr region;
};

TASK_TEST(DeviceMemory, NeverGoesInline) {
  by_hand const both;
  device_memory const source(both.domain);
  auto const host = both.buffer(1);
  std::array const halves{source.slice().slice(0, 8), source.slice().slice(8)};
  std::array const mixed{source.slice(), host->slice()};
  auto const listed = layout::list(halves);
  // The first attaches the CQ, so the second takes the plain path.
  for (int form = 0; form < 5; ++form) {
    auto const target = both.target(device_memory::size + 1);
    if (form < 2) co_await both.near->write(target->remote(), source.slice());
    if (form == 2) co_await both.near->write(target->remote(), halves);
    if (form == 3) co_await both.near->write(target->remote(), mixed);
    if (form == 4) co_await both.near->write(target->remote(), listed);
    EXPECT_TRUE(holds(target->bytes().first(device_memory::size), 1)) << form;
  }
}

TASK_TEST(DeviceMemory, IsRefusedByPointer) {
  by_hand const both;
  device_memory const source(both.domain);
  EXPECT_THAT(co_await failure_of(both.near->send(source.slice().addr(), 1)),
              fails_with(std::errc::invalid_argument, "local_slice"));
}

TASK_TEST(DeviceMemory, IsRefusedByAReceiveThatCopiesAndTheMessageStays) {
  by_hand const both;
  device_memory const sink(both.domain);
  co_await when_all(both.far->receive(), both.near->send("one", 3));
  EXPECT_THAT(co_await failure_of(both.far->recv(sink.slice())), fails_with(unsupported, "device memory"));
  auto const [next, sent] = co_await when_all(both.far->receive(), both.near->send("two", 3));
  EXPECT_EQ(next.text(), "two");
}

TASK_TEST_NEEDING(srqs, DeviceMemory, IsRefusedByAnSrq) {
  by_hand const both;
  device_memory const sink(both.domain);
  auto const member = std::make_shared<qp>(both.domain, both.near_cq, std::make_shared<srq>(both.domain, 1));
  EXPECT_THAT(co_await failure_of(member->recv(sink.slice())), fails_with(unsupported, "device memory"));
}

TASK_TEST(DeviceMemory, OfTwoRegionsDoesNotOverlapAtOneAddress) {
  by_hand const both;
  device_memory const first(both.domain);
  // Nothing is posted: staging refuses whatever passes the check for overlap.
  local_slice const second(first.slice().addr(), device_memory::size, first.region.lkey() + 1);
  std::array const apart{first.slice(), second};
  std::array const twice{first.slice(), first.slice()};
  auto const source = both.target(2 * device_memory::size);
  auto const distinct = layout::list(apart).only_by(layout::way::staging);
  auto const overlapping = layout::list(twice).only_by(layout::way::staging);
  EXPECT_THAT(co_await failure_of(both.near->read(source->remote(), distinct)),
              fails_with(unsupported, "device memory"));
  EXPECT_THAT(co_await failure_of(both.near->read(source->remote(), overlapping)),
              fails_with(std::errc::invalid_argument, "overlap"));
}

}  // namespace device_memory_test
