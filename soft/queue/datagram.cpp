#include "queue/datagram.h"

#include "device/hostility.h"
#include "queue/address.h"
#include "queue/visit.h"

namespace soft {
namespace {

// A process that was stopped before we first asked must not hold up datagrams to the others for ever.
constexpr std::chrono::seconds patience{1};

}  // namespace

contact datagram_sender::reach(std::uint32_t number) const {
  try {
    return node_.directory.enquire(number);
  } catch (failure const &) {
    return {};  // Another user, another version, or we are out of descriptors.
  }
}

ibv_wc_status datagram_sender::perform(ibv_send_wr const &request, gathered const &local) {
  auto const &to = request.wr.ud;
  if (local.length() > device_limits().mtu) return IBV_WC_LOC_LEN_ERR;
  if (!node_.segment.is_reachable()) return IBV_WC_SUCCESS;

  uncancellable const here;
  auto const number = to.remote_qpn & 0xffffff;
  if (number == groups::queue_pair_number) return multicast(request, local);
  if (!static_cast<address const *>(to.ah)->leads_here) return IBV_WC_SUCCESS;
  auto far = reach(number);
  auto const awaited = std::exchange(awaited_, nullptr);
  if (!far.host) {
    // A new link means that the last one was closed unanswered.
    if (!far.bell || (awaited && awaited != far.bell) ||
        std::chrono::steady_clock::now() > far.asked + patience)
      return IBV_WC_SUCCESS;
    awaited_ = std::move(far.bell);
    return IBV_WC_RETRY_EXC_ERR;
  }
  if (auto const index = far.host->index_of(number)) deliver(std::move(far), *index, request, local);
  return IBV_WC_SUCCESS;
}

// No member gets it until all have answered, so that trying again never gives one a second copy.
ibv_wc_status datagram_sender::multicast(ibv_send_wr const &request, gathered const &local) {
  auto const &path = *static_cast<address const *>(request.wr.ud.ah);
  if (!path.is_global || !groups::is_multicast(path.route.dgid)) return IBV_WC_SUCCESS;
  auto const group = groups::id_of(path.route.dgid);
  auto const now = std::chrono::steady_clock::now();
  if (!group_deadline_) group_deadline_ = now + patience;
  std::vector<std::pair<contact, std::uint32_t>> members;
  bool unanswered = false;
  for (auto const number : node_.groups.candidates(group)) {
    if (blocks_own_multicast_ && number == owner_.qp_num) continue;
    auto far = reach(number);
    unanswered |= !far.host && far.bell && now < far.asked + patience;
    auto const index = far.host ? far.host->index_of(number) : std::nullopt;
    if (index && groups::has_member(far.host->segment(), group, *index))
      members.emplace_back(std::move(far), *index);
  }
  if (unanswered && now < *group_deadline_) return IBV_WC_RETRY_EXC_ERR;
  group_deadline_.reset();
  for (auto &[far, index] : members) deliver(std::move(far), index, request, local);
  return IBV_WC_SUCCESS;
}

void datagram_sender::deliver(contact far, std::uint32_t index, ibv_send_wr const &request,
                              gathered const &local) const {
  constexpr std::uint32_t use_own_qkey = 1U << 31;
  auto const qkey = request.wr.ud.remote_qkey;
  connection link{.target = {std::move(far.host), index},
                  .bell = std::move(far.bell),
                  .own_number = owner_.qp_num,
                  .pkey = state_.pkey};
  visit(node_.identity, link).deliver(request, local, (qkey & use_own_qkey) != 0 ? state_.qkey.load() : qkey);
}

}  // namespace soft
