#include "layout/fixture.h"

namespace layouts {

TASK_TEST(Layout, ChoosesItsWayByItsPieces) {
  by_hand const both;
  auto const memory = both.buffer(64 << 10);
  auto const target = both.target(64 << 10);
  auto const one = layout::strided(memory->slice(), 8, 8, 100);
  auto const large = layout::strided(memory->slice(), 4096, 8192, 8);
  column const small(both);
  EXPECT_EQ(one.way_taken(), way::none);
  for (auto const &each : {one, large, small.cells}) co_await both.near->write(target->remote(), each);
  EXPECT_EQ(one.way_taken(), way::gather);
  EXPECT_EQ(large.way_taken(), way::chain);
  EXPECT_EQ(small.cells.way_taken(), way::staging);
}

TASK_TEST(Layout, AnEmptyOneIsAnEmptyMessage) {
  by_hand const both(with_umr);
  auto const memory = both.buffer(8);
  std::array const nothing{memory->slice(8), local_slice()};
  for (auto const &empty : {layout(), layout::list(nothing), layout::strided(memory->slice(), 4, 4, 0)}) {
    auto const [received, length] =
        co_await when_all(both.far->recv(empty), both.near->send_with_imm(empty, 5));
    EXPECT_EQ(received, std::pair(std::size_t{0}, std::optional(5U)));
    EXPECT_EQ(length, 0U);
  }
}

TEST(Layout, OneThatOverflowsOrLeavesItsMemoryCannotBeMade) {
  bytes memory(64);
  local_slice const all(memory.data(), memory.size(), 1);
  auto const expect_refusal = [&](errc code, std::size_t size, std::size_t stride, std::size_t count) {
    EXPECT_THAT([&] { layout::strided(all, size, stride, count); }, refuses_with(code, "layout"));
  };
  EXPECT_EQ(layout::strided(all, 4, 20, 4).length(), 16U);
  expect_refusal(errc::out_of_bounds, 5, 20, 4);
  expect_refusal(errc::out_of_bounds, SIZE_MAX, 1, 2);
  expect_refusal(errc::out_of_bounds, 1, std::size_t{1} << 63, 3);
  expect_refusal(errc::too_long, 64, 0, SIZE_MAX / 2);
}

TASK_TEST(Layout, MistakesAreRefusedBeforeAnythingIsPosted) {
  by_hand const both(with_umr);
  auto const memory = both.buffer(64);
  auto const target = both.target(64);
  fill(target->bytes(), 1);
  auto const overlapping = layout::strided(memory->slice(), 8, 7, 8);
  auto const vast = layout::strided(memory->slice(), 64, 0, std::size_t{1} << 40);
  column const cells(both);
  auto const overlap = fails_with(std::errc::invalid_argument, "overlap");
  EXPECT_THAT(co_await failure_of(both.near->recv(overlapping)), overlap);
  EXPECT_THAT(co_await failure_of(both.near->read(target->remote(), overlapping)), overlap);
  EXPECT_THAT(co_await failure_of(both.near->lend(overlapping, access::remote_write)), overlap);
  EXPECT_THAT(co_await failure_of(both.near->send(vast)), fails_with(errc::too_long, "at most"));
  EXPECT_THAT(co_await failure_of(both.near->write(target->remote(), cells.cells)),
              fails_with(errc::out_of_bounds, "64 bytes"));
  EXPECT_THAT(co_await failure_of(both.near->send(cells.cells.only_by(way::chain))),
              fails_with(std::errc::not_supported, "one request"));
  EXPECT_THAT(co_await failure_of(both.near->send(cells.cells.only_by(way::gather))),
              fails_with(std::errc::not_supported, "qp_options::entries"));
  EXPECT_TRUE(is_zero(memory->bytes()));
  EXPECT_TRUE(holds(target->bytes(), 1));
  EXPECT_EQ(co_await sent(both, cells.cells), cells.packed());
}

TASK_TEST(Layout, LendingOneWithoutUmrSaysWhatIsMissing) {
  by_hand const both;
  column const source(both);
  EXPECT_THAT(co_await failure_of(both.near->lend(source.cells, access::remote_read)),
              fails_with(std::errc::not_supported, "qp_options::umr"));
  auto const whole = layout::strided(source.matrix->slice(), 8, 8, 2);
  EXPECT_EQ((co_await both.near->lend(whole, access::remote_read)).remote().length(), 16U);
}

TASK_TEST(Layout, IsFilledFromTheLibrarysBuffersAfterReceive) {
  by_hand const both(with_umr);
  column const source(both, 1);
  column const sink(both, 2);
  co_await when_all(both.far->receive(), both.near->send("", 0));
  auto const [arrived, length] =
      co_await when_all(both.far->recv(sink.cells).with_receipt(), both.near->send(source.cells));
  EXPECT_EQ(arrived.length, length);
  EXPECT_EQ(sink.packed(), source.packed());
  EXPECT_EQ(sink.cells.way_taken(), way::staging);

  auto const short_one = layout::strided(sink.matrix->slice(), 1, 2, 100);
  auto const [why, again] =
      co_await when_all(failure_of(both.far->recv(short_one)), both.near->send(source.cells));
  EXPECT_THAT(why, fails_with(errc::too_long, "stays"));
  EXPECT_EQ(sink.packed(), source.packed());
}

TASK_TEST(Layout, AWriteWithImmediateLeavesTheReceivesLayoutAlone) {
  by_hand const both;
  column const sink(both);
  auto const target = both.target(8);
  co_await when_all(both.far->recv(sink.cells),
                    both.near->write_with_imm(target->remote(), "12345678", 8, 1));
  EXPECT_TRUE(holds(sink.matrix->bytes(), 1));
}

}  // namespace layouts
