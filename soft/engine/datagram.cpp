#include "engine/datagram.h"

#include "engine/opcodes.h"

namespace soft {

outcome datagram_sender::execute(ibv_send_wr request, local_bytes const &local, std::uint32_t own_qkey) {
  constexpr std::uint32_t use_own_qkey = 1U << 31;
  constexpr std::chrono::seconds longest_wait{1};
  auto &to = request.wr.ud;
  to.remote_qpn &= psn_bits;
  if ((to.remote_qkey & use_own_qkey) != 0) to.remote_qkey = own_qkey;
  bool const may_wait =
      to.remote_qpn != given_up_on_ && (!deadline_ || std::chrono::steady_clock::now() < *deadline_);
  auto const result =
      to.remote_qpn == multicast_number ? multicast(request, local, may_wait) : unicast(request, local);
  if (result.is_under_way() && may_wait) {
    if (!deadline_) deadline_ = std::chrono::steady_clock::now() + longest_wait;
    return result;
  }
  deadline_.reset();
  if (result.is_under_way() || to.remote_qpn == given_up_on_)
    given_up_on_ = result.is_under_way() ? to.remote_qpn : 0;
  return result.is_under_way() ? outcome::unanswered("the peer's process has not answered for a second")
                               : result;
}

void datagram_sender::aim(std::uint32_t number, route to) {
  auto from = responder_.link();
  from.target_number = number;
  responder_.aim(from, std::move(to));
}

outcome datagram_sender::unicast(ibv_send_wr const &request, local_bytes const &local) {
  auto const number = request.wr.ud.remote_qpn;
  auto const &last = responder_.target().host;
  if (number != responder_.link().target_number || !last || !last->segment.head().is_alive()) {
    auto found = node_.directory.enquire(number);
    if (found.is_awaited) return outcome::under_way();
    if (!found.host) return outcome::unanswered("no process on the fabric has a QP of that number");
    aim(number, std::move(found));
  }
  return responder_.execute(request, local);
}

// No member gets it until all have answered, so that trying again never gives one a second copy.
outcome datagram_sender::multicast(ibv_send_wr const &request, local_bytes const &local, bool may_wait) {
  auto const &path = *static_cast<address const *>(request.wr.ud.ah);
  if (!path.is_global || !groups::is_multicast(path.route.dgid))
    return outcome::misaddressed("it goes to the multicast QP number, and its address has no multicast GID");
  uncancellable const here;
  auto const group = groups::id_of(path.route.dgid);
  std::vector<std::pair<std::uint32_t, route>> members;
  for (auto const number : node_.groups.candidates(group)) {
    if (blocks_own_multicast_ && number == responder_.link().number) continue;
    auto found = node_.directory.enquire(number);
    if (found.is_awaited && may_wait) return outcome::under_way();
    if (found.host && groups::has_member(found.host->segment.head(), group, found.index))
      members.emplace_back(number, std::move(found));
  }
  for (auto &[number, found] : members) {
    aim(number, std::move(found));
    auto const result = responder_.execute(request, local);
    if (auto const *const watcher = observer::current.load(); watcher != nullptr && !result.is_success())
      watcher->on_drop(responder_.link().number, request, IBV_QPT_UD, result);
  }
  return {};
}

}  // namespace soft
