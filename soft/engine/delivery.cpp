// The responder's part of the requests that take a receive.
#include "engine/opcodes.h"
#include "engine/responder.h"

namespace soft {

using shm::receive_slot;

// Everything is checked before the receive is claimed, so that no claim has to be given back.
outcome responder::deliver(ibv_send_wr const &request, local_bytes const &local, shm::hazard &held) {
  auto &far = target_.host->segment;
  bool const is_datagram = from_.type == IBV_QPT_UD;
  bool const invalidates = request.opcode == IBV_WR_SEND_WITH_INV;
  bool const is_write = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (is_datagram) {
    auto const &path = *static_cast<address const *>(request.wr.ud.ah);
    if (about_.qkey != request.wr.ud.remote_qkey)
      return outcome::misaddressed("its Q_Key is not that of the peer's QP");
    if (request.wr.ud.remote_qpn != multicast_number && !arrives(path.destination, far.head(), about_.device))
      return outcome::misaddressed("its LID or GID is not one of the peer's port");
  }
  shm::next_receive receive;
  outcome verdict;
  if (invalidates) verdict = invalidate(request.invalidate_rkey, false);
  if (is_write)
    verdict = authorize(
        {request.wr.rdma.rkey, request.wr.rdma.remote_addr, local.length(), 0, IBV_ACCESS_REMOTE_WRITE});
  if (!verdict.is_success()) return verdict;
  do {
    if (!receive.find(far, *known.row, about_)) return outcome::no_receive();
    if (is_write) {
      if (verdict = transfer(request, local, &held); !verdict.is_success()) return verdict;
      continue;
    }
    verdict = check_receive(receive, local.length() + (is_datagram ? sizeof(ibv_grh) : 0));
    if (is_datagram) far.at<std::byte>(receive.shared()->payload);  // Mapping it may have to wait.
    if (!is_datagram && verdict.is_success() && !travels_in_slot(receive, local) &&
        std::ranges::any_of(pieces_, [](piece const &each) { return each.mapped == nullptr; }))
      target_.host->prepare_copy();
    if (verdict.is_success() && invalidates) {
      if (verdict = invalidate(request.invalidate_rkey, true); !verdict.is_success()) return verdict;
    }
  } while (!receive.claim(directory_.id(), target_.index));

  auto result = verdict.is_success() ? fill(receive, request, local, held, verdict) : shm::completion();
  invalidating_ = 0;
  if (!verdict.is_success()) {
    receive.slot->length = receive.slot->immediate = 0;
    result = {.status = verdict.status};
    known.row->fail(far.head(), incarnation_);
  }
  receive.complete(result, *known.completions, about_.keeps_times);
  count_arrivals(1);
  bool const needs_service = receive.trips_limit() || !verdict.is_success();
  held.release();
  announce(!verdict.is_success() || (request.send_flags & IBV_SEND_SOLICITED) != 0);
  if (needs_service) target_.host->flag(target_.index);
  if (verdict.is_success()) return verdict;
  if (!far.head().is_alive()) return outcome::under_way();
  return {verdict.status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR, verdict.why};
}

// Gives the receive's own status, and leaves its pieces in the scratch list.
outcome responder::check_receive(shm::next_receive const &receive, std::uint64_t length) {
  pieces_.clear();
  char const *refusal = nullptr;
  auto left = length;
  for (auto const &entry : receive.list()) {
    auto const size = std::min<std::uint64_t>(entry.length, left);
    left -= size;
    if (refusal == nullptr)
      refusal = translate({entry.lkey, entry.addr, size, about_.receive_domain, IBV_ACCESS_LOCAL_WRITE});
  }
  if (left != 0) return {IBV_WC_LOC_LEN_ERR, "it is longer than the receive that it met"};
  if (refusal != nullptr) return {IBV_WC_LOC_PROT_ERR, "the receive that it met has a wrong key or range"};
  // mlx5's provider would copy it, and take the offset into the key for a pointer.
  if (about_.scatters_to_cqe && length <= shm::longest_scattered &&
      std::ranges::any_of(pieces_, [](piece const &each) { return each.key.row != each.region.row; }))
    return {IBV_WC_LOC_PROT_ERR, "it would arrive in its completion, and its receive has an indirect key"};
  return {};
}

// An indirect key may have another layout by the time of the poll, and a ring's slot has its time there.
bool responder::travels_in_slot(shm::next_receive const &receive, local_bytes const &local) const {
  auto const is_plain = [](piece const &each) { return each.key.row == each.region.row; };
  return local.length() <= receive.slot->message.size() && std::ranges::all_of(pieces_, is_plain) &&
         (!about_.keeps_times || receive.shared() != nullptr);
}

// Puts the message where it belongs, or where the receiver's poll will find it.
shm::completion responder::fill(shm::next_receive const &receive, ibv_send_wr const &request,
                                local_bytes const &local, shm::hazard const &held, outcome &verdict) {
  auto &slot = *receive.slot;
  auto result = completion_of(request.opcode);
  slot.length = static_cast<std::uint32_t>(local.length());
  slot.immediate = result.flags != 0 ? request.imm_data : 0;
  if (from_.type == IBV_QPT_UD) {
    auto const &path = *static_cast<address const *>(request.wr.ud.ah);
    slot.header = {path.header_for(local.length(), result.flags != 0), from_.number, port{from_.device}.lid(),
                   path.service_level};
    slot.length += sizeof(ibv_grh);
    local.pack(&target_.host->segment.at<std::byte>(receive.shared()->payload));
    result.form = receive_slot::datagram;
    if (path.is_global) result.flags |= IBV_WC_GRH;
    return result;
  }
  if (result.opcode != IBV_WC_RECV || local.length() == 0) return result;
  if (travels_in_slot(receive, local)) {
    auto const &region = pieces_.front().region;
    local.pack(slot.message.data());
    bool const is_direct = receive.list().size() == 1 && region.kind == shm::key_kind::region &&
                           region.start == region.address && !region.is_device_memory;
    result.form = is_direct ? receive_slot::direct : receive_slot::scattered;
    return result;
  }
  // The message may land in the very key that it invalidates.
  for (auto &each : pieces_) {
    if (invalidating_ != 0 && each.key.value() == invalidating_) each.key = each.region;
  }
  try {
    if (copy(direction::to_peer, local, &held).is_success()) return result;
  } catch (not_yet const &) {
    if (receive.shared() == nullptr) throw;
  }
  verdict = {IBV_WC_LOC_PROT_ERR, "the memory of the receive that it met is gone"};
  return result;
}

// The receive's completion promises that nobody writes with the key. Only this QP can have used a window.
outcome responder::invalidate(std::uint32_t value, bool withdraws) {
  auto &far = target_.host->segment;
  if (value != invalidating_ || value == 0) {
    auto const key = far.find_key(value);
    if (!key || key->domain != about_.domain ||
        (key->kind != shm::key_kind::revocable_indirect &&
         (key->kind != shm::key_kind::window_2 || key->queue_pair != about_.serial)))
      return refuse(IBV_WC_REM_ACCESS_ERR,
                    "the key that it invalidates is not one that the peer's QP may lose");
    if (!withdraws) return {};
    key->withdraw();
    invalidating_ = value;
    if (key->kind == shm::key_kind::window_2) return {};
  }
  for (std::uint32_t index = 0; withdraws && index < shm::max_queue_pairs; ++index) {
    auto const *const other = far.find(&shm::header::queue_pairs, index);
    if (other == nullptr) break;
    if (other != known.row && shm::hazard::is_held(*other, value)) return outcome::under_way();
  }
  return {};
}

void responder::check_room() {
  auto &queue = *known.completions;
  // In this order, since both only grow.
  auto const arrived = queue.arrived.load();
  known.room_until = queue.room_until;
  if (static_cast<std::int32_t>(arrived - known.room_until) <= 0) return;
  queue.overrun = true;
  target_.host->segment.head().flagged_completion_queues.add(about_.completions);
  target_.host->flag(target_.index);
}

void responder::ring(bool solicited) const {
  if (!known.row->watched) known.completions->lanes.add(target_.index);
  target_.host->wake(about_.completions, *known.completions, solicited);
}

}  // namespace soft
