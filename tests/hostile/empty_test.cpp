#include <verbena/channel.h>

#include "hostile/isolated.h"

// mlx5 takes an entry of no bytes for 2 GiB, and the soft device for nothing. So these tests look at the
// posts.
namespace hostile {
namespace {

struct empty_posts {
  static void count_in(ibv_context &context) {
    original = context.ops;
    context.ops.post_send = [](ibv_qp *on, ibv_send_wr *chain, ibv_send_wr **bad) {
      inspect(chain);
      return original.post_send(on, chain, bad);
    };
    context.ops.post_recv = [](ibv_qp *on, ibv_recv_wr *chain, ibv_recv_wr **bad) {
      inspect(chain);
      return original.post_recv(on, chain, bad);
    };
  }

  static void inspect(auto const *request) {
    for (; request != nullptr; request = request->next) {
      without_entries += request->num_sge == 0 ? 1 : 0;
      for (auto const &entry : std::span(request->sg_list, static_cast<std::size_t>(request->num_sge)))
        EXPECT_NE(entry.length, 0U);
    }
  }

  static inline ibv_context_ops original;
  static inline int without_entries = 0;
};

HOSTILE_TEST(AnEmptyBuffer, IsPostedWithNoEntry) {
  rig const bench;
  auto const both = bench.pair();
  auto const target = both.target(8);
  auto const nothing = both.buffer(8)->slice(0, 0);
  empty_posts::count_in(*bench.nic->native_handle());
  co_await both.near->write(target->remote(), nothing);
  co_await both.near->read(target->remote(), nothing);
  co_await when_all(both.far->recv(nothing), both.near->send(nothing));
  co_await when_all(both.far->recv(nothing), both.near->write_with_imm(target->remote(), nothing, 1));
  EXPECT_EQ(empty_posts::without_entries, 6);
}

HOSTILE_TEST(AnEmptyBuffer, OnAChannelIsPostedWithNoEntry) {
  rig const bench;
  auto const both = bench.pair();
  auto [near, far] = co_await when_all(channel::open(both.near), channel::open(both.far));
  empty_posts::count_in(*bench.nic->native_handle());
  co_await near.send("");
  EXPECT_EQ((co_await far.recv()).value().length(), 0U);
  EXPECT_EQ(empty_posts::without_entries, 1);
  // A frame of credit is one of the library's own requests.
  for (unsigned count = 0; count < 2 * near.limits().window; ++count)
    co_await when_all(near.send("x"), far.recv());
  EXPECT_GE(empty_posts::without_entries, 2);
}

}  // namespace
}  // namespace hostile
