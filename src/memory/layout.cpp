#include "base/errors.h"
#include "memory/layout_impl.h"

namespace verbena {

using namespace detail;

layout::impl::impl(pattern described)
    : shape(std::move(described)),
      gather_list(shape.piece_count() <= most_gathered ? shape.pieces() : std::vector<local_slice>()) {}

void layout::impl::check_writable() {
  if (is_known_writable_) return;
  if (shape.overlaps_itself()) {
    throw failure(
        errno_code(EINVAL),
        "a layout of {} bytes cannot be filled, because its {} pieces overlap; it can only be a source",
        shape.length(), shape.piece_count());
  }
  is_known_writable_ = true;
}

std::shared_ptr<configured_key> layout::impl::key_for(native_domain const &domain, void const *queue) {
  std::scoped_lock const lock(mutex_);
  if (!key_ || key_->domain.get() != &domain) return nullptr;
  auto const now = key_->now.load();
  bool const is_ahead = now == configured_key::state::pending && queue != nullptr && key_->queued_on == queue;
  return now == configured_key::state::ready || is_ahead ? key_ : nullptr;
}

void layout::impl::offer(std::shared_ptr<configured_key> const &key) {
  std::scoped_lock const lock(mutex_);
  // One that is still pending may be behind a stalled send.
  if (!key_ || key_->now != configured_key::state::ready || key_->domain != key->domain) key_ = key;
}

layout::layout() : layout(list({})) {}

layout layout::list(std::span<local_slice const> slices) {
  std::vector<strand> strands;
  strands.reserve(slices.size());
  for (auto const &each : slices) strands.push_back({each, each.length(), each.length()});
  return layout(std::make_shared<impl>(detail::pattern(std::move(strands), 1)));
}

layout layout::interleaved(std::span<strand const> strands, std::size_t rounds) {
  return layout(std::make_shared<impl>(detail::pattern({strands.begin(), strands.end()}, rounds)));
}

layout layout::strided(local_slice const &memory, std::size_t size, std::size_t stride, std::size_t count) {
  strand const only{memory, size, stride};
  return interleaved({&only, 1}, count);
}

std::size_t layout::length() const { return impl_->shape.length(); }

layout layout::only_by(way required) const {
  auto copy = *this;
  copy.required_ = required;
  return copy;
}

layout::way layout::way_taken() const { return impl_->taken; }

char const *to_string(layout::way named) {
  switch (named) {
    case layout::way::gather: return "gather";
    case layout::way::umr: return "umr";
    case layout::way::chain: return "chain";
    case layout::way::staging: return "staging";
    default: return "none";
  }
}

}  // namespace verbena
