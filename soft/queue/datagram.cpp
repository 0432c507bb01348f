#include "queue/datagram.h"

#include "device/hostility.h"
#include "queue/address.h"
#include "queue/visit.h"

namespace soft {

contact datagram_sender::reach(std::uint32_t number) const {
  try {
    return node_.directory.enquire(number);
  } catch (failure const &) {
    return {};  // Another user, another version, or we are out of descriptors.
  }
}

ibv_wc_status datagram_sender::perform(ibv_send_wr const &request, gathered const &local) {
  // A process that was stopped before we first asked must not hold up datagrams to the others for ever.
  constexpr std::chrono::seconds patience{1};
  constexpr std::uint32_t use_own_qkey = 1U << 31;
  auto const &to = request.wr.ud;
  if (local.length() > device_limits().mtu) return IBV_WC_LOC_LEN_ERR;
  if (!static_cast<address const *>(to.ah)->leads_here || !node_.segment.is_reachable())
    return IBV_WC_SUCCESS;

  uncancellable const here;
  auto const number = to.remote_qpn & 0xffffff;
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
  if (auto const index = far.host->index_of(number)) {
    connection link{
        .target = {std::move(far.host), *index}, .bell = std::move(far.bell), .own_number = owner_.qp_num};
    visit(node_.identity, link)
        .deliver(request, local, (to.remote_qkey & use_own_qkey) != 0 ? state_.qkey.load() : to.remote_qkey);
  }
  return IBV_WC_SUCCESS;
}

}  // namespace soft
