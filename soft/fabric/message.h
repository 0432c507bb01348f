#pragma once

#include <sys/types.h>

#include <span>

#include "os/descriptor.h"
#include "shm/layout.h"

namespace soft {

// What passes between two devices' sockets.
//
//   on a link that is then closed     greeting ──>     <── answer
//   into the other's inbox            ring ──>         file_request ──>     <── file
struct message {
  enum class kind : std::uint32_t {
    greeting,  // with the segment, the inbox, and for a connection the memory
    answer,    // with the segment and the inbox
    ring,      // wakes the service thread
    file_request,
    file,  // with the descriptor, unless it is refused
  };
  using descriptors = std::array<descriptor, 3>;

  // Stands for /proc/self/mem among the files.
  static constexpr std::uint32_t memory_file = shm::max_files;

  // False if it was not sent, with the cause in errno.
  bool send(descriptor const &to, std::span<int const> handed = {}) const;

  // False while none has arrived. Fails with EPROTO on another version's message, with ECONNRESET if the link
  // has closed, and with EMFILE if its descriptors find no room.
  bool receive(descriptor const &from, descriptors &handed, int flags = 0);

  std::uint32_t version = shm::version;  // first in every version
  kind what = kind::ring;
  shm::node_id sender = 0;
  pid_t pid = 0;             // as the sender sees itself
  std::uint64_t header = 0;  // where the sender has its segment
  std::uint64_t file = 0;
  std::uint64_t file_version = 0;
};

}  // namespace soft
