#include <endian.h>

#include "soft/launch.h"
#include "verbs/datagram.h"

// What a real fabric adds: partitions, classes of traffic, stalls and other transports.
namespace verbs {
namespace {

using subnet = either_way;
INSTANTIATE_TEST_SUITE_P(by, subnet, either_way::ways(), either_way::name);

ibv_wc_status write_between(std::uint16_t own_index, std::uint16_t other_index) {
  device const nic;
  endpoint a(nic);
  endpoint b(nic);
  a.attr.pkey_index = own_index;
  b.attr.pkey_index = other_index;
  a.be_impatient();
  join(a, b);
  EXPECT_EQ(a.query(IBV_QP_PKEY_INDEX).pkey_index, own_index);
  return a.run({IBV_WR_RDMA_WRITE});
}

TEST(pkey_table, has_empty_slots_that_reach_nobody) {
  device const nic;
  endpoint end(nic);
  end.attr.pkey_index = nic.link.pkey_tbl_len;
  EXPECT_EQ(end.try_move(IBV_QPS_INIT, mask_for(IBV_QPS_INIT)), EINVAL);
  EXPECT_EQ(write_between(1, 1), IBV_WC_RETRY_EXC_ERR);
}

TEST_P(subnet, with_a_partition_connects_only_its_full_members) {
  with("partition", {"0x8001"}, [] {
    EXPECT_EQ(ibv_get_pkey_index(device().context.get(), port, htobe16(0x8001)), 1);
    EXPECT_EQ(write_between(1, 1), IBV_WC_SUCCESS);
    EXPECT_EQ(write_between(0, 0), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_between(1, 0), IBV_WC_RETRY_EXC_ERR);
  });
}

TEST_P(subnet, with_a_partition_drops_datagrams_outside_it) {
  with("partition", {"0x8001"}, [] {
    device const nic;
    mailbox box(nic);
    box.expect_letter();
    EXPECT_EQ(box.run(box.letter(box.self.qpn)), IBV_WC_SUCCESS);
    EXPECT_TRUE(quiet(box.recv_cq));
    box.move(IBV_QPS_SQD);
    box.attr.pkey_index = 1;
    must(box.try_move(IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_PKEY_INDEX), "ibv_modify_qp");
    must(box.try_move(IBV_QPS_RTS, IBV_QP_STATE), "ibv_modify_qp");
    box.post(box.letter(box.self.qpn));
    EXPECT_TRUE(completes(box.recv_cq));
  });
}

TEST(partition, must_be_a_full_members_key) {
  for (auto const *wrong : {"0x7fff", "0x8000", "0xffff", "0x18001", "32769", "0x8001x", ""})
    EXPECT_NE(verbena_run({"--partition", wrong, "true"}).exit_code(), 0) << wrong;
}

TEST_P(subnet, of_iwarp_says_so) {
  with("profile", {"iwarp"}, [] {
    device const nic;
    EXPECT_EQ(nic.context->device->transport_type, IBV_TRANSPORT_IWARP);
    EXPECT_EQ(nic.context->device->node_type, IBV_NODE_RNIC);
    EXPECT_EQ(nic.link.link_layer, IBV_LINK_LAYER_ETHERNET);
  });
}

TEST_F(two_ends, show_their_traffic_class_and_service_level) {
  a.attr.ah_attr.sl = 3;
  a.attr.ah_attr.grh.traffic_class = 104;
  join(a, b);
  EXPECT_EQ(a.query(IBV_QP_AV).ah_attr.sl, 3);
  EXPECT_EQ(a.query(IBV_QP_AV).ah_attr.grh.traffic_class, 104);
}

TEST(outage, is_ridden_out_only_by_a_qp_whose_retries_cover_it) {
  for (auto const *fault : {"port-down@0-300", "drop-link@0-300"}) {
    circuit const impatient;
    endpoint patient(impatient.nic);
    patient.connect(patient.self);
    support::soft_fault const outage(fault);
    impatient.a.post(impatient.write());
    EXPECT_EQ(patient.run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
    EXPECT_TRUE(completes(impatient.a.send_cq, IBV_WC_RETRY_EXC_ERR));
  }
}

}  // namespace
}  // namespace verbs
