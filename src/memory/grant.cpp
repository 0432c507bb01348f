#include <verbena/grant.h>

#include "base/errors.h"
#include "memory/native_domain.h"

namespace verbena {

std::vector<std::uint8_t> remote_grant::serialize() const {
  auto bytes = range_.serialize();
  bytes.push_back(is_window_ ? 1 : 0);
  return bytes;
}

remote_grant remote_grant::parse(std::span<std::uint8_t const, serialized_size> bytes) {
  auto const mark = bytes.back();
  if (mark > 1) {
    throw detail::failure(detail::errno_code(EINVAL),
                          "these bytes are not a remote_grant: the last is {}, and must be 0 or 1", mark);
  }
  return {remote_mr::deserialize(bytes), mark == 1};
}

grant &grant::operator=(grant &&other) noexcept {
  grant taken(std::move(other));
  std::swap(impl_, taken.impl_);
  remote_ = taken.remote_;
  return *this;
}

grant::~grant() {
  if (impl_) impl_->domain->registry.revoke(*impl_);
}

grant::kind grant::made_of() const { return impl_ ? impl_->domain->registry.kind_of(*impl_) : kind::none; }

void grant::revoke_after(std::optional<std::uint32_t> invalidated_key) {
  if (!impl_) return;
  if (!impl_->domain->registry.revoke(*impl_, invalidated_key == remote_.rkey())) {
    throw detail::failure(errc::device_failed,
                          "{} refused to revoke key {:#x}: close the connection before reusing its {} bytes",
                          impl_->domain->port.name, remote_.rkey(), remote_.length());
  }
  impl_.reset();
}

}  // namespace verbena
