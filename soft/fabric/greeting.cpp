#include "fabric/greeting.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace soft {
namespace {

using handed_descriptors = std::array<int, 3>;

struct envelope {
  envelope() = default;
  envelope(envelope const &) = delete;

  struct {
    std::uint32_t version;  // first in every version
    shared::node_id node;
  } body{};
  iovec vector{&body, sizeof body};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(handed_descriptors))> control{};
  msghdr header{
      .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

bool send_greeting(descriptor const &link, shared::node_id node, descriptor const &segment) {
  descriptor const descriptors(checked(open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC)));
  // A process that is not dumpable may not open its own memory; root can still reach it by system call.
  descriptor const memory(open("/proc/self/mem", O_RDWR | O_CLOEXEC));
  if (!memory) require(errno == EACCES, errno);
  handed_descriptors const handed{segment.get(), descriptors.get(), (memory ? memory : descriptors).get()};

  envelope letter;
  letter.body = {shared::version, node};
  auto *rights = CMSG_FIRSTHDR(&letter.header);
  rights->cmsg_len = CMSG_LEN(sizeof handed);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), handed.data(), sizeof handed);
  if (sendmsg(link.get(), &letter.header, MSG_NOSIGNAL) >= 0) return true;
  require(errno == EPIPE || errno == ECONNRESET, errno);
  return false;
}

std::optional<greeting> receive_greeting(descriptor const &link) {
  // Peeking keeps the message if its descriptors find no room.
  envelope letter;
  auto const size = recvmsg(link.get(), &letter.header, MSG_PEEK | MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  require(size > 0, ECONNRESET);

  handed_descriptors handed{-1, -1, -1};
  if (auto *rights = CMSG_FIRSTHDR(&letter.header); rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    auto const bytes = rights->cmsg_len - CMSG_LEN(0);
    std::memcpy(handed.data(), CMSG_DATA(rights), std::min(bytes, sizeof handed));
  }
  greeting received{letter.body.node, {descriptor(handed[0]), descriptor(handed[1]), descriptor(handed[2])}};
  require(size == sizeof letter.body && letter.body.version == shared::version, EPROTO);
  if ((letter.header.msg_flags & MSG_CTRUNC) != 0) return std::nullopt;
  require(static_cast<bool>(received.credentials.memory), EPROTO);
  return received;
}

}  // namespace soft
