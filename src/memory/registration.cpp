#include "memory/registration.h"

#include <sys/resource.h>

#include "async/errors.h"

namespace verbena::detail {
namespace {

std::string remedy_for(int error) {
  if (error == EFAULT) return "; all of the range must be mapped, and writable if the access allows writing";
  if (error != ENOMEM && error != EPERM) return "";
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if (locked.rlim_cur == RLIM_INFINITY)
    return "; locked memory is unlimited, so the device or the machine has no more to give";
  return fmt::format(
      "; registered memory counts against the locked-memory limit, which is {} bytes: raise it with "
      "`ulimit -l`, LimitMEMLOCK= or `docker run --ulimit memlock=-1`",
      locked.rlim_cur);
}

std::size_t within_limit(open_port const &port, std::size_t size) {
  if (size <= port.limits.max_mr_size) return size;
  throw failure(errc::too_long, "cannot register {} bytes: a region on {} holds at most {}", size, port.name,
                port.limits.max_mr_size);
}

ibv_mr *register_range(open_port const &port, ibv_pd *domain, void *data, std::size_t size, access rights) {
  if (within_limit(port, size) == 0) return nullptr;
  auto const flags = static_cast<unsigned>(rights);
  if (auto *registered = ibv_reg_mr(domain, data, size, flags)) return registered;
  int const number = errno;
  throw failure(errno_code(number), "cannot register {} bytes at {} with access {:#x} on {}: {}{}", size,
                data, flags, port.name, errno_code(number).message(), remedy_for(number));
}

}  // namespace

registration::registration(open_port const &port, ibv_pd *domain, void *data, std::size_t size, access rights)
    : native_(register_range(port, domain, data, size, rights)) {}

registration::registration(open_port const &port, ibv_pd *domain, std::size_t size, access rights)
    : memory_(within_limit(port, size)),
      native_(register_range(port, domain, memory_.data(), size, rights | access::local_write)) {}

registration::~registration() {
  // While the key lives, a peer could write into the memory's next user.
  if (native_ != nullptr && !mark_.is_inherited() && !destroy_native(ibv_dereg_mr, native_))
    memory_.abandon();
}

}  // namespace verbena::detail
