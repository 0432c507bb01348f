#include "memory/window_store.h"

#include "verbs/native.h"

namespace verbena::detail {
namespace {

constexpr std::size_t most_idle_windows = 256;
constexpr unsigned key_hash_bits = 14;

std::size_t hash_of_key(std::uint32_t key) { return key * 0x9e3779b1U >> (32 - key_hash_bits); }

}  // namespace

// Tags are used in turn, so if the next few have not rested, neither have the others.
std::optional<std::uint32_t> window_store::rested_key_after(std::uint32_t key, loan_of kind) const {
  if (kind == loan_of::message) return ibv_inc_rkey(key);
  for (int tries = 0; tries < 8; ++tries) {
    key = ibv_inc_rkey(key);
    auto const died = revoked_at_.empty() ? 0 : revoked_at_[hash_of_key(key)];
    if (died == 0 || static_cast<std::uint16_t>(revocations_ - died) > quarantine) return key;
  }
  return std::nullopt;
}

std::optional<window_store::offer> window_store::take(ibv_pd *domain, loan_of kind) {
  for (auto index = idle_.size(); index-- != 0;) {
    if (auto const key = rested_key_after(idle_[index]->rkey, kind)) {
      std::swap(idle_[index], idle_.back());
      offer const found{idle_.back(), *key};
      idle_.pop_back();
      return found;
    }
  }
  while (auto *const window = ibv_alloc_mw(domain, IBV_MW_TYPE_2)) {
    // Devices count tags up, so those near this one are of the index's last owner and of its next.
    constexpr std::uint32_t half_the_tags = 0x80;
    if (auto const key = rested_key_after(window->rkey ^ half_the_tags, kind)) return offer{window, *key};
    idle_.push_back(window);  // While we hold it, the device must give another index.
  }
  return std::nullopt;
}

bool window_store::keep(ibv_mw *window) {
  if (idle_.size() >= most_idle_windows) return false;
  idle_.push_back(window);
  return true;
}

void window_store::note_revoked(std::uint32_t key) {
  revoked_at_.resize(std::size_t{1} << key_hash_bits);
  if (++revocations_ == 0) ++revocations_;
  revoked_at_[hash_of_key(key)] = revocations_;
}

void window_store::deallocate_all() {
  for (auto *window : std::exchange(idle_, {})) destroy_native(ibv_dealloc_mw, window);
}

}  // namespace verbena::detail
