#include "soft/launch.h"

namespace verbs {
namespace {

constexpr std::size_t gpu_size = 8192;

// A region in memory that the CPU cannot touch.
struct on_gpu {
  explicit on_gpu(device const &nic)
      : registered(nic.pd.get(), {reinterpret_cast<std::uint8_t const *>(memory.pointer()), gpu_size}) {}

  bytes at(std::size_t offset, std::size_t length) const {
    auto const *first = reinterpret_cast<std::uint8_t const *>(memory.contents().data()) + offset;
    return {first, first + length};
  }

  support::soft_device_memory memory{gpu_size};
  region registered;
};

TEST_F(connected, reach_device_memory_from_either_side) {
  on_gpu const gpu(nic);
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 100)}, gpu.registered.remote(5000)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(gpu.at(5000, 100), a.memory.at(0, 100));
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {gpu.registered.local(5000, 100)}, b.memory.remote()}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.memory.at(0, 100), a.memory.at(0, 100));
}

TEST(device_memory, is_reached_from_another_process) {
  support::child writer([](support::line &parent) {
    device const nic;
    endpoint end(nic);
    meet(end, parent);
    end.memory.word() = ~std::uint64_t{0};
    EXPECT_EQ(end.run({IBV_WR_RDMA_WRITE, {end.memory.local(0, 8)}, parent.get<ibv_sge>()}), IBV_WC_SUCCESS);
  });
  device const nic;
  endpoint end(nic);
  on_gpu const gpu(nic);
  meet(end, writer);
  writer.put(gpu.registered.remote(4096));
  EXPECT_TRUE(writer.passed());
  EXPECT_EQ(gpu.at(4096, 8), bytes(8, 0xff));
}

TEST_F(connected, register_device_memory_as_a_dma_buf) {
  on_gpu const gpu(nic);
  constexpr std::uint64_t iova = 0x70010;
  auto const mr = own(ibv_reg_dmabuf_mr(nic.pd.get(), 0x1010, 100, iova, gpu.memory.fd, full_access));
  EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 100)}, {iova, 0, mr->rkey}}), IBV_WC_SUCCESS);
  EXPECT_EQ(gpu.at(0x1010, 100), a.memory.at(0, 100));
  EXPECT_EQ(refusal(ibv_reg_dmabuf_mr(nic.pd.get(), 0, gpu_size + 1, 0, gpu.memory.fd, 0)), EINVAL);
  EXPECT_EQ(refusal(ibv_reg_dmabuf_mr(nic.pd.get(), 0, gpu_size, 0, STDIN_FILENO, 0)), EOPNOTSUPP);
}

ibv_wc_status arrival_in_device_memory(std::uint32_t length) {
  circuit const both;
  on_gpu const gpu(both.nic);
  both.b.receive({gpu.registered.local(0, 64)});
  both.a.post({.local = {both.a.memory.local(0, length)}});
  auto const status = next(both.b.recv_cq).status;
  EXPECT_EQ(gpu.at(0, length) == both.a.memory.at(0, length), status == IBV_WC_SUCCESS);
  return status;
}

TEST(device_memory, fails_a_receive_that_mlx5_would_copy_with_the_cpu) {
  EXPECT_EQ(arrival_in_device_memory(32), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(arrival_in_device_memory(33), IBV_WC_SUCCESS);
}

TEST(device_memory, takes_a_small_message_on_other_cards) {
  relaunched({"--nic", "broadcom"}, [] { EXPECT_EQ(arrival_in_device_memory(32), IBV_WC_SUCCESS); });
}

}  // namespace
}  // namespace verbs
