#include <arpa/inet.h>
#include <gmock/gmock.h>

#include "soft/launch.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

using roce = either_way;
INSTANTIATE_TEST_SUITE_P(by, roce, either_way::ways(), either_way::name);

ibv_gid gid_from(char const *text) {
  ibv_gid made{};
  EXPECT_EQ(inet_pton(AF_INET6, text, made.raw), 1);
  return made;
}

// A line for each slot that is not empty, in the form that --gid takes.
words gid_listing(ibv_context *context) {
  std::array<ibv_gid_entry, 255> entries{};
  auto const count = ibv_query_gid_table(context, entries.data(), entries.size(), 0);
  words listing;
  for (auto const &entry : std::span(entries).first(static_cast<std::size_t>(count))) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    listing.push_back(std::to_string(entry.gid_index) + '=' +
                      inet_ntop(AF_INET6, entry.gid.raw, text.data(), text.size()) +
                      (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "/v2" : "/v1"));
  }
  return listing;
}

TEST_P(roce, has_an_ethernet_port_that_needs_a_routing_header) {
  with("profile", {"roce"}, [] {
    device const nic;
    EXPECT_EQ(nic.link.link_layer, IBV_LINK_LAYER_ETHERNET);
    EXPECT_EQ(nic.link.lid, 0);
    EXPECT_EQ(nic.link.flags, IBV_QPF_GRH_REQUIRED);
    endpoint a(nic);
    a.advance(IBV_QPS_INIT);
    a.attr.ah_attr.is_global = 0;
    EXPECT_EQ(a.try_move(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), EINVAL);
  });
}

TEST_P(roce, lists_link_local_gids_then_a_hole_then_the_addresses_of_the_host) {
  with("profile", {"roce"}, [] {
    auto const listing = gid_listing(device::open().get());
    ASSERT_GE(listing.size(), 4U);
    EXPECT_THAT(listing[0], testing::MatchesRegex("0=fe80:.*/v1"));
    EXPECT_THAT(listing[1], testing::MatchesRegex("1=fe80:.*/v2"));
    EXPECT_THAT(listing[2], testing::StartsWith("4="));
    EXPECT_THAT(listing, testing::Contains(testing::EndsWith("=::ffff:127.0.0.1/v2")));
  });
}

TEST_P(roce, lists_just_the_gids_that_were_arranged) {
  with("gid", {"0=fe80::1/v1", "3=192.0.2.7", "5=::1", "254=2001:db8::7/v2", "5=none"}, [] {
    EXPECT_EQ(gid_listing(device::open().get()),
              (words{"0=fe80::1/v1", "3=::ffff:192.0.2.7/v2", "254=2001:db8::7/v2"}));
  });
}

TEST_P(roce, reports_a_change_of_its_gids) {
  with("profile", {"roce"}, [] {
    device const nic;
    auto const before = gid_listing(nic.context.get());
    support::soft_control("gid", "9=::1");
    EXPECT_TRUE(nic.event(IBV_EVENT_GID_CHANGE));
    EXPECT_EQ(gid_listing(nic.context.get()), words{"9=::1/v2"});
    support::soft_control("clear", "gid");
    EXPECT_EQ(gid_listing(nic.context.get()), before);
  });
}

TEST_P(roce, does_not_reach_an_unknown_gid_or_one_of_another_family) {
  with("gid", {"0=198.51.100.7", "1=2001:db8::7"}, [] {
    device const nic;
    for (char const *destination : {"::ffff:198.51.100.8", "2001:db8::7"}) {
      endpoint a(nic);
      a.be_impatient();
      a.connect({gid_from(destination), 0, a.self.qpn});
      EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
    }
  });
}

TEST_P(roce, answers_a_datagram_from_the_gid_and_version_that_it_came_to) {
  with("gid", {"0=192.0.2.7/v1", "1=192.0.2.7/v2", "2=2001:db8::7/v1", "3=2001:db8::7/v2"}, [] {
    device nic;
    for (nic.gid_index = 0; nic.gid_index < 4; ++nic.gid_index) {
      must(ibv_query_gid(nic.context.get(), port, nic.gid_index, &nic.gid), "ibv_query_gid");
      mailbox box(nic);
      box.expect_letter();
      ASSERT_EQ(box.run(box.letter(box.self.qpn)), IBV_WC_SUCCESS);
      auto wc = next(box.recv_cq);
      bool const has_ipv4_header = box.memory.data()[20] == 0x45;
      EXPECT_EQ(has_ipv4_header, nic.gid_index == 1);
      ibv_ah_attr back{};
      must(ibv_init_ah_from_wc(nic.context.get(), port, &wc, reinterpret_cast<ibv_grh *>(box.memory.data()),
                               &back),
           "ibv_init_ah_from_wc");
      EXPECT_EQ(back.grh.sgid_index, nic.gid_index);
      EXPECT_TRUE(std::ranges::equal(back.grh.dgid.raw, nic.gid.raw));
    }
  });
}

TEST(infiniband, carries_a_datagram_by_lid_alone) {
  device const nic;
  mailbox box(nic);
  box.attr.ah_attr.is_global = 0;
  box.handle = own(ibv_create_ah(nic.pd.get(), &box.attr.ah_attr));
  box.expect_letter();
  ASSERT_EQ(box.run(box.letter(box.self.qpn)), IBV_WC_SUCCESS);
  auto const wc = next(box.recv_cq);
  EXPECT_EQ(wc.wc_flags, 0U);
  EXPECT_EQ(wc.slid, nic.link.lid);
  EXPECT_EQ(wc.byte_len, header_size + 8);
}

}  // namespace
}  // namespace verbs
