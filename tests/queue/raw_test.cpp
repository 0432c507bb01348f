#include "support/by_hand.h"

namespace {

using support::by_hand;
using support::entry_for;
using support::next_completion;
using testing::HasSubstr;
using testing::ThrowsMessage;
using verbena::task;

ibv_send_wr raw_write(std::uint64_t id, ibv_sge &entry, verbena::remote_mr const &remote,
                      unsigned flags = IBV_SEND_SIGNALED) {
  ibv_send_wr request{
      .wr_id = id, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = flags};
  request.wr.rdma = {reinterpret_cast<std::uintptr_t>(remote.addr()), remote.rkey()};
  return request;
}

}  // namespace

TEST(ByHand, SerializesTheAddressAndThenTheUserData) {
  by_hand const ends;
  ends.near->user_data() = {7, 8};
  auto const bytes = ends.near->serialize();
  ASSERT_EQ(bytes.size(), 32);
  EXPECT_EQ(bytes[0] << 8 | bytes[1], ends.opened->lid());
  EXPECT_EQ(bytes[3] << 16 | bytes[4] << 8 | bytes[5], ends.near->native_handle()->qp_num);
  EXPECT_THAT(std::vector(&bytes[10], &bytes[14]), testing::ElementsAre(0, 0, 0, 2));
  EXPECT_TRUE(std::ranges::equal(std::span(bytes).subspan(14, 16), ends.opened->gid().raw));
  EXPECT_EQ(bytes[31], 8);
}

TEST(ByHand, TakesWhatAnRdmappPeerAssumes) {
  by_hand const ends;
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  ASSERT_EQ(ibv_query_qp(ends.near->native_handle(), &attributes,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_RNR_RETRY, &created),
            0);
  EXPECT_EQ(attributes.path_mtu, ends.opened->port_attributes().active_mtu);
  EXPECT_EQ(attributes.ah_attr.is_global, 1);
  EXPECT_EQ(attributes.ah_attr.grh.sgid_index, 0);
  EXPECT_EQ(attributes.max_rd_atomic, 16);
  EXPECT_EQ(attributes.max_dest_rd_atomic, 16);
  EXPECT_EQ(attributes.rnr_retry, 7);
}

TEST(ByHand, MistakesAreExplained) {
  support::expected_mistake const wrong_transition("wrong-transition");
  by_hand const ends;
  int const unused = std::min(ends.opened->port_attributes().gid_tbl_len - 1, 255);
  auto const make = [&](verbena::qp_options const &options) {
    return std::make_shared<verbena::qp>(ends.domain, ends.near_cq, nullptr, options);
  };
  EXPECT_THAT([&] { make({})->rts(); }, ThrowsMessage<verbena::error>(HasSubstr("rtr and then rts")));
  EXPECT_THAT([&] { make({.gid_index = unused})->rtr(1, 1, 1, ends.opened->gid()); },
              ThrowsMessage<verbena::error>(HasSubstr("is empty on this port")));
  EXPECT_THAT([&] { make({.send_depth = 1U << 30}); },
              ThrowsMessage<verbena::error>(HasSubstr("qp_options::send_depth")));
  EXPECT_THAT([&] { make({.inline_size = 1U << 20}); },
              ThrowsMessage<verbena::error>(HasSubstr("qp_options::inline_size")));
  EXPECT_THAT([&] { make({.mtu = 1000}); }, ThrowsMessage<verbena::error>(HasSubstr("qp_options::mtu")));
  EXPECT_THAT([&] { verbena::run(make({})->send("x", 1)); },
              ThrowsMessage<verbena::error>(HasSubstr("not connected")));
}

TEST(RawPosts, CompleteThroughPollWithTheirIds) {
  by_hand const ends;
  auto const memory = ends.buffer(16);
  support::fill(memory->bytes().first(8), 1);
  auto from = entry_for(memory->slice(0, 8));
  auto into = entry_for(memory->slice(8, 8));
  ibv_recv_wr *bad_receive = nullptr;
  ibv_send_wr *bad_send = nullptr;
  ends.far->post_recv({.wr_id = UINT64_MAX, .sg_list = &into, .num_sge = 1}, bad_receive);
  ends.near->post_send(
      {.wr_id = 0, .sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED},
      bad_send);
  EXPECT_EQ(next_completion(*ends.near_cq).wr_id, 0);
  auto const received = next_completion(*ends.far_receives);
  EXPECT_EQ(received.wr_id, UINT64_MAX);
  EXPECT_EQ(received.byte_len, 8);
  EXPECT_TRUE(support::holds(memory->bytes().last(8), 1));
}

TEST(RawPosts, AnEmptyPollWritesNothing) {
  by_hand const ends;
  std::vector<ibv_wc> completions(2, {.wr_id = 5});
  EXPECT_EQ(ends.near_cq->poll(completions), 0);
  EXPECT_EQ(completions[0].wr_id, 5);
}

TEST(RawPosts, AFullQueueThrowsEnomemAndSetsBad) {
  by_hand const ends({.send_depth = 1});
  auto const target = ends.target(8);
  auto entry = entry_for(target->slice(0, 4));
  auto second = raw_write(2, entry, target->remote().slice(4));
  auto first = raw_write(1, entry, target->remote().slice(4));
  first.next = &second;
  ibv_send_wr *bad = nullptr;
  EXPECT_THAT([&] { ends.near->post_send(first, bad); },
              support::refuses_with(std::errc::not_enough_memory, "send queue is full"));
  EXPECT_EQ(bad, &second);
  EXPECT_EQ(next_completion(*ends.near_cq).wr_id, 1);
  ends.near->post_send(second, bad);
  EXPECT_EQ(next_completion(*ends.near_cq).wr_id, 2);
}

TEST(RawPosts, AreFlushedWithTheirIdsByClosing) {
  by_hand ends;
  auto const memory = ends.buffer(8);
  auto entry = entry_for(memory->slice());
  ibv_recv_wr *bad = nullptr;
  ends.far->post_recv({.wr_id = 9, .sg_list = &entry, .num_sge = 1}, bad);
  ends.far.reset();
  auto const flushed = next_completion(*ends.far_receives);
  EXPECT_EQ(flushed.wr_id, 9);
  EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
}

TASK_TEST(RawPosts, ShareAQpWithAwaitedOperationsAndUnsignalledOnesStayQuiet) {
  by_hand const ends;
  auto const target = ends.target(8);
  auto const source = ends.buffer(8);
  auto const sink = ends.buffer(8);
  auto entry = entry_for(source->slice());
  std::vector<std::uint64_t> reported;
  ends.near_cq->on_completion([&](ibv_wc const &completion) { reported.push_back(completion.wr_id); });
  for (std::uint64_t id = 0; id < 600; ++id) {
    source->as<std::uint64_t>()[0] = id;
    ibv_send_wr *bad = nullptr;
    ends.near->post_send(
        raw_write(id, entry, target->remote(), id % 300 == 7 ? unsigned{IBV_SEND_SIGNALED} : 0), bad);
    co_await ends.near->read(target->remote(), sink);
    EXPECT_EQ(sink->as<std::uint64_t>()[0], id);
  }
  EXPECT_THAT(reported, testing::ElementsAre(7, 307));
}
