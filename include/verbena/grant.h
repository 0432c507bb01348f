#pragma once

#include <memory>

#include <verbena/message.h>
#include <verbena/receipt.h>
#include <verbena/remote_grant.h>

namespace verbena {
namespace detail {

struct lender;
struct lent_key;

}  // namespace detail

/// A peer's access to one range, from `qp::lend`, which can be taken back. Any thread may use or destroy it.
///
/// A peer that uses a revoked key fails the connection. Destroying a region revokes the grants on its slices;
/// any other memory, and a pooled buffer, must outlive its grant.
class grant {
 public:
  enum class kind : std::uint8_t {
    none,          ///< It has been revoked, or its range is empty.
    window,        ///< A type 2 memory window, which works only through the QP that lent it.
    registration,  ///< A registration of its own, which works through any QP of the domain.
    indirect_key,  ///< A layout's UMR key, which does too.
  };

  /// Holds nothing.
  grant() = default;
  grant(grant &&other) noexcept = default;
  /// Revokes what it held.
  grant &operator=(grant &&other) noexcept;
  /// Revokes it.
  ~grant();

  /// `none` once its key is dead, which the end of its region or QP can also bring about.
  kind made_of() const;
  /// What the peer needs.
  remote_grant const &remote() const { return remote_; }

  /// When this returns the key is dead, and no peer touches the memory through it. It does not use the send
  /// queue, and so works while that is stalled. Throws only if the device refuses; it may then be tried
  /// again.
  void revoke() { revoke_after(std::nullopt); }
  /// The same. If the reply invalidated this key, its window is kept for a later grant, which is cheaper.
  void revoke(message const &reply) { revoke_after(reply.invalidated_key()); }
  void revoke(receipt const &reply) { revoke_after(reply.invalidated_key); }

 private:
  friend detail::lender;

  void revoke_after(std::optional<std::uint32_t> invalidated_key);

  std::shared_ptr<detail::lent_key> impl_;
  remote_grant remote_;
};

}  // namespace verbena
