// An armed CQ fires only for a new entry.

#include "verbs/datagram.h"

namespace verbs {
namespace {

struct armed_mailbox : testing::Test {
  armed_mailbox() { must(ibv_req_notify_cq(b.recv_cq.get(), 0), "ibv_req_notify_cq"); }

  device nic;
  owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(nic.context.get()));
  mailbox a{nic};
  mailbox b{nic, {.channel = channel.get()}};
};

TEST_F(armed_mailbox, sleeps_through_a_datagram_that_finds_no_receive) {
  EXPECT_EQ(a.run(a.letter(b.self.qpn)), IBV_WC_SUCCESS);
  EXPECT_FALSE(readable(channel->fd, moment));
}

TEST_F(armed_mailbox, sleeps_through_a_flush_of_nothing) {
  b.move(IBV_QPS_ERR);
  EXPECT_FALSE(readable(channel->fd, moment));
}

}  // namespace
}  // namespace verbs
