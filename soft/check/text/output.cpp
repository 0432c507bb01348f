#include "check/text/output.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include "os/kept_errno.h"
#include "os/uncancellable.h"

namespace soft::text {

void write_whole(std::string_view lines) {
  kept_errno const kept;
  uncancellable const here;
  while (!lines.empty()) {
    auto const written = write(STDERR_FILENO, lines.data(), lines.size());
    if (written >= 0) {
      lines.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd room{STDERR_FILENO, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

std::string harmless(std::string_view foreign) {
  auto const quoted = fmt::format("{:?}", foreign);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace soft::text
