#pragma once

#include <verbena/access.h>
#include <verbena/detail/list.h>
#include <verbena/grant.h>

#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "base/process.h"
#include "memory/enrolment.h"
#include "memory/mlx5.h"
#include "memory/window_store.h"

namespace verbena::detail {

struct native_domain;

struct on_region : link {};
struct through_qp : link {};

// The hidden half of a grant. One of its handles is set until it is revoked, and the registry's mutex guards
// them.
struct lent_key : on_region, through_qp {
  explicit lent_key(std::shared_ptr<native_domain const> parent) : domain(std::move(parent)) {}

  bool has_indirect_key() const { return indirect && indirect->handle; }

  std::shared_ptr<native_domain const> const domain;
  loan_of kind = loan_of::memory;
  bool is_being_revoked = false;
  std::uint32_t key = 0;
  ibv_mw *window = nullptr;
  ibv_mr *beneath = nullptr;  // that window
  ibv_mr *registration = nullptr;
  std::size_t pinned = 0;  // by that
  std::optional<indirect_key> indirect;
  std::vector<std::uint32_t> regions;  // beneath that, by local key
  access rights{};                     // of that
};

enum class key_kind : std::uint8_t { local, remote };

// The domain, among this process's, in which that key opens that range with those rights, or null. If there
// is one and a device has refused the request, then the key was used through a QP of another domain.
ibv_pd const *domain_of_key(key_kind kind, std::uint32_t key, std::uint64_t address, std::size_t length,
                            access rights);

// The words for that, after "the key".
inline constexpr char const *of_another_domain =
    "belongs to another protection domain. Each connection has its own: take memory from its pd_ptr(), or "
    "give "
    "connections one pd from verbena::domain_for";

// A domain's regions, and the keys that are lent out on them. A slice names its region only by key, and a
// region or a QP must take its grants with it when it ends. Safe from any thread.
class grant_registry {
 public:
  grant_registry() = default;
  ~grant_registry();

  void add_region(ibv_mr *registered, access rights);
  // Revokes its grants too, and tells whether all are dead. A borrower leaves them to the other holders.
  bool remove_region(std::uint32_t lkey, bool is_owned);

  // Gives `lent` a window that is yet to be bound through that QP, or else a registration. The slice's key is
  // 0 for unregistered memory.
  grant::kind open(lent_key &lent, local_slice const &range, access rights, list<through_qp> &windows_of_qp);

  // For an indirect key, which is then revoked when a region of that pattern ends.
  void rest_on(lent_key &lent, pattern const &shape, bool keeps_former);

  // Tells whether the key is dead.
  bool revoke(lent_key &lent, bool is_invalidated = false);
  void revoke_all(list<through_qp> &windows_of_qp);

  grant::kind kind_of(lent_key const &lent);

  // In the regions and grants of every domain of this process.
  static std::size_t pinned_everywhere();

  // Runs `post` unless the key has been revoked, and keeps it from that meanwhile. Gives an errno.
  template <class Post>
  int post_for(lent_key const &lent, Post post) {
    std::scoped_lock const lock(mutex_);
    return kind_locked(lent) != grant::kind::none && !lent.is_being_revoked ? post() : ECANCELED;
  }

 private:
  friend ibv_pd const *domain_of_key(key_kind, std::uint32_t, std::uint64_t, std::size_t, access);

  struct region {
    ibv_mr *native = nullptr;
    access rights{};
    std::size_t holders = 0;  // It can be adopted again.
    list<on_region> grants;
  };

  static grant::kind kind_locked(lent_key const &lent);
  // These let go of the lock while the device waits for a peer that is writing with the key.
  bool revoke_locked(std::unique_lock<std::mutex> &lock, lent_key &lent, bool is_invalidated);
  bool revoke_each(std::unique_lock<std::mutex> &lock, auto &keys, auto is_meant);

  std::mutex mutex_;
  std::condition_variable revoked_;
  std::unordered_map<std::uint32_t, region> regions_;  // by local key
  list<on_region> indirect_grants_;
  std::size_t pinned_for_grants_ = 0;
  window_store windows_;
  process_mark mark_;
  enrolment<grant_registry> enrolment_{*this};
};

}  // namespace verbena::detail
