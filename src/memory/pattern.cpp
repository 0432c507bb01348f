#include "memory/pattern.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/errors.h"

namespace verbena::detail {
namespace {

using strand = pattern::strand;

std::uintptr_t start_of(strand const &of) { return reinterpret_cast<std::uintptr_t>(of.memory.addr()); }
std::byte *piece_of(strand const &of, std::size_t round) {
  return of.memory.bytes().data() + round * of.stride;
}

void check_strand(strand const &checked, std::size_t rounds) {
  std::size_t last = 0;
  auto const room = checked.memory.length();
  if (!__builtin_mul_overflow(rounds - 1, checked.stride, &last) && last <= room &&
      checked.size <= room - last && room <= ~start_of(checked)) {
    return;
  }
  throw failure(
      errc::out_of_bounds,
      "a layout's {} pieces of {} bytes, {} apart, are out of bounds: their memory has {} bytes at {}",
      rounds, checked.size, checked.stride, room, checked.memory.addr());
}

// `later` begins no earlier, and the pieces of `earlier` are apart from one another.
bool strands_meet(strand const &earlier, strand const &later, std::size_t rounds) {
  // With equal strides, each round is like the first.
  auto const distinct_rounds = earlier.stride == later.stride ? 1 : rounds;
  for (std::size_t round = 0; round < distinct_rounds; ++round) {
    auto const offset = start_of(later) - start_of(earlier) + round * later.stride;
    auto const before = offset / earlier.stride;
    auto const phase = offset % earlier.stride;
    if (before >= rounds) return false;
    if (phase < earlier.size || (before + 1 < rounds && later.size > earlier.stride - phase)) return true;
  }
  return false;
}

// Calls `copy(piece, offset, size)` for the first `length` bytes, a strand at a time. A matrix's elements get
// a constant size, which makes each copy one move.
template <class Copy>
void copy_pieces(pattern const &of, std::size_t length, Copy copy) {
  if (length == 0) return;
  auto const period = of.length() / of.rounds();
  auto const whole_rounds = length / period;
  std::size_t first = 0;
  for (auto const each : of.strands()) {
    auto const copy_rounds = [=](auto size) {
      for (std::size_t round = 0; round < whole_rounds; ++round)
        copy(piece_of(each, round), first + round * period, size);
    };
    switch (each.size) {
      case 4: copy_rounds(std::integral_constant<std::size_t, 4>()); break;
      case 8: copy_rounds(std::integral_constant<std::size_t, 8>()); break;
      case 16: copy_rounds(std::integral_constant<std::size_t, 16>()); break;
      default: copy_rounds(each.size);
    }
    if (auto const rest = first + whole_rounds * period; rest < length)
      copy(piece_of(each, whole_rounds), rest, std::min(each.size, length - rest));
    first += each.size;
  }
}

}  // namespace

pattern::pattern(std::vector<strand> strands, std::size_t rounds)
    : strands_(std::move(strands)), rounds_(rounds) {
  std::erase_if(strands_, [&](strand const &each) { return each.size == 0 || rounds == 0; });
  for (auto const &each : strands_) {
    check_strand(each, rounds);
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(each.size, rounds, &bytes) ||
        __builtin_add_overflow(length_, bytes, &length_)) {
      throw failure(errc::too_long, "a layout of {} rounds of {} strands is too long: its length overflows",
                    rounds, strands_.size());
    }
    is_host_memory_ &= each.memory.is_host_memory();
  }
  // Pieces that touch are one.
  if (strands_.size() == 1 && strands_[0].size == strands_[0].stride)
    strands_[0].size *= std::exchange(rounds_, 1);
  if (strands_.empty()) rounds_ = 1;
  if (rounds_ != 1) return;
  for (auto &each : strands_) each.stride = each.size;
}

std::vector<local_slice> pattern::pieces() const {
  std::vector<local_slice> all;
  all.reserve(piece_count());
  for (std::size_t round = 0; round < rounds_; ++round) {
    for (auto const &each : strands_) all.push_back(each.memory.slice(round * each.stride, each.size));
  }
  return all;
}

bool pattern::overlaps_itself() const {
  if (std::ranges::any_of(strands_, [](strand const &each) { return each.stride < each.size; })) return true;
  auto sorted = strands_;
  std::ranges::sort(sorted, {}, start_of);
  for (auto one = sorted.begin(); one != sorted.end(); ++one) {
    auto const end = start_of(*one) + (rounds_ - 1) * one->stride + one->size;
    for (auto other = one + 1; other != sorted.end() && start_of(*other) < end; ++other) {
      // Every dma-buf's addresses begin at the same base.
      if (!one->memory.is_host_memory() && one->memory.lkey() != other->memory.lkey()) continue;
      if (strands_meet(*one, *other, rounds_)) return true;
    }
  }
  return false;
}

void pattern::pack(std::span<std::byte> into) const {
  copy_pieces(*this, length_, [packed = into.data()](std::byte const *piece, std::size_t offset, auto size) {
    std::memcpy(packed + offset, piece, size);
  });
}

void pattern::unpack(std::span<std::byte const> from) const {
  copy_pieces(*this, from.size(), [packed = from.data()](std::byte *piece, std::size_t offset, auto size) {
    std::memcpy(piece, packed + offset, size);
  });
}

}  // namespace verbena::detail
