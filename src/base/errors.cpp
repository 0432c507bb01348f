#include "base/errors.h"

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
    }
    return "unknown error";
  }
};

}  // namespace

std::error_code make_error_code(errc value) noexcept {
  static library_category const category;
  return {static_cast<int>(value), category};
}

}  // namespace verbena
