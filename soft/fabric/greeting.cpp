#include "fabric/greeting.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

namespace soft {
namespace {

using handed_descriptors = std::array<int, 3>;

struct envelope {
  envelope() = default;
  envelope(envelope const &) = delete;

  struct {
    std::uint32_t version;  // first in every version
    shared::node_id node;
    greeting::kind purpose;
  } body{};
  iovec vector{&body, sizeof body};
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(handed_descriptors))> control{};
  msghdr header{
      .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

bool send_letter(descriptor const &link, envelope &letter, std::span<int const> handed) {
  auto *rights = CMSG_FIRSTHDR(&letter.header);
  rights->cmsg_len = CMSG_LEN(handed.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::ranges::copy(std::as_bytes(handed), reinterpret_cast<std::byte *>(CMSG_DATA(rights)));
  letter.header.msg_controllen = handed.empty() ? 0 : CMSG_SPACE(handed.size_bytes());
  if (sendmsg(link.get(), &letter.header, MSG_NOSIGNAL) >= 0) return true;
  require(errno == EPIPE || errno == ECONNRESET, errno);
  return false;
}

}  // namespace

bool send_greeting(descriptor const &link, greeting::kind purpose, shared::node_id node,
                   descriptor const &segment) {
  envelope letter;
  letter.body = {shared::version, node, purpose};
  if (purpose == greeting::kind::enquiry) return send_letter(link, letter, {});
  if (purpose == greeting::kind::answer) return send_letter(link, letter, std::array{segment.get()});

  descriptor const descriptors(checked(open("/proc/self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC)));
  // A process that is not dumpable may not open its own memory; root can still reach it by system call.
  descriptor const memory(open("/proc/self/mem", O_RDWR | O_CLOEXEC));
  if (!memory) require(errno == EACCES, errno);
  return send_letter(
      link, letter,
      handed_descriptors{segment.get(), descriptors.get(), (memory ? memory : descriptors).get()});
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
  greeting received{letter.body.purpose,
                    letter.body.node,
                    {descriptor(handed[0]), descriptor(handed[1]), descriptor(handed[2])}};
  require(size == sizeof letter.body && letter.body.version == shared::version, EPROTO);
  if ((letter.header.msg_flags & MSG_CTRUNC) != 0) return std::nullopt;
  require(received.purpose != greeting::kind::connection || received.credentials.memory, EPROTO);
  return received;
}

}  // namespace soft
