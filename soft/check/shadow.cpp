#include "check/shadow.h"

#include <fmt/format.h>

#include "check/per_process.h"
#include "check/text/words.h"

namespace soft::check {
namespace {

// Spares a deregistration the search through every queue.
struct key_uses {
  static std::atomic<std::uint32_t> &of(std::uint32_t key) {
    return per_process<key_uses>::get().counts[shared::key::index_of(key)];
  }

  sparse_table<std::atomic<std::uint32_t>> counts{shared::max_keys};
};

}  // namespace

held_list::held_list(std::span<ibv_sge const> list) : entries_(list.begin(), list.end()) {
  for (auto const &entry : entries_) ++key_uses::of(entry.lkey);
}

held_list::~held_list() {
  for (auto const &entry : entries_) --key_uses::of(entry.lkey);
}

bool held_list::may_hold(std::uint32_t key) { return key_uses::of(key) != 0; }

bool held_list::holds(std::uint32_t key) const {
  return std::ranges::any_of(entries_,
                             [&](ibv_sge const &entry) { return entry.lkey == key && entry.length != 0; });
}

std::uint64_t held_list::length() const {
  std::uint64_t sum = 0;
  for (auto const &entry : entries_) sum += entry.length;
  return sum;
}

bool posted_send::needs_receive() const {
  return request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM ||
         request.opcode == IBV_WR_SEND_WITH_INV || request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

scene posted_send::seen_from(scene where) const {
  where.earlier_event = "posted";
  where.earlier = origin;
  return where;
}

posted_receive &receive_shadow::add(ibv_recv_wr const &request) {
  held_list list({request.sg_list, static_cast<std::size_t>(request.num_sge)});
  return posted.emplace_back(posted_receive{request.wr_id, std::move(list), ++tickets});
}

std::optional<posted_receive> receive_shadow::take(std::uint64_t wr_id) {
  auto const found = std::ranges::find(posted, wr_id, &posted_receive::wr_id);
  if (found == posted.end()) return std::nullopt;
  auto taken = std::move(*found);
  posted.erase(found);
  return taken;
}

bool far_end::has_receive() const {
  auto &ring = receives_of(segment(), *row);
  std::uint16_t slot = 0;
  return ring.order == 0 ? peek_own_receive(segment(), ring).has_value()
                         : lead_over(segment(), ring, ring.taken + 1, slot) >= 0;
}

qp_shadow::qp_shadow(queue_pair &watched)
    : subject(&watched),
      row(watched.node().segment.queue_pairs[watched.index()]),
      number(watched.qp_num),
      type(watched.qp_type),
      shared_receives(srq_shadows().find(watched.srq)) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr created{};
  watched.query(attributes, created);
  signals_all = created.sq_sig_all != 0;
}

std::string qp_shadow::describe(posted_send const &send) const {
  return fmt::format("QP {}: {}", number, text::describe_send(send.request, send.list.entries(), type));
}

std::string qp_shadow::describe(posted_receive const &receive) const {
  return fmt::format("QP {}: {}", number, text::describe_receive(receive.wr_id, receive.list.entries()));
}

connection qp_shadow::link() const {
  std::scoped_lock const lock(send_completions().guard);
  return subject->sends().link;
}

std::optional<far_end> qp_shadow::find_far_end() const {
  auto known = link();
  if (!known.bell) return std::nullopt;
  try {
    if (!known.target.host) known.target = subject->node().directory.find(known.target_number);
  } catch (failure const &) {
    return std::nullopt;  // Out of descriptors.
  }
  if (!known.target.host) return std::nullopt;
  auto &target = known.target.host->segment().queue_pairs[known.target.index];
  if (target.state < IBV_QPS_RTR || target.peer_number != number) return std::nullopt;
  return far_end{known.target.host, &target};
}

std::uint64_t qp_shadow::heard() const {
  auto const arrivals =
      type == IBV_QPT_UD ? subject->receives().ring().taken.load() : row.expected_psn.load();
  return std::uint64_t{fills} << 32 | arrivals;
}

posted_send *qp_shadow::first_unsent() {
  if (type != IBV_QPT_RC) return nullptr;
  auto const psn = link().next_psn;
  if (psn == next_psn) return nullptr;
  auto found = std::ranges::partition_point(
      sends, [&](posted_send const &send) { return static_cast<std::int32_t>(send.psn - psn) < 0; });
  while (found != sends.end() && is_local(found->request)) ++found;
  return found == sends.end() ? nullptr : &*found;
}

void qp_shadow::forget_sends() {
  sends.clear();
  fills_in_flight = 0;
}

shadow_table<std::uint32_t, qp_shadow> &qp_shadows() {
  return per_process<shadow_table<std::uint32_t, qp_shadow>>::get();
}

shadow_table<ibv_srq const *, srq_shadow> &srq_shadows() {
  return per_process<shadow_table<ibv_srq const *, srq_shadow>>::get();
}

}  // namespace soft::check
