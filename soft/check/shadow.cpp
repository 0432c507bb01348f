#include "check/shadow.h"

#include <fmt/format.h>

#include "check/per_process.h"
#include "check/text/words.h"

namespace soft::check {
namespace {

// Spares a deregistration the search through every queue.
struct key_uses {
  static std::atomic<std::uint32_t> &of(std::uint32_t key) {
    return per_process<key_uses>::get().counts[shm::key::index_of(key)];
  }

  sparse_table<std::atomic<std::uint32_t>> counts{shm::max_keys};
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
  if (about.shared != 0) {
    auto const &queue = *segment().find(&shm::header::shared_queues, about.shared);
    return queue.taken != queue.posted;
  }
  auto const &slot =
      segment().at<shm::receive_slot>(about.slots + (row->taken & about.mask) * sizeof(shm::receive_slot));
  return (slot.state & shm::receive_slot::posted) != 0;
}

qp_shadow::qp_shadow(queue_pair &watched)
    : subject(&watched),
      row(watched.queues.row),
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

responder::origin qp_shadow::link() const {
  std::scoped_lock const lock(queues().send_completions.guard);
  return queues().sends.responder.link();
}

outcome qp_shadow::last_outcome() const {
  std::scoped_lock const lock(queues().send_completions.guard);
  return queues().sends.last_outcome;
}

std::uint32_t qp_shadow::device_psn() const {
  std::scoped_lock const lock(queues().send_completions.guard);
  return queues().sends.responder.next_psn();
}

// It maps all that the rules will look at, so that they cannot fail.
std::optional<far_end> qp_shadow::find_far_end() const try {
  if (type == IBV_QPT_UD || state() < IBV_QPS_RTR) return std::nullopt;
  auto const target = subject->node().directory.find(link().target_number);
  auto *const found =
      target.host ? target.host->segment.find(&shm::header::queue_pairs, target.index) : nullptr;
  auto const about = found != nullptr ? found->attributes.read() : std::nullopt;
  if (!about || found->state() < IBV_QPS_RTR || about->peer_number != number) return std::nullopt;
  far_end far{target.host, found, *about};
  far.has_receive();
  return far;
} catch (failure const &) {
  return std::nullopt;
} catch (not_yet const &) {
  return std::nullopt;
}

std::uint64_t qp_shadow::heard() const {
  auto const arrivals =
      type == IBV_QPT_UD ? queues().receives.taken() : static_cast<std::uint32_t>(row.expected_psn);
  return std::uint64_t{fills} << 32 | arrivals;
}

posted_send *qp_shadow::first_unsent() {
  if (type != IBV_QPT_RC) return nullptr;
  auto const psn = device_psn();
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
