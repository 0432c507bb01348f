// Two ends of a connection that disagree.

#include <fmt/format.h>

#include "check/rules/rules.h"

namespace soft::check::peers {

std::optional<finding> judge_mtu(qp_shadow const &qp, far_end const &far) {
  if (far.about.mtu == qp.mtu) return std::nullopt;
  return finding{mistake::mtu_mismatch, "the two ends of a connection have different MTUs",
                 fmt::format("QP {} has path_mtu {}, and its peer, QP {}, has {}", qp.number, qp.mtu,
                             qp.link().target_number, far.about.mtu),
                 "both ends must have the same path_mtu, or a message longer than the smaller one fails",
                 "exchange active_mtu along with the QP numbers, and use the smaller at both ends"};
}

std::optional<finding> judge_read_depth(qp_shadow const &qp, far_end const &far) {
  auto const link = qp.link();
  auto const answered = far.about.read_depth;
  if (link.read_depth <= answered) return std::nullopt;
  return finding{
      mistake::depth_mismatch, "more reads and atomics are outstanding than the peer can answer",
      fmt::format("QP {} has max_rd_atomic {}, and its peer, QP {}, has max_dest_rd_atomic {}, each "
                  "rounded up to a power of two",
                  qp.number, link.read_depth, link.target_number, answered),
      "each end's max_rd_atomic must be at most the other's max_dest_rd_atomic",
      "exchange the depths along with the QP numbers, and use the smaller"};
}

std::optional<finding> judge_psn(qp_shadow const &qp, far_end const &far) {
  if (qp.type != IBV_QPT_RC) return std::nullopt;
  // Only this QP's requests move the two, and under this lock.
  std::scoped_lock const lock(qp.queues().send_completions.guard);
  auto const &link = qp.queues().sends.responder.link();
  auto const sent = qp.queues().sends.responder.next_psn() & psn_bits;
  auto const expected = far.row->expected_psn & psn_bits;
  if (sent == expected) return std::nullopt;
  return finding{
      mistake::psn_mismatch, "the peer expects another packet sequence number, so no request gets through",
      fmt::format("QP {} has sq_psn {}, and its peer, QP {}, has rq_psn {}", qp.number, sent,
                  link.target_number, expected),
      "each end's sq_psn must equal the other's rq_psn",
      "exchange the PSNs along with the QP numbers, and set rq_psn to the peer's, not to your own"};
}

void excuse(qp_shadow const &qp, far_end const &far) {
  if (!far.host->is_self()) return;
  if (auto const other = qp_shadows().find(qp.link().target_number)) other->is_explained = true;
}

}  // namespace soft::check::peers
