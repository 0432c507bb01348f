#include <verbena/local_mr.h>

#include "memory/registration.h"

namespace verbena {

struct local_mr::parts {
  std::shared_ptr<pd> domain;
  detail::registration registered;
};

local_mr::local_mr(std::shared_ptr<pd> domain, detail::registration registered)
    : whole_(registered.whole()), parts_(new parts{std::move(domain), std::move(registered)}) {}

local_mr::local_mr(std::shared_ptr<pd> domain, ibv_mr *registered)
    : local_mr(std::move(domain), detail::registration(registered)) {}

local_mr::local_mr(local_mr &&other) noexcept
    : whole_(std::exchange(other.whole_, {})), parts_(std::move(other.parts_)) {}

local_mr &local_mr::operator=(local_mr &&other) noexcept {
  whole_ = std::exchange(other.whole_, {});
  parts_ = std::move(other.parts_);
  return *this;
}

local_mr::~local_mr() = default;

ibv_mr *local_mr::native_handle() const { return parts_ ? parts_->registered.get() : nullptr; }
std::uint32_t local_mr::rkey() const { return native_handle() != nullptr ? native_handle()->rkey : 0; }

}  // namespace verbena
