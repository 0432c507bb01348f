// A fenced request sends what the read before it has fetched. Under chaos that read is still to come when the
// request starts, as it is on a NIC.
#include "support/library.h"

namespace {

using support::connected;
using verbena::task;
using verbena::when_all;

// Inline, staged, and registered for the operation.
constexpr std::array sizes{std::size_t{8}, std::size_t{4096}, std::size_t{100'000}};

// Each function gives the same bytes, in the form in which that operation is to take them.
task<void> read_and_write_back(support::ends const both, auto for_reading, auto for_writing) {
  for (auto const size : sizes) {
    auto const mine = both.buffer(size);
    auto const theirs = both.target(2 * size);
    auto const source = theirs->slice(0, size).bytes();
    for (int round = 1; round <= 10; ++round) {
      std::ranges::fill(source, static_cast<std::byte>(round));
      co_await when_all(both.near->read(theirs->remote(), for_reading(*mine)),
                        both.near->write(theirs->remote().slice(size), for_writing(*mine)).fenced());
      EXPECT_TRUE(std::ranges::equal(theirs->slice(size).bytes(), source)) << size << " bytes";
    }
  }
}

verbena::local_slice registered(verbena::local_mr const &region) { return region.slice(); }
std::span<std::byte> plain(verbena::local_mr const &region) { return region.slice().bytes(); }

TASK_TEST(Fence, HoldsForRegisteredMemory) {
  co_await read_and_write_back(co_await connected(), registered, registered);
}

TASK_TEST(Fence, HoldsForPlainMemory) { co_await read_and_write_back(co_await connected(), plain, plain); }

TASK_TEST(Fence, HoldsBetweenTheTwoKindsOfMemory) {
  co_await read_and_write_back(co_await connected(), registered, plain);
  co_await read_and_write_back(co_await connected(), plain, registered);
}

TASK_TEST(Fence, HoldsForPlainMemoryFromAnotherLoop) {
  auto const both = co_await connected();
  verbena::loop_thread other;
  co_await verbena::run_on(other.loop(), read_and_write_back(both, plain, plain));
}

// It has more entries than a request, so it is split.
std::vector<verbena::local_slice> in_pieces(verbena::local_mr const &region) {
  std::vector<verbena::local_slice> pieces;
  for (std::size_t size = region.slice().length() / 8; pieces.size() != 8;)
    pieces.push_back(region.slice(pieces.size() * size, size));
  return pieces;
}

// Staged at any size, and split too if the port's messages are short.
verbena::layout staged(verbena::local_mr const &region) {
  return verbena::layout::list(in_pieces(region)).only_by(verbena::layout::way::staging);
}

TASK_TEST(Fence, HoldsForAWriteInPieces) {
  co_await read_and_write_back(co_await connected(), plain, in_pieces);
}

TASK_TEST(Fence, HoldsForStagedLayouts) {
  co_await read_and_write_back(co_await connected(), staged, registered);
  co_await read_and_write_back(co_await connected(), registered, staged);
}

TASK_TEST(Fence, InABatchHoldsForAPlainReadBeforeThatBatch) {
  auto const both = co_await connected();
  auto const mine = both.buffer(8);
  auto const theirs = both.target(16);
  verbena::batch work(both.near);
  work.fence();
  work.write(theirs->remote().slice(8), mine->slice());
  for (std::uint64_t round = 1; round <= 10; ++round) {
    theirs->as<std::uint64_t>()[0] = round;
    co_await when_all(both.near->read(theirs->remote(), mine->bytes()), work.submit());
    EXPECT_EQ(theirs->as<std::uint64_t>()[1], round);
  }
}

TASK_TEST(Fence, OnARawRequestIsRefusedUntilAPlainReadHasEnded) {
  auto const both = co_await connected();
  auto const theirs = both.target(8);
  std::uint64_t plain_word = 0;
  auto const post_raw = [&] {
    ibv_send_wr const empty{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_FENCE};
    ibv_send_wr *bad = nullptr;
    both.near->post_send(empty, bad);
    EXPECT_EQ(bad, nullptr);
  };
  auto const too_early = [&]() -> task<void> {
    EXPECT_THAT(post_raw, support::refuses_with(std::errc::device_or_resource_busy, "await that first"));
    co_return;
  };
  co_await when_all(both.near->read(theirs->remote(), &plain_word, sizeof plain_word), too_early());
  post_raw();
  co_await both.near->read(theirs->remote(), &plain_word, sizeof plain_word);
}

TASK_TEST(Fence, HoldsForAllThatFollowsItInABatch) {
  auto const both = co_await connected();
  auto const mine = both.buffer(16);
  auto const theirs = both.target(24);
  verbena::batch work(both.near);
  work.read(theirs->remote(), mine->slice(0, 8));
  work.fence();
  work.write(theirs->remote().slice(8), mine->slice(8, 8));
  work.write(theirs->remote().slice(16), mine->slice(0, 8));
  for (std::uint64_t round = 1; round <= 10; ++round) {
    theirs->as<std::uint64_t>()[0] = round;
    co_await work.submit();
    EXPECT_EQ(theirs->as<std::uint64_t>()[2], round);
  }
}

}  // namespace
