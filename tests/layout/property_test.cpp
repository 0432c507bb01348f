#include <cstring>

#include "layout/fixture.h"
#include "support/property.h"

namespace layouts {
namespace {

constexpr std::size_t arena_size = 1 << 15;
constexpr std::size_t longest_message = 4096;  // under the smallest limits

enum class use { send, send_with_imm, recv, read, write, write_with_imm };

std::size_t below(std::size_t limit) {
  return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, limit));
}

// A layout in plain numbers. Strands lie in either half of one arena, and each half is a region.
struct sketch {
  struct strand {
    std::size_t half, start, size, stride;
  };

  // Where each byte is, worked out without the library.
  std::vector<std::size_t> offsets() const {
    std::vector<std::size_t> all;
    for (std::size_t round = 0; round < rounds; ++round) {
      for (auto const &[half, start, size, stride] : strands) {
        for (std::size_t index = 0; index < size; ++index)
          all.push_back(half * arena_size / 2 + start + round * stride + index);
      }
    }
    return all;
  }

  layout over(std::span<local_mr const> halves) const {
    std::vector<local_slice> slices;
    std::vector<layout::strand> described;
    for (auto const &[half, start, size, stride] : strands) {
      slices.push_back(halves[half].slice(start, size));
      described.push_back({halves[half].slice(start), size, stride});
    }
    return rounds == 1 ? layout::list(slices) : layout::interleaved(described, rounds);
  }

  std::vector<strand> strands;
  std::size_t rounds = 1;
};

sketch any_sketch(std::size_t most_strands, std::size_t most_pieces, std::size_t longest) {
  sketch made;
  made.strands.resize(1 + below(std::min(most_strands, most_pieces)));
  if (below(3) != 0) made.rounds = below(most_pieces / made.strands.size() + 1);
  auto const rounds = std::max<std::size_t>(made.rounds, 1);
  auto const most_size =
      std::min<std::size_t>(longest / rounds / made.strands.size(), below(2) != 0 ? 17 : 150);
  // Strands that share a stride and a neighbourhood mesh or collide.
  auto const common_stride = most_size + below(200);
  auto const spread = below(2) != 0 ? 300 : arena_size / 8;
  for (auto &each : made.strands) {
    auto const size = below(most_size + 1);
    each = {below(2), below(spread), size, below(2) != 0 ? common_stride : below(300)};
  }
  return made;
}

bool has_duplicates(std::vector<std::size_t> offsets) {
  std::ranges::sort(offsets);
  return std::ranges::adjacent_find(offsets) != offsets.end();
}

// `flat` is the peer's side of it. Gives how many bytes the operation says that it moved.
task<std::size_t> perform(ends const &both, use what, layout scattered, local_slice flat, remote_mr remote) {
  constexpr std::uint32_t imm = 77;
  auto &[near, far] = both;
  if (what == use::read) co_return co_await near->read(remote, scattered);
  if (what == use::write) co_return co_await near->write(remote, scattered);
  if (what == use::recv)
    co_return std::get<0>(co_await when_all(near->recv(scattered), far->send(flat))).first;
  auto sending = what == use::send            ? near->send(scattered)
                 : what == use::send_with_imm ? near->send_with_imm(scattered, imm)
                                              : near->write_with_imm(remote, scattered, imm);
  auto const [received, moved] = co_await when_all(far->recv(flat), std::move(sending));
  EXPECT_EQ(received.second, what == use::send ? std::nullopt : std::optional(imm));
  co_return moved;
}

void check_against_a_plain_copy(way required, qp_options const &options) {
  loop own;
  by_hand const both(options);
  ASSERT_EQ(both.near->has_umr(), options.umr);
  bytes arena(arena_size);
  std::array const halves{both.domain->reg_mr(arena.data(), arena_size / 2, access::local_write),
                          both.domain->reg_mr(&arena[arena_size / 2], arena_size / 2, access::local_write)};
  auto const flat = both.target(arena_size);
  auto const before = noise(arena_size, 1);
  auto const flat_before = noise(arena_size, 2);

  auto const property = [&] {
    auto const what = static_cast<use>(required == way::chain ? 3 + below(2) : below(6));
    // The smallest key takes three strands.
    auto const drawn = any_sketch(required == way::umr ? 3 : 12,
                                  required == way::gather ? both.near->capacities().max_send_sge : 40,
                                  what < use::read || required == way::gather ? longest_message : arena_size);
    auto const offsets = drawn.offsets();
    auto const scattered = drawn.over(halves).only_by(required);
    // No key can step backwards.
    RC_PRE(required != way::umr || drawn.rounds == 1 ||
           std::ranges::all_of(drawn.strands, [](auto const &each) { return each.size <= each.stride; }));
    RC_ASSERT(scattered.length() == offsets.size());
    bool const fills = what == use::recv || what == use::read;
    if (fills && has_duplicates(offsets)) {
      auto const why = own.run(failure_of(both.near->read(flat->remote(), scattered)));
      RC_ASSERT(why.code() == std::errc::invalid_argument);
      return;
    }

    // A message may be shorter than its receive.
    auto const length = what == use::recv && below(2) != 0 ? below(offsets.size() + 1) : offsets.size();
    auto expected = before;
    auto flat_expected = flat_before;
    for (std::size_t index = 0; index < length; ++index) {
      if (fills) {
        expected[offsets[index]] = flat_before[index];
      } else {
        flat_expected[index] = before[offsets[index]];
      }
    }
    // The second time, a key is configured already.
    for (int time = 0; time < 2; ++time) {
      std::memcpy(arena.data(), before.data(), arena_size);
      std::memcpy(flat->addr(), flat_before.data(), arena_size);
      auto const moved = own.run(
          with_timeout(deadline, perform(both, what, scattered, flat->slice(0, length), flat->remote())));
      RC_ASSERT(moved == length);
      RC_ASSERT(static_cast<bool>(arena == expected));
      RC_ASSERT(std::memcmp(flat->addr(), flat_expected.data(), arena_size) == 0);
      RC_ASSERT(required == way::none || scattered.way_taken() == required);
    }
  };
  for_all(property, 120);
}

TEST(AnyLayout, GivesAPlainCopysBytesByGather) { check_against_a_plain_copy(way::gather, {}); }
TEST(AnyLayout, GivesAPlainCopysBytesByChain) { check_against_a_plain_copy(way::chain, {}); }
TEST(AnyLayout, GivesAPlainCopysBytesByStaging) { check_against_a_plain_copy(way::staging, {}); }
TEST(AnyLayout, GivesAPlainCopysBytesByTheWayItChooses) { check_against_a_plain_copy(way::none, {}); }
TEST(SoftUmrAnyLayout, GivesAPlainCopysBytesByUmr) { check_against_a_plain_copy(way::umr, with_umr); }
TEST(SoftUmrAnyLayout, GivesAPlainCopysBytesByTheWayItChooses) {
  check_against_a_plain_copy(way::none, with_umr);
}

}  // namespace
}  // namespace layouts
