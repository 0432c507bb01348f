#pragma once

#include <rdmapp/device.h>
#include <rdmapp/mr.h>
#include <verbena/pd.h>

namespace rdmapp {

/// Verbena's domain, with rdmapp's default rights.
class pd : public verbena::pd {
 public:
  using verbena::pd::pd;

  /// @warning Without flags, any peer of this domain may read and write the memory.
  local_mr reg_mr(void *data, std::size_t size, int flags = static_cast<int>(verbena::access::all)) {
    return verbena::pd::reg_mr(data, size, flags);
  }
  local_mr reg_mr(void *data, std::size_t size, verbena::access rights) {
    return verbena::pd::reg_mr(data, size, rights);
  }

  std::shared_ptr<pd> shared_from_this() {
    return std::static_pointer_cast<pd>(verbena::pd::shared_from_this());
  }
};

}  // namespace rdmapp
