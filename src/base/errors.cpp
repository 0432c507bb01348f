#include "base/errors.h"

#include <sys/resource.h>

namespace verbena {
namespace {

class library_category final : public std::error_category {
  char const *name() const noexcept override { return "verbena"; }

  std::string message(int value) const override {
    switch (static_cast<errc>(value)) {
      case errc::no_device: return "no RDMA device";
      case errc::port_down: return "port is down";
      case errc::device_failed: return "device failed";
      case errc::out_of_bounds: return "range out of bounds";
      case errc::too_long: return "too long";
      case errc::misaligned: return "misaligned";
      case errc::not_connected: return "not connected";
      case errc::closed: return "closed";
      case errc::peer_closed: return "closed by the peer";
      case errc::peer_lost: return "peer lost";
      case errc::peer_violation: return "peer's request refused";
      case errc::bad_address: return "bad address";
      case errc::bad_handshake: return "bad handshake";
      case errc::rejected: return "connection rejected";
      case errc::unknown_method: return "unknown method";
      case errc::wrong_type: return "wrong type";
      case errc::handler_failed: return "handler failed";
      case errc::unavailable: return "server unavailable";
    }
    return "unknown error";
  }
};

}  // namespace

std::string detail::locked_memory_advice() {
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  if (locked.rlim_cur == RLIM_INFINITY)
    return "locked memory is unlimited, so the device or the machine has no more to give";
  return fmt::format(
      "the locked-memory limit is {} bytes: raise it with `ulimit -l`, LimitMEMLOCK= or "
      "`docker run --ulimit memlock=-1`",
      locked.rlim_cur);
}

std::error_code make_error_code(errc value) noexcept {
  static library_category const category;
  return {static_cast<int>(value), category};
}

}  // namespace verbena
