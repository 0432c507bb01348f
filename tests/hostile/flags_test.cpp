#include "hostile/isolated.h"

namespace hostile {
namespace {

// As a NIC that says of every message that its checksum was good.
void vouch_for_checksums(device const &nic) {
  auto &poll = nic.native_handle()->ops.poll_cq;
  static auto *const plain_poll = poll;
  poll = [](ibv_cq *polled, int most, ibv_wc *into) {
    int const count = plain_poll(polled, most, into);
    for (int index = 0; index < count; ++index) into[index].wc_flags |= IBV_WC_IP_CSUM_OK;
    return count;
  };
}

HOSTILE_TEST(ChecksumFlag, DoesNotPassAnImmediateOffAsAnInvalidatedKey) {
  rig const bench;
  auto const both = bench.pair();
  vouch_for_checksums(*bench.nic);
  char byte = 0;
  auto const [plain, first] =
      co_await when_all(both.far->recv(&byte, 1).with_receipt(), both.near->send_with_imm("a", 1, 7));
  EXPECT_EQ(plain.invalidated_key, std::nullopt);
  auto const [buffered, second] = co_await when_all(both.far->receive(), both.near->send_with_imm("b", 1, 7));
  EXPECT_EQ(buffered.invalidated_key(), std::nullopt);
}

}  // namespace
}  // namespace hostile
