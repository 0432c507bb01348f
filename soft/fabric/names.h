#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.h"

namespace soft {

// The names of one fabric: abstract Unix sockets, which belong to a network namespace and vanish with
// their process. That is why there is no daemon, and nothing to clean up after a kill.
class names {
 public:
  explicit names(std::string_view fabric);

  // A non-blocking socket of that type which holds the name, or none if the name is taken.
  descriptor claim(std::string_view name, int type) const;

  // A non-blocking socket connected to the name, or none if nobody holds it.
  descriptor dial(std::string_view name, int type) const;

  // The rest of each name that begins so. Any user may have claimed it.
  std::vector<std::string> list(std::string_view beginning) const;

 private:
  std::string prefix_;
};

// Who is at the other end, if it is a process of our own user.
std::optional<ucred> same_user(descriptor const &socket);

bool has_hung_up(descriptor const &socket);

}  // namespace soft
