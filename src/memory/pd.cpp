#include "async/errors.h"
#include "memory/domain.h"

namespace verbena {
namespace {

ibv_pd *allocate_domain(detail::open_port const &port) {
  if (auto *made = ibv_alloc_pd(port.context)) return made;
  throw detail::system_failure(errno, "cannot allocate a protection domain on {}", port.name);
}

}  // namespace

detail::domain::domain(open_port &opened)
    : port(opened), handle(allocate_domain(opened)), pool(opened, handle.get()) {}

pd::pd(std::shared_ptr<device> opened)
    : device_(std::move(opened)),
      inside_(
          std::make_unique<detail::domain>(detail::inside::of(detail::required(device_, "a pd's device")))) {}

pd::~pd() = default;

ibv_pd *pd::native_handle() const { return inside_->handle.get(); }

std::shared_ptr<local_mr> pd::allocate(std::size_t size, access rights) {
  return std::make_shared<local_mr>(
      local_mr(shared_from_this(), detail::registration(inside_->port, native_handle(), size, rights)));
}

local_mr pd::reg_mr(void *data, std::size_t size, access rights) {
  return {shared_from_this(), detail::registration(inside_->port, native_handle(), data, size, rights)};
}

}  // namespace verbena
