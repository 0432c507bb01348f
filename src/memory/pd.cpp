#include "base/errors.h"
#include "memory/pd_impl.h"

namespace verbena {
namespace {

using detail::registration;

ibv_pd *allocate_domain(device::impl const &port) {
  port.mark.refuse_if_inherited("a device");
  if (auto *made = ibv_alloc_pd(port.context)) return made;
  throw detail::system_failure(errno, "cannot allocate a protection domain on {}", port.name);
}

std::shared_ptr<pd> owner_of(pd &domain) {
  if (auto held = domain.weak_from_this().lock()) return held;
  throw detail::failure(detail::errno_code(EINVAL),
                        "a region keeps its pd alive, so make the pd with std::make_shared");
}

}  // namespace

detail::native_domain::native_domain(std::shared_ptr<device> parent)
    : opened(std::move(parent)),
      port(impl_of(required(opened, "a pd's device"))),
      handle(allocate_domain(port)) {}

pd::pd(std::shared_ptr<device> opened) : device_(std::move(opened)), impl_(std::make_unique<impl>(device_)) {}

pd::~pd() = default;

ibv_pd *pd::native_handle() const { return impl_->shared->handle.get(); }

std::shared_ptr<local_mr> pd::allocate(std::size_t size, access rights, huge_pages pages) {
  return std::make_shared<local_mr>(
      local_mr(owner_of(*this), registration::allocate(*impl_->shared, size, rights, pages)));
}

std::shared_ptr<local_mr> pd::map_file(std::string const &path, access rights) {
  return std::make_shared<local_mr>(
      local_mr(owner_of(*this), registration::of_file(*impl_->shared, path, rights)));
}

local_mr pd::reg_mr(void *data, std::size_t size, access rights) {
  return {owner_of(*this), registration::of_range(*impl_->shared, data, size, rights)};
}

local_mr pd::reg_device_memory(void *data, std::size_t size, access rights) {
  return {owner_of(*this), registration::of_device_memory(*impl_->shared, data, size, rights)};
}

local_mr pd::reg_dmabuf(int fd, std::uint64_t offset, std::size_t size, access rights) {
  return {owner_of(*this), registration::of_dmabuf(*impl_->shared, fd, offset, size, rights)};
}

}  // namespace verbena
