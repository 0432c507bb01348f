#include "memory/grant_registry.h"

#include "base/errors.h"
#include "memory/registration.h"

namespace verbena::detail {
namespace {

constexpr std::size_t longest_window = std::size_t{1} << 31;  // on mlx5

// A bind that the device refuses fails the QP, so it is tried only where it must work.
bool can_bind(access region_rights, access lent_rights, std::size_t length) {
  return allows(region_rights, access::bind_windows) && length <= longest_window &&
         (allows(region_rights, access::local_write) || !allows(lent_rights, access::local_write));
}

}  // namespace

ibv_pd const *domain_of_key(key_kind kind, std::uint32_t key, std::uint64_t address, std::size_t length,
                            access rights) {
  ibv_pd const *found = nullptr;
  enrolment<grant_registry>::for_each([&](grant_registry &registry) {
    std::scoped_lock const lock(registry.mutex_);
    for (auto const &[lkey, each] : registry.regions_) {
      if ((kind == key_kind::local ? lkey : each.native->rkey) != key || !allows(each.rights, rights))
        continue;
      auto const offset = address - reinterpret_cast<std::uintptr_t>(each.native->addr);
      if (offset <= each.native->length && length <= each.native->length - offset) found = each.native->pd;
    }
  });
  return found;
}

std::size_t grant_registry::pinned_everywhere() {
  std::size_t total = 0;
  enrolment<grant_registry>::for_each([&](grant_registry &registry) {
    std::scoped_lock const lock(registry.mutex_);
    total += registry.pinned_for_grants_;
    for (auto const &[lkey, each] : registry.regions_)
      total += allows(each.rights, access::on_demand) ? 0 : each.native->length;
  });
  return total;
}

grant_registry::~grant_registry() {
  if (!mark_.is_inherited()) windows_.deallocate_all();
}

void grant_registry::add_region(ibv_mr *registered, access rights) {
  std::scoped_lock const lock(mutex_);
  auto const [place, is_new] = regions_.try_emplace(registered->lkey);
  ++place->second.holders;
  if (!is_new) return;
  place->second.native = registered;
  place->second.rights = rights;
}

bool grant_registry::revoke_each(std::unique_lock<std::mutex> &lock, auto &keys, auto is_meant) {
  for (bool all_dead = true;;) {
    auto next = keys.begin();
    while (next != keys.end() && !is_meant(static_cast<lent_key &>(*next))) ++next;
    if (next == keys.end()) return all_dead;
    if (auto &lent = static_cast<lent_key &>(*next); lent.is_being_revoked) {
      revoked_.wait(lock);
    } else {
      all_dead &= revoke_locked(lock, lent, false);
    }
  }
}

bool grant_registry::remove_region(std::uint32_t lkey, bool is_owned) {
  std::unique_lock lock(mutex_);
  auto const found = regions_.find(lkey);
  if (found == regions_.end() || (--found->second.holders != 0 && !is_owned)) return true;
  list<on_region> grants;
  grants.take_all(found->second.grants);
  regions_.erase(found);
  bool const are_dead = revoke_each(lock, grants, [](lent_key const &) { return true; });
  return revoke_each(lock, indirect_grants_,
                     [&](lent_key const &lent) { return std::ranges::count(lent.regions, lkey) != 0; }) &&
         are_dead;
}

grant::kind grant_registry::open(lent_key &lent, local_slice const &range, access rights,
                                 list<through_qp> &windows_of_qp) {
  auto const &domain = *lent.domain;
  std::unique_lock lock(mutex_);
  auto const find_region = [&]() -> region & {
    auto const found = regions_.find(range.lkey());
    if (found != regions_.end()) return found->second;
    lock.unlock();
    bool const is_foreign =
        domain_of_key(key_kind::local, range.lkey(), reinterpret_cast<std::uintptr_t>(range.addr()), 0,
                      access::none) != nullptr;
    throw failure(errno_code(EINVAL), "cannot lend {} bytes at {}: their key {:#x} {}", range.length(),
                  range.addr(), range.lkey(),
                  is_foreign ? of_another_domain
                             : "names no region of this QP's pd; was the region destroyed? Lend other memory "
                               "by pointer and length");
  };
  if (range.lkey() != 0) {
    auto &beneath = find_region();
    if (range.is_host_memory()) {
      check_bounds(reinterpret_cast<std::uintptr_t>(range.addr()) -
                       reinterpret_cast<std::uintptr_t>(beneath.native->addr),
                   range.length(), beneath.native->length);
    }
    bool const opens_no_more =
        domain.port.holds_windows_to_their_range() || range.length() == beneath.native->length;
    bool const may_bind = domain.port.capabilities.type_2_windows && opens_no_more &&
                          can_bind(beneath.rights, rights, range.length());
    if (auto const offered = may_bind ? windows_.take(domain.handle.get(), lent.kind) : std::nullopt) {
      lent.window = offered->window;
      lent.key = offered->key;
      lent.beneath = beneath.native;
      beneath.grants.push_back(lent);
      windows_of_qp.push_back(lent);
      return grant::kind::window;
    }
    if (allows(beneath.rights, access::on_demand)) rights = rights | access::on_demand;
  }
  lock.unlock();
  if (!range.is_host_memory()) {
    throw failure(errno_code(EOPNOTSUPP),
                  "device memory can be lent only through a memory window, of 2 GiB at most: that needs "
                  "access::bind_windows, and a device that has them");
  }
  auto *const registered = register_range(domain, range.addr(), range.length(), rights);
  lock.lock();
  lent.registration = registered;
  lent.key = registered->rkey;
  pinned_for_grants_ += lent.pinned = allows(rights, access::on_demand) ? 0 : range.length();
  if (range.lkey() != 0) find_region().grants.push_back(lent);
  return grant::kind::registration;
}

void grant_registry::rest_on(lent_key &lent, pattern const &shape, bool keeps_former) {
  std::scoped_lock const lock(mutex_);
  if (!lent.has_indirect_key()) return;
  if (!keeps_former) lent.regions.clear();
  for (auto const &each : shape.strands()) lent.regions.push_back(each.memory.lkey());
  if (!lent.on_region::is_linked()) indirect_grants_.push_back(lent);
}

bool grant_registry::revoke(lent_key &lent, bool is_invalidated) {
  // A forked child's copy must leave the parent's key, and perhaps a locked mutex, alone.
  if (mark_.is_inherited()) return true;
  std::unique_lock lock(mutex_);
  revoked_.wait(lock, [&] { return !lent.is_being_revoked; });
  return revoke_locked(lock, lent, is_invalidated);
}

void grant_registry::revoke_all(list<through_qp> &windows_of_qp) {
  std::unique_lock lock(mutex_);
  revoke_each(lock, windows_of_qp, [](lent_key const &) { return true; });
}

bool grant_registry::revoke_locked(std::unique_lock<std::mutex> &lock, lent_key &lent, bool is_invalidated) {
  if (kind_locked(lent) != grant::kind::none) windows_.note_revoked(lent.key);
  pinned_for_grants_ -= std::exchange(lent.pinned, 0);
  if (is_invalidated && lent.window != nullptr && windows_.keep(lent.window)) lent.window = nullptr;
  if (auto const kind = kind_locked(lent); kind != grant::kind::none) {
    lent.is_being_revoked = true;
    lock.unlock();
    bool const is_dead = kind == grant::kind::window ? destroy_native(ibv_dealloc_mw, lent.window)
                         : kind == grant::kind::registration
                             ? destroy_native(ibv_dereg_mr, lent.registration)
                             : destroy_native(destroy_mkey, lent.indirect->handle.get());
    lock.lock();
    lent.is_being_revoked = false;
    revoked_.notify_all();
    if (is_dead) {
      lent.window = nullptr;
      lent.registration = nullptr;
      if (lent.indirect) std::ignore = lent.indirect->handle.release();
    }
  }
  lent.on_region::unlink();
  lent.through_qp::unlink();
  return kind_locked(lent) == grant::kind::none;
}

grant::kind grant_registry::kind_of(lent_key const &lent) {
  std::scoped_lock const lock(mutex_);
  return kind_locked(lent);
}

grant::kind grant_registry::kind_locked(lent_key const &lent) {
  if (lent.has_indirect_key()) return grant::kind::indirect_key;
  if (lent.window != nullptr) return grant::kind::window;
  return lent.registration != nullptr ? grant::kind::registration : grant::kind::none;
}

}  // namespace verbena::detail
