#include "fabric/message.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "os/failure.h"
#include "os/uncancellable.h"

namespace soft {
namespace {

using numbers = std::array<int, std::tuple_size_v<message::descriptors>>;

struct packet {
  explicit packet(message &body) : vector{&body, sizeof body} {}
  packet(packet const &) = delete;

  iovec vector;
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(numbers))> control{};
  msghdr header{
      .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

bool message::send(descriptor const &to, std::span<int const> handed) const {
  uncancellable const here;
  auto body = *this;
  packet out(body);
  auto *rights = CMSG_FIRSTHDR(&out.header);
  rights->cmsg_len = CMSG_LEN(handed.size_bytes());
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::ranges::copy(std::as_bytes(handed), reinterpret_cast<std::byte *>(CMSG_DATA(rights)));
  out.header.msg_controllen = handed.empty() ? 0 : CMSG_SPACE(handed.size_bytes());
  return sendmsg(to.get(), &out.header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

bool message::receive(descriptor const &from, descriptors &handed, int flags) {
  packet in(*this);
  auto size = recvmsg(from.get(), &in.header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A reset is reported ahead of what the peer sent before it closed.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(from.get(), &in.header, flags | MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return false;
  require(size > 0, ECONNRESET, "a peer has left");
  numbers got{-1, -1, -1};
  if (auto *rights = CMSG_FIRSTHDR(&in.header); rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    std::memcpy(got.data(), CMSG_DATA(rights), std::min(rights->cmsg_len - CMSG_LEN(0), sizeof got));
  handed = {descriptor(got[0]), descriptor(got[1]), descriptor(got[2])};
  require(size == sizeof *this && version == shm::version, EPROTO,
          "it runs version {} of the soft device's protocol, and this process version {}", version,
          shm::version);
  require((in.header.msg_flags & MSG_CTRUNC) == 0, EMFILE,
          "no descriptor is left for a peer; see `ulimit -n`");
  return true;
}

}  // namespace soft
