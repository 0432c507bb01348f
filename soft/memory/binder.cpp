#include "memory/binder.h"

#include <algorithm>

namespace soft {

using shared::key_kind;

binding binding::of(ibv_send_wr const &request) {
  auto const &[window, tag, range] = request.bind_mw;
  return {(window->rkey & ~0xffU) | (tag & 0xff), range.mr == nullptr ? 0 : range.mr->lkey, range.addr,
          range.length, range.mw_access_flags};
}

void binder::open(std::uint32_t key, key_kind kind, std::uint32_t domain, shared::offset layout) {
  std::scoped_lock const lock(mutex_);
  auto &opened = row(key);
  opened.domain = opened.file = 0;
  opened.start = opened.address = 0;
  opened.kind = kind;
  opened.derived_domain = domain;
  opened.source = layout;
  owned_.insert(shared::key::index_of(key));
}

void binder::close(std::uint32_t key) {
  std::scoped_lock const lock(mutex_);
  bound_.erase({row(key).source, shared::key::index_of(key)});
  owned_.erase(shared::key::index_of(key));
}

shared::key *binder::find(shared::queue_pair const &through, std::uint32_t key) const {
  return owned_.contains(shared::key::index_of(key)) && row(key).derived_domain == through.domain ? &row(key)
                                                                                                  : nullptr;
}

bool binder::withdraw(std::uint32_t key) {
  row(key).value = 0;
  return !identity_.is_seated(segment_,
                              [&](std::uint64_t word) { return shared::visitor::names(word, key); });
}

binder::result binder::apply(shared::queue_pair const &through, binding const &asked) {
  constexpr std::uint32_t writing = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  std::scoped_lock const lock(mutex_);
  auto *window = find(through, asked.key);
  if (window == nullptr || window->is_indirect()) return result::refused;
  if (window->kind == key_kind::window_2 && (window->value != 0 || asked.length == 0)) return result::refused;
  if (asked.length == 0) return withdraw(asked.key) ? result::done : result::busy;

  std::uint32_t const needed =
      IBV_ACCESS_MW_BIND | ((asked.access & writing) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
  auto const *region = segment_.find_key(asked.region, through.domain, needed, asked.address, asked.length);
  if (region == nullptr) return result::refused;
  if (!withdraw(asked.key)) return result::busy;

  auto const index = shared::key::index_of(asked.key);
  bound_.erase({window->source, index});
  bound_.emplace(asked.region, index);
  auto const offset = asked.address - region->start;
  window->source = asked.region;
  window->queue_pair = through.serial;
  window->access = static_cast<std::uint8_t>(asked.access);
  window->file = region->file;
  window->start = (asked.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : asked.address;
  window->length = asked.length;
  window->address = region->address + offset;
  window->file_offset = region->file_offset + offset;
  window->value = asked.key;
  return result::done;
}

binder::result binder::apply(shared::queue_pair const &through, configuration &asked) {
  std::scoped_lock const lock(mutex_);
  auto *key = find(through, asked.key);
  if (key == nullptr || !key->is_indirect()) return result::refused;
  auto &layout = *segment_.at<shared::layout>(key->source);
  asked.found_valid |= key->value != 0;
  if ((asked.found_valid && !asked.replaces) ||
      (asked.layout && asked.layout->entries.size() > layout.capacity))
    return result::refused;
  if (!withdraw(asked.key)) return result::busy;

  if (!asked.found_valid) key->length = key->access = 0;
  key->access = static_cast<std::uint8_t>(asked.access.value_or(key->access));
  if (asked.layout) {
    std::ranges::copy(asked.layout->entries, layout.entries());
    layout.count = static_cast<std::uint32_t>(asked.layout->entries.size());
    layout.period = asked.layout->period;
    key->length = asked.layout->length;
  }
  key->value = asked.key;
  return result::done;
}

// A key that is invalid already may be invalidated again.
binder::result binder::invalidate(shared::queue_pair const &through, std::uint32_t key) {
  std::scoped_lock const lock(mutex_);
  auto const *found = find(through, key);
  if (found == nullptr || found->kind == key_kind::window_1) return result::refused;
  bool const is_anothers = found->kind == key_kind::window_2 && found->queue_pair != through.serial;
  if (auto const value = found->value.load(); value != 0 && (value != key || is_anothers))
    return result::refused;
  return withdraw(key) ? result::done : result::busy;
}

bool binder::has_windows(std::uint32_t region) {
  std::scoped_lock const lock(mutex_);
  return is_bound(region);
}

bool binder::withdraw_unless_bound(std::uint32_t region) {
  std::scoped_lock const lock(mutex_);
  if (is_bound(region)) return false;
  row(region).value = 0;
  return true;
}

bool binder::is_bound(std::uint32_t region) {
  auto each = bound_.lower_bound({region, 0});
  for (; each != bound_.end() && each->first == region; each = bound_.erase(each)) {
    if (segment_.keys[each->second].value != 0) return true;
  }
  return false;
}

}  // namespace soft
