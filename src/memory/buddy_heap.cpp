#include "memory/buddy_heap.h"

#include "base/errors.h"

namespace verbena::detail {
namespace {

// Each connection has a pool, and most need little of it.
constexpr std::size_t first_chunk = std::size_t{4} << 10;
constexpr std::size_t doubles_until = std::size_t{64} << 10;
// Beyond this, a size class must not grow on top of what the others have left idle.
constexpr std::size_t joins_from = std::size_t{16} << 20;
constexpr std::size_t largest_growth = std::size_t{64} << 20;
constexpr std::size_t largest_class = std::size_t{1} << 62;

void check_pool_options(pool_options const &options) {
  if (options.cap < buddy_heap::smallest || options.reserve > options.cap) {
    throw failure(errno_code(EINVAL),
                  "a pool's cap of {} bytes must be at least {}, and no less than its reserve of {}",
                  options.cap, buddy_heap::smallest, options.reserve);
  }
  if (options.pages == huge_pages::require && options.cap % huge_page_size != 0) {
    throw failure(errno_code(EINVAL), "a pool of huge pages needs a cap that is a multiple of {}, not {}",
                  huge_page_size, options.cap);
  }
}

// The other half of its parent, if that is idle.
block *idle_buddy_of(block const &half) {
  if (half.parent == nullptr) return nullptr;
  auto &[low, high] = *half.parent->halves;
  auto &other = &half == &low ? high : low;
  return other.is_linked() ? &other : nullptr;
}

// Whether all of it is in idle blocks that pass the test. The halves of a block that is lent are in no list.
template <class Test>
bool is_all_idle(block const &whole, Test passes) {
  if (whole.is_linked()) return passes(whole);
  return whole.halves && is_all_idle(whole.halves->front(), passes) &&
         is_all_idle(whole.halves->back(), passes);
}

bool is_idle(block const &whole) {
  return is_all_idle(whole, [](block const & /*part*/) { return true; });
}

void unlink_all_of(block &whole) {
  if (whole.is_linked()) return whole.unlink();
  for (auto &half : *whole.halves) unlink_all_of(half);
}

}  // namespace

buddy_heap::buddy_heap(buffer_store &store, std::shared_ptr<native_domain const> domain,
                       pool_options const &options, std::size_t largest_kept)
    : ceiling_(std::min<std::size_t>({options.cap, domain->port.limits.max_mr_size, largest_class})),
      store_(store),
      domain_(std::move(domain)),
      options_(options),
      largest_kept_(largest_kept) {
  check_pool_options(options);
  check_rights(domain_->port, options.rights);
  while (registered_ < options.reserve) {
    auto const missing = std::min(options.reserve - registered_, ceiling_);
    auto const size = least_chunk_for(std::bit_floor(missing));
    if (size > room()) break;
    push(grow(size));
  }
}

void buddy_heap::check_size(std::size_t size) const {
  if (size > options_.cap)
    throw failure(errc::too_long, "cannot take {} bytes from a pool whose cap is {}", size, options_.cap);
  if (size > ceiling_) {
    throw failure(errc::too_long, "cannot take a buffer of {} bytes: a region on {} holds at most {}", size,
                  domain_->port.name, ceiling_);
  }
}

std::size_t buddy_heap::least_chunk_for(std::size_t size) const {
  auto const granule = options_.pages == huge_pages::require ? huge_page_size : smallest;
  return std::min(std::bit_ceil(std::max(size, granule)), ceiling_);
}

block *buddy_heap::take(std::size_t size) {
  if (size > largest_kept_) {
    auto &alone = grow(size);
    alone.is = block::standing::alone;
    return &alone;
  }
  if (auto *found = carve(size)) return found;
  if (registered_ >= joins_from) merge_all();
  if (auto *found = carve(size)) return found;
  auto const least = least_chunk_for(size);
  if (least > room()) return nullptr;
  // Growing by a quarter keeps both the registrations and the unused bytes few.
  auto const first = options_.pages == huge_pages::none ? std::clamp(registered_, first_chunk, doubles_until)
                                                        : huge_page_size;
  auto const step = std::min({std::clamp(registered_ / 4, first, largest_growth), room(), ceiling_});
  try {
    push(grow(std::max(least, std::bit_floor(step))));
  } catch (error const &refusal) {
    // What is left of locked memory may still hold the least.
    if (refusal.code() != std::errc::not_enough_memory || std::bit_floor(step) <= least) throw;
    push(grow(least));
  }
  return carve(size);
}

block *buddy_heap::take_at_cap(std::size_t size) {
  if (auto *found = take(size)) return found;
  auto const least = least_chunk_for(size);
  auto possible = room();
  for (auto const &each : chunks_) possible += each.whole.is_linked() ? each.whole.bytes.length() : 0;
  if (possible < least) return nullptr;
  release_if([&](block const &whole) { return room() < least && whole.is_linked(); });
  return take(size);
}

block *buddy_heap::carve(std::size_t size) {
  if (auto *exact = pop(size)) return exact;
  auto const wanted = class_of(size);
  for (auto &idle : std::span(idle_).subspan(wanted)) {
    if (idle.empty() || !std::has_single_bit(idle.front().bytes.length())) continue;
    for (auto *larger = &idle.front(); larger->size_class != wanted;) larger = &split(*larger);
    return pop(size);
  }
  return nullptr;
}

// Leaves both halves idle, and gives the lower.
block &buddy_heap::split(block &whole) {
  if (!whole.halves) {
    whole.halves = std::make_unique<std::array<block, 2>>();
    auto const size = whole.bytes.length() / 2;
    for (std::size_t offset = 0; auto &half : *whole.halves) {
      static_cast<loan &>(half) = {whole.bytes.slice(offset, size), whole.rkey, whole.has_huge_pages};
      half.store = &store_;
      half.parent = &whole;
      half.size_class = class_of(size);
      offset += size;
    }
  }
  whole.unlink();
  for (auto &half : *whole.halves) half.is = whole.is;
  push(whole.halves->back());
  push(whole.halves->front());
  return whole.halves->front();
}

block &buddy_heap::grow(std::size_t size) {
  // Part of a huge page would take all of it, and so pass the cap.
  bool const is_partial = options_.pages == huge_pages::prefer && size % huge_page_size != 0;
  auto &[memory, whole] = chunks_.emplace_front(registration::allocate(
      *domain_, size, options_.rights, is_partial ? huge_pages::none : options_.pages));
  static_cast<loan &>(whole) = {memory.whole(), memory.get()->rkey, memory.has_huge_pages()};
  whole.store = &store_;
  whole.size_class = class_of(size);
  registered_ += size;
  return whole;
}

void buddy_heap::merge(block &returned) {
  auto *joined = &returned;
  while (auto *buddy = idle_buddy_of(*joined)) {
    buddy->unlink();
    joined = joined->parent;
    joined->is = block::standing::plain;
  }
  push(*joined);
}

void buddy_heap::merge_all() {
  for (auto &idle : idle_) {
    list<block> unmerged;
    unmerged.take_all(idle);
    while (!unmerged.empty()) merge(unmerged.pop_front());
  }
}

void buddy_heap::release_if(std::function<bool(block const &)> const &is_spare) {
  chunks_.remove_if([&](chunk &each) {
    if (!is_spare(each.whole)) return false;
    unlink_all_of(each.whole);
    registered_ -= each.whole.bytes.length();
    return true;
  });
}

void buddy_heap::release_idle_chunks(std::size_t kept) {
  release_if(
      [&](block const &whole) { return is_idle(whole) && registered_ - whole.bytes.length() >= kept; });
}

void buddy_heap::sweep() {
  // The least chunk stays, so that a slow heartbeat registers nothing.
  auto const *const first = chunks_.empty() ? nullptr : &chunks_.back().whole;
  release_if([&](block const &whole) {
    return (&whole != first || whole.bytes.length() > first_chunk) &&
           is_all_idle(whole, [](block const &part) { return part.is == block::standing::unused; });
  });
  for (auto &idle : idle_) {
    for (auto &each : idle) each.is = block::standing::unused;
  }
}

void buddy_heap::release(block &whole) {
  registered_ -= whole.bytes.length();
  chunks_.erase(std::ranges::find(chunks_, &whole, [](chunk &each) { return &each.whole; }));
}

}  // namespace verbena::detail
