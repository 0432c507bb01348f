#include "os/failure.h"

#include <system_error>

namespace soft {

void fail_because(int code, std::string why) { throw failure(code, std::move(why)); }

void fail_in(char const *system_call) {
  int const code = errno;
  std::string_view limit;
  if (code == EMFILE || code == ETOOMANYREFS) limit = "; see `ulimit -n`";
  if (code == ENOMEM) limit = "; see `ulimit -v`";
  fail(code, "the device's call of {} failed: {}{}", system_call, std::generic_category().message(code),
       limit);
}

}  // namespace soft
