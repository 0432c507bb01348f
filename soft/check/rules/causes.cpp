// Calls that are refused, and requests that fail or are lost, in the device's own words.
#include <fmt/format.h>

#include "check/layer.h"
#include "check/rules/rules.h"
#include "check/text/words.h"

namespace soft::check {

void explain_refusal(std::string_view call, int code, std::string_view why, bool is_misuse) {
  // The first three are answers rather than refusals, and an empty reason has been reported in full.
  if (code == EAGAIN || code == EINTR || code == ENODATA || why.empty()) return;
  report({is_misuse ? mistake::wrong_call : mistake::refused, fmt::format("{} is refused: {}", call, why),
          text::error_name(code),
          is_misuse ? "a call needs live objects, and arguments within what they were created with"
                    : "a device may refuse what it lacks, or has no room for",
          is_misuse ? "correct the call" : "none, if the program only asks in order to find out"},
         scene::in(std::string(call)));
}

namespace causes {
namespace {

constexpr std::string_view addressing_rule =
    "a packet reaches a QP only by its number, LID or GID, P_Key and Q_Key, from RTR on, and if connected "
    "only from its peer";
constexpr char const *addressing_fix =
    "compare the address with what the peer sent, in byte order too, and post only once the peer is in RTR";

}  // namespace

finding failed(qp_shadow const &qp, posted_send const &send, ibv_wc_status status) {
  auto const last = qp.last_outcome();
  auto const link = qp.link();
  auto summary = fmt::format("a request fails with {}: {}", text::name_of(status),
                             last.why != nullptr ? last.why : "its QP had failed");
  auto values = fmt::format("{}; to QP {}", qp.describe(send), link.target_number);
  if (last.is_mistake)
    return {mistake::unreachable_peer, std::move(summary), std::move(values), addressing_rule,
            addressing_fix};
  return {mistake::failed_request, std::move(summary), std::move(values),
          "a failed request moves its QP to ERR, which flushes all that follows",
          "none, if the peer was meant to leave"};
}

finding lost(qp_shadow const &qp, posted_send const &send) {
  auto const last = qp.last_outcome();
  return {mistake::unreachable_peer,
          fmt::format("a request has been retried for a second, and its timeout lets that go on: {}",
                      last.is_mistake ? last.why : "its peer did not answer"),
          fmt::format("{}; to QP {}", qp.describe(send), qp.link().target_number), addressing_rule,
          addressing_fix};
}

finding flushed(qp_shadow const &qp) {
  auto const last = qp.last_outcome();
  bool const is_own = !last.is_success() && !last.is_under_way() && last.status != IBV_WC_RNR_RETRY_EXC_ERR;
  return {mistake::failed_request,
          fmt::format("requests are flushed, since {}",
                      is_own ? fmt::format("one of the QP's own has failed: {}", last.why)
                             : "the QP refused a request of its peer, or a CQ has overrun"),
          fmt::format("QP {} is in ERR, and the program did not move it there", qp.number),
          "a QP in ERR flushes all that is posted to it",
          "look at the first error, which is at the peer if none shows here, and at ibv_get_async_event"};
}

void on_drop(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type, outcome result) {
  report({result.is_mistake ? mistake::unreachable_peer : mistake::dropped,
          fmt::format("an unreliable request is lost: {}", result.why),
          fmt::format("QP {}: {}", qp_number, text::describe_send(request, list_of(request), type)),
          result.is_mistake ? addressing_rule : "a UD or UC request succeeds whether or not it arrives",
          result.is_mistake ? addressing_fix : "none, if the program repeats what is lost"},
         scene::in("ibv_post_send or ibv_wr_complete"));
}

void on_missing_receive(std::uint32_t qp_number, std::chrono::microseconds delay) {
  if (delay < std::chrono::milliseconds(10)) return;
  report({mistake::long_rnr_timer,
          fmt::format("a send finds no receive, for which a NIC would wait {} ms", delay.count() / 1000),
          fmt::format(
              "QP {}; that is its peer's min_rnr_timer, whose 0 means the longest and is what RDMA CM sets",
              qp_number),
          "a NIC repeats such a send only after the whole timer, where this device does at once",
          "post receives earlier, or have the peer set a shorter min_rnr_timer, such as 12 for 0.64 ms"},
         scene::in("ibv_post_send or ibv_wr_complete"));
}

}  // namespace causes
}  // namespace soft::check
