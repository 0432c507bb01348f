// A post in the wrong state, and a transition that the state machine does not allow.

#include <fmt/format.h>

#include "check/rules/rules.h"
#include "check/text/words.h"
#include "device/transitions.h"

namespace soft::check::states {
namespace {

std::string state_of(qp_shadow const &qp, ibv_qp_state state) {
  return fmt::format("{} QP {} is in {}", text::name_of(qp.type), qp.number, text::name_of(state));
}

}  // namespace

std::optional<finding> judge_send(qp_shadow const &qp, ibv_qp_state state) {
  if (state >= IBV_QPS_RTS) return std::nullopt;
  return finding{
      mistake::wrong_state, fmt::format("a send is posted to a QP in {}", text::name_of(state)),
      state_of(qp, state), "a QP takes sends only from RTS on",
      "move it through INIT and RTR to RTS first; with RDMA CM, wait until the connection is established"};
}

std::optional<finding> judge_receive(qp_shadow const &qp) {
  if (qp.shared_receives) {
    return finding{mistake::wrong_state, "a receive is posted to a QP that has an SRQ",
                   state_of(qp, qp.state()), "a QP with an SRQ has no receive queue of its own",
                   "use ibv_post_srq_recv"};
  }
  if (qp.state() != IBV_QPS_RESET) return std::nullopt;
  return finding{mistake::wrong_state, "a receive is posted to a QP in RESET", state_of(qp, IBV_QPS_RESET),
                 "a QP takes receives only from INIT on", "move it to INIT first"};
}

std::optional<finding> judge_transition(qp_shadow const &qp, ibv_qp_state from, ibv_qp_attr const &asked,
                                        int mask, failure const &refusal) {
  // The program cannot know yet of a failure that a peer has just caused.
  if (from == IBV_QPS_ERR && qp.subject->state != IBV_QPS_ERR) return std::nullopt;
  auto const to = (mask & IBV_QP_STATE) != 0 ? asked.qp_state : from;
  auto const move = fmt::format("{} to {}", text::name_of(from), text::name_of(to));
  auto const values = fmt::format("{}; attr_mask={}; {}", state_of(qp, from), text::attribute_names(mask),
                                  text::attribute_values(asked, mask));
  auto const allowed = find_transition(qp.type, from, to);
  if (!allowed) {
    return finding{mistake::wrong_transition, "no QP can go from " + move, values,
                   "a QP goes from RESET through INIT and RTR to RTS, and leaves ERR only for RESET",
                   "take each step in turn, with IBV_QP_STATE in the mask"};
  }
  int const missing = allowed->required & ~mask;
  int const forbidden = mask & ~(allowed->required | allowed->optional | IBV_QP_STATE);
  if (missing != 0 || forbidden != 0) {
    auto const lacks = missing != 0 ? " is missing " + text::attribute_names(missing) : "";
    auto const has = forbidden != 0 ? " has the forbidden " + text::attribute_names(forbidden) : "";
    return finding{mistake::wrong_transition,
                   fmt::format("{}{}{}{}", move, lacks, missing != 0 && forbidden != 0 ? " and" : "", has),
                   values,
                   "each transition requires some attributes, by the type of QP, and allows only a few more",
                   "use attr_mask=" + text::attribute_names((mask | missing) & ~forbidden)};
  }
  if (refusal.code != EINVAL) return std::nullopt;
  return finding{
      mistake::wrong_transition, fmt::format("{} is refused: {}", move, refusal.why), values,
      "an attribute must be within what the device and its port have; on RoCE an address needs is_global "
      "and a GID index that is in use",
      "take the value from ibv_query_device, ibv_query_port or ibv_query_gid"};
}

}  // namespace soft::check::states
