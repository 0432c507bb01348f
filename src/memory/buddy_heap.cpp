#include "memory/buddy_heap.h"

#include "base/errors.h"

namespace verbena::detail {
namespace {

// Each connection has a pool, and most need little of it.
constexpr std::size_t first_chunk = std::size_t{4} << 10;
constexpr std::size_t doubles_until = std::size_t{64} << 10;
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
    alone.is_kept = false;
    return &alone;
  }
  if (auto *found = carve(size)) return found;
  auto const least = least_chunk_for(size);
  if (least > room()) return nullptr;
  // Growing by a quarter keeps both the registrations and the unused bytes few.
  auto const first = options_.pages == huge_pages::none ? std::clamp(registered_, first_chunk, doubles_until)
                                                        : huge_page_size;
  auto const step = std::min({std::clamp(registered_ / 4, first, largest_growth), room(), ceiling_});
  push(grow(std::max(least, std::bit_floor(step))));
  return carve(size);
}

block *buddy_heap::take_at_cap(std::size_t size) {
  if (auto *found = take(size)) return found;
  auto const least = least_chunk_for(size);
  if (room() + bytes_in_idle_chunks() < least) return nullptr;
  release_until(least);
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
  push(whole.halves->back());
  push(whole.halves->front());
  return whole.halves->front();
}

block &buddy_heap::grow(std::size_t size) {
  // Part of a huge page would take all of it, and so pass the cap.
  bool const is_partial = options_.pages == huge_pages::prefer && size % huge_page_size != 0;
  auto &[memory, whole] = chunks_.emplace_back(registration::allocate(
      *domain_, size, options_.rights, is_partial ? huge_pages::none : options_.pages));
  static_cast<loan &>(whole) = {memory.whole(), memory.get()->rkey, memory.has_huge_pages()};
  whole.store = &store_;
  whole.size_class = class_of(size);
  registered_ += size;
  least_chunk_class_ = std::min<std::size_t>(least_chunk_class_, whole.size_class);
  return whole;
}

void buddy_heap::merge(block &returned) {
  auto *joined = &returned;
  while (auto *buddy = idle_buddy_of(*joined)) {
    buddy->unlink();
    joined = joined->parent;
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

std::size_t buddy_heap::bytes_in_idle_chunks() {
  std::size_t total = 0;
  for (auto &idle : std::span(idle_).subspan(least_chunk_class_)) {
    for (auto const &each : idle) total += each.parent == nullptr ? each.bytes.length() : 0;
  }
  return total;
}

void buddy_heap::release_until(std::size_t wanted_room) {
  for (auto &idle : std::span(idle_).subspan(least_chunk_class_)) {
    for (auto next = idle.begin(); next != idle.end() && room() < wanted_room;) {
      auto &each = *next;
      ++next;
      if (each.parent != nullptr) continue;
      each.unlink();
      release(each);
    }
  }
}

void buddy_heap::release(block &whole) {
  registered_ -= whole.bytes.length();
  chunks_.erase(std::ranges::find(chunks_, &whole, [](chunk &each) { return &each.whole; }));
}

}  // namespace verbena::detail
