#include <thread>

#include "cm/differences.h"
#include "cm/fixture.h"

namespace cm {
namespace {

struct multicast : each_family {
  static constexpr std::size_t size = 32;

  void SetUp() override {
    int const refusal = differs::joining_ipv6_group.here();
    if (GetParam() == AF_INET || refusal == 0) return;
    ASSERT_EQ(error_of(rdma_join_multicast(member.get(), group.native(), nullptr)), refusal);
    GTEST_SKIP() << "this device has no IPv6 groups";
  }

  id bound(channel const &events) const {
    auto made = events.make_id(RDMA_PS_UDP);
    must(rdma_resolve_addr(made.get(), address(host).native(), address(host).native(), resolve_timeout_ms),
         "rdma_resolve_addr");
    events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    add_qp(made);
    return made;
  }

  rdma_ud_param join(id const &own, std::uint32_t flags = RDMA_MC_JOIN_FLAG_FULLMEMBER) {
    rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
                                   group.native()};
    must(rdma_join_multicast_ex(own.get(), &wanted, nullptr), "rdma_join_multicast_ex");
    return client_events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
  }

  // Sends one datagram from `sender` to the group, and tells whether it reaches `member` in time.
  bool reaches(rdma_ud_param to, std::chrono::milliseconds limit = verbs::patience) const {
    auto const handle = verbs::own(ibv_create_ah(sender->pd, &to.ah_attr));
    must(rdma_post_recv(member.get(), nullptr, inbox.data(), sizeof(ibv_grh) + size, inbox.mr.get()),
         "rdma_post_recv");
    must(rdma_post_ud_send(sender.get(), nullptr, outbox.data(), size, outbox.mr.get(), 0, handle.get(),
                           to.qp_num),
         "rdma_post_ud_send");
    ibv_wc wc{};
    EXPECT_EQ(rdma_get_send_comp(sender.get(), &wc), 1);
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    auto const deadline = std::chrono::steady_clock::now() + limit;
    while (ibv_poll_cq(member->recv_cq, 1, &wc) == 0) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::sleep_for(1ms);
    }
    EXPECT_EQ(inbox.at(sizeof(ibv_grh), size), outbox.at(0, size));
    return true;
  }

  // With librdmacm, a QP that is still attached cannot be destroyed.
  ~multicast() override {
    for (auto const *each : {&sender, &member}) rdma_leave_multicast(each->get(), group.native());
  }

  address group{GetParam() == AF_INET ? "239.1.2.3" : "ff0e::1:2:3"};
  id sender = bound(client_events);
  id member = bound(client_events);
  mutable verbs::buffer outbox{sender->pd};
  mutable verbs::buffer inbox{member->pd};
};
OVER_BOTH_FAMILIES(multicast);

TEST_P(multicast, the_event_names_the_group_and_returns_the_context) {
  ASSERT_EQ(rdma_join_multicast(member.get(), group.native(), this), 0);
  auto const joined = client_events.expect(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
  EXPECT_EQ(joined.private_data, this);
  EXPECT_EQ(joined.qp_num, 0xffffff);
  EXPECT_EQ(joined.qkey, RDMA_UDP_QKEY);
  EXPECT_EQ(joined.ah_attr.is_global, 1);
  auto const *on_infiniband = GetParam() == AF_INET ? "ff12:4001:ffff::f01:203" : "ff12:6001:ffff::1:2:3";
  EXPECT_EQ(host_in(joined.ah_attr.grh.dgid),
            device_port().link_layer == IBV_LINK_LAYER_ETHERNET ? group.host() : on_infiniband);
}

TEST_P(multicast, a_member_receives_until_it_leaves) {
  join(member);
  auto const to = join(sender, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  EXPECT_TRUE(reaches(to));
  ASSERT_EQ(rdma_leave_multicast(member.get(), group.native()), 0);
  EXPECT_FALSE(reaches(to, moment));
}

TEST_P(multicast, a_member_that_only_sends_is_not_attached) {
  join(member, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
  EXPECT_FALSE(reaches(join(sender), moment));
}

TEST_P(multicast, leaving_takes_back_an_unread_event) {
  ASSERT_EQ(rdma_join_multicast(member.get(), group.native(), nullptr), 0);
  ASSERT_EQ(rdma_leave_multicast(member.get(), group.native()), 0);
  EXPECT_TRUE(client_events.quiet());
  EXPECT_EQ(error_of(rdma_leave_multicast(member.get(), group.native())), EADDRNOTAVAIL);
}

TEST_P(multicast, a_groups_address_resolves_from_a_local_one) {
  auto const own = client_events.make_id(RDMA_PS_UDP);
  ASSERT_EQ(rdma_resolve_addr(own.get(), address(host).native(), group.native(), resolve_timeout_ms), 0);
  client_events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  join(own);
  EXPECT_EQ(rdma_leave_multicast(own.get(), group.native()), 0);
}

TEST_P(multicast, only_a_datagram_id_with_a_device_can_join) {
  auto const unbound = client_events.make_id(RDMA_PS_UDP);
  EXPECT_EQ(error_of(rdma_join_multicast(unbound.get(), group.native(), nullptr)), EINVAL);
  auto const connected = client_events.make_id();
  ASSERT_EQ(rdma_resolve_addr(connected.get(), nullptr, address(host).native(), resolve_timeout_ms), 0);
  client_events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(error_of(rdma_join_multicast(connected.get(), group.native(), nullptr)), EINVAL);
}

TEST_P(multicast, the_extended_call_needs_an_address_and_known_flags) {
  rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, RDMA_MC_JOIN_FLAG_FULLMEMBER,
                                 group.native()};
  EXPECT_EQ(error_of(rdma_join_multicast_ex(member.get(), &wanted, nullptr)), EINVAL);
  wanted.comp_mask |= RDMA_CM_JOIN_MC_ATTR_ADDRESS;
  wanted.join_flags = RDMA_MC_JOIN_FLAG_RESERVED;
  EXPECT_EQ(error_of(rdma_join_multicast_ex(member.get(), &wanted, nullptr)), EINVAL);
  wanted.comp_mask |= RDMA_CM_JOIN_MC_ATTR_RESERVED;
  EXPECT_EQ(error_of(rdma_join_multicast_ex(member.get(), &wanted, nullptr)), ENOTSUP);
}

}  // namespace
}  // namespace cm
