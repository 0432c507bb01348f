#include <endian.h>

#include "verbs/fixture.h"

namespace verbs {
namespace {

using queries = two_ends;

TEST_F(queries, the_device_has_an_identity_and_atomics) {
  EXPECT_NE(nic.limits.node_guid, 0U);
  EXPECT_EQ(nic.limits.node_guid, ibv_get_device_guid(nic.context->device));
  EXPECT_EQ(nic.context->device->transport_type, IBV_TRANSPORT_IB);
  EXPECT_EQ(nic.limits.atomic_cap, IBV_ATOMIC_HCA);
}

TEST_F(queries, the_extended_query_agrees_with_the_plain_one) {
  ibv_device_attr_ex extended{};
  ASSERT_EQ(ibv_query_device_ex(nic.context.get(), nullptr, &extended), 0);
  EXPECT_EQ(extended.orig_attr.node_guid, nic.limits.node_guid);
  EXPECT_EQ(extended.orig_attr.max_qp_wr, nic.limits.max_qp_wr);
}

TEST_F(queries, the_port_is_active_and_has_a_lid_only_on_infiniband) {
  EXPECT_EQ(nic.link.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(nic.link.active_mtu, IBV_MTU_4096);
  EXPECT_EQ(nic.link.lid != 0, nic.link.link_layer == IBV_LINK_LAYER_INFINIBAND);
}

TEST_F(queries, a_port_that_does_not_exist_is_refused) {
  ibv_port_attr link{};
  EXPECT_EQ(ibv_query_port(nic.context.get(), 0, &link), EINVAL);
  EXPECT_EQ(ibv_query_port(nic.context.get(), static_cast<std::uint8_t>(nic.limits.phys_port_cnt + 1), &link),
            EINVAL);
}

TEST_F(queries, both_gid_queries_agree) {
  ibv_gid_entry entry{};
  ASSERT_EQ(ibv_query_gid_ex(nic.context.get(), port, nic.gid_index, &entry, 0), 0);
  EXPECT_EQ(std::memcmp(&entry.gid, &nic.gid, sizeof nic.gid), 0);
  EXPECT_EQ(entry.gid_type == IBV_GID_TYPE_IB, nic.link.link_layer == IBV_LINK_LAYER_INFINIBAND);
}

TEST_F(queries, an_empty_gid_slot_reads_as_zero_or_no_data) {
  int const last = nic.link.gid_tbl_len - 1;
  ibv_gid gid = nic.gid;
  ASSERT_EQ(ibv_query_gid(nic.context.get(), port, last, &gid), 0);
  EXPECT_EQ(gid.global.subnet_prefix | gid.global.interface_id, 0U);
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid_ex(nic.context.get(), port, static_cast<unsigned>(last), &entry, 0), ENODATA);
}

TEST_F(queries, a_gid_past_the_table_is_refused) {
  ibv_gid gid{};
  EXPECT_EQ(ibv_query_gid(nic.context.get(), port, nic.link.gid_tbl_len, &gid), -1);
}

TEST_F(queries, the_first_partition_key_is_the_default) {
  __be16 key = 0;
  ASSERT_EQ(ibv_query_pkey(nic.context.get(), port, 0, &key), 0);
  EXPECT_EQ(be16toh(key), 0xffff);
}

struct registration : two_ends {
  int refused(void *start, std::size_t length, unsigned access) const {
    return refusal(ibv_reg_mr(nic.pd.get(), start, length, access));
  }
};

TEST_F(registration, describes_its_memory) {
  EXPECT_EQ(a.memory.mr->addr, a.memory.data());
  EXPECT_EQ(a.memory.mr->length, a.memory.memory.size());
  EXPECT_EQ(a.memory.mr->pd, nic.pd.get());
}

TEST_F(registration, of_the_same_memory_twice_gives_new_keys) {
  region const again(nic.pd.get(), a.memory.memory);
  EXPECT_NE(again.mr->lkey, a.memory.mr->lkey);
  EXPECT_NE(again.mr->rkey, a.memory.mr->rkey);
}

TEST_F(registration, for_remote_changes_needs_local_write) {
  EXPECT_EQ(refused(a.memory.data(), 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(refused(a.memory.data(), 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
  EXPECT_EQ(refused(a.memory.data(), 8, IBV_ACCESS_REMOTE_READ), 0);
}

TEST_F(registration, needs_pages_that_allow_its_access) {
  auto *pages = static_cast<char *>(mmap(nullptr, 3 * 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  munmap(pages + 4096, 4096);
  EXPECT_EQ(refused(pages, 3 * 4096, 0), EFAULT) << "a hole";
  EXPECT_EQ(refused(pages, 4096, IBV_ACCESS_LOCAL_WRITE), EFAULT) << "read-only";
  EXPECT_EQ(refused(pages, 4096, 0), 0);
  munmap(pages, 4096);
  munmap(pages + 2 * 4096, 4096);
}

TEST_F(registration, of_a_null_pointer_is_a_fault) { EXPECT_EQ(refused(nullptr, 4096, 0), EFAULT); }

TEST_F(registration, that_wraps_the_address_space_is_refused) {
  EXPECT_EQ(refused(a.memory.data(), SIZE_MAX, 0), EINVAL);
}

using creation = two_ends;

TEST_F(creation, grants_at_least_what_was_asked) {
  ibv_qp_cap const asked = qp_options{}.cap;
  EXPECT_GE(a.granted.max_send_wr, asked.max_send_wr);
  EXPECT_GE(a.granted.max_recv_wr, asked.max_recv_wr);
  EXPECT_GE(a.granted.max_send_sge, asked.max_send_sge);
  EXPECT_GE(a.granted.max_recv_sge, asked.max_recv_sge);
  EXPECT_GE(a.granted.max_inline_data, asked.max_inline_data);
  EXPECT_GE(a.send_cq->cqe, qp_options{}.cq_size);
}

TEST_F(creation, of_a_qp_past_the_limits_is_refused) {
  auto const depth = static_cast<unsigned>(nic.limits.max_qp_wr) + 1;
  auto const entries = static_cast<unsigned>(nic.limits.max_sge) + 1;
  for (ibv_qp_cap cap : std::vector<ibv_qp_cap>{{depth, 1, 1, 1, 0},
                                                {1, depth, 1, 1, 0},
                                                {1, 1, entries, 1, 0},
                                                {1, 1, 1, entries, 0},
                                                {1, 1, 1, 1, 1 << 20}}) {
    ibv_qp_init_attr init{nullptr, a.send_cq.get(), a.recv_cq.get(), nullptr, cap, IBV_QPT_RC};
    EXPECT_EQ(refusal(ibv_create_qp(nic.pd.get(), &init)), EINVAL);
  }
}

TEST_F(creation, of_a_cq_past_the_limits_is_refused) {
  auto *context = nic.context.get();
  EXPECT_EQ(refusal(ibv_create_cq(context, 0, nullptr, nullptr, 0)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_cq(context, nic.limits.max_cqe + 1, nullptr, nullptr, 0)), EINVAL);
  EXPECT_EQ(refusal(ibv_create_cq(context, 1, nullptr, nullptr, context->num_comp_vectors)), EINVAL);
}

using busy_parent = two_ends;

TEST_F(busy_parent, a_pd_with_a_region_stays) {
  auto const pd = own(ibv_alloc_pd(nic.context.get()));
  buffer const child(pd.get());
  EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
}

TEST_F(busy_parent, a_pd_with_a_qp_stays) {
  a.memory.mr.reset();
  b.memory.mr.reset();
  EXPECT_EQ(ibv_dealloc_pd(nic.pd.get()), EBUSY);
}

TEST_F(busy_parent, a_cq_with_a_qp_stays_and_works) {
  EXPECT_EQ(ibv_destroy_cq(a.send_cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(a.recv_cq.get()), EBUSY);
  join(a, b);
  EXPECT_EQ(a.run(operation(IBV_WR_RDMA_WRITE)), IBV_WC_SUCCESS);
}

TEST_F(busy_parent, a_channel_with_a_cq_stays) {
  auto const channel = own(ibv_create_comp_channel(nic.context.get()));
  auto const cq = nic.make_cq(1, channel.get());
  EXPECT_EQ(ibv_destroy_comp_channel(channel.get()), EBUSY);
}

}  // namespace
}  // namespace verbs
