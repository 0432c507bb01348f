#include <verbena/detail/kept_region.h>
#include <verbena/pd.h>

#include "base/errors.h"
#include "memory/pd_impl.h"
#include "memory/registration.h"

namespace verbena {
namespace {

detail::registration adopt(pd const &domain, ibv_mr *registered, bool is_owned) {
  if (registered != nullptr && registered->pd == domain.native_handle())
    return detail::registration::of_native(*detail::impl_of(domain).shared, registered, is_owned);
  throw detail::failure(detail::errno_code(EINVAL),
                        "cannot adopt an ibv_mr that {}: register it with this pd's native_handle()",
                        registered == nullptr ? "is null" : "belongs to another protection domain");
}

}  // namespace

struct local_mr::parts : detail::region_count {
  parts(std::shared_ptr<pd> in, detail::registration made)
      : region_count(destroy), domain(std::move(in)), registered(std::move(made)) {}
  static void destroy(region_count &ended) { delete &static_cast<parts &>(ended); }

  std::shared_ptr<pd> domain;
  detail::registration registered;
};

void detail::throw_null_region() { throw failure(errno_code(EINVAL), "an operation's region is null"); }

local_mr::local_mr(std::shared_ptr<pd> domain, detail::registration registered)
    : whole_(registered.whole()),
      parts_(new parts(std::move(domain), std::move(registered))),
      counted_(parts_->registered.owns_memory() ? parts_ : nullptr) {}

local_mr::local_mr(std::shared_ptr<pd> const &domain, ibv_mr *registered, ownership kind)
    : local_mr(domain,
               adopt(detail::required(domain, "a region's pd"), registered, kind == ownership::taken)) {}

local_mr::local_mr(local_mr &&other) noexcept
    : whole_(std::exchange(other.whole_, {})),
      parts_(std::exchange(other.parts_, nullptr)),
      counted_(std::exchange(other.counted_, nullptr)) {}

local_mr &local_mr::operator=(local_mr &&other) noexcept {
  local_mr taken(std::move(other));
  whole_ = taken.whole_;
  counted_ = taken.counted_;
  std::swap(parts_, taken.parts_);
  return *this;
}

local_mr::~local_mr() {
  if (parts_ != nullptr) parts_->drop();
}

ibv_mr *local_mr::native_handle() const { return parts_ ? parts_->registered.get() : nullptr; }
bool local_mr::has_huge_pages() const { return parts_ && parts_->registered.has_huge_pages(); }
std::uint32_t local_mr::rkey() const { return native_handle() != nullptr ? native_handle()->rkey : 0; }

}  // namespace verbena
