#include "queue/visit.h"

#include "queue/address.h"

namespace soft {
namespace {

std::uint64_t apply(ibv_send_wr const &request, std::atomic_ref<std::uint64_t> word) {
  auto operand = request.wr.atomic.compare_add;
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return word.fetch_add(operand);
  if (request.opcode == IBV_WR_ATOMIC_WRITE) return word.exchange(request.wr.atomic.swap);
  word.compare_exchange_strong(operand, request.wr.atomic.swap);
  return operand;
}

}  // namespace

ibv_wc_status visit::write_with_immediate(ibv_send_wr const &request, gathered const &local) {
  auto const &remote = request.wr.rdma;
  shared::key const *key = nullptr;
  auto const status =
      authorize(remote.rkey, remote.remote_addr, local.length(), IBV_ACCESS_REMOTE_WRITE, key);
  if (status != IBV_WC_SUCCESS) return status;
  auto const taken = take_receive();
  if (!taken) return IBV_WC_RNR_RETRY_EXC_ERR;
  if (key != nullptr && !copy<direction::to_peer>(*key, remote.remote_addr, local)) {
    return refuse_unmapped(IBV_WC_REM_ACCESS_ERR);
  }
  complete(*taken, request, IBV_WC_RECV_RDMA_WITH_IMM, local, shared::cargo::none);
  return IBV_WC_SUCCESS;
}

ibv_wc_status visit::atomic(ibv_send_wr const &request, gathered const &local) {
  auto const &remote = request.wr.atomic;
  shared::key const *key = nullptr;
  std::uint64_t before = 0;
  auto const right =
      request.opcode == IBV_WR_ATOMIC_WRITE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
  auto address = remote.remote_addr;
  auto const status = authorize(remote.rkey, address, sizeof before, right, key);
  if (key == nullptr) return status;
  auto const take_whole = [&](shared::key const &region, std::uint64_t start, std::size_t size) {
    key = &region;
    address = start;
    return size == sizeof before;
  };
  if (key->is_indirect() && !reader(right).for_each_piece(*key, address, sizeof before, take_whole))
    return refuse(IBV_WC_REM_INV_REQ_ERR);
  auto const offset = address - key->start;
  if ((remote.remote_addr | (key->address + offset)) % sizeof before != 0)
    return refuse(IBV_WC_REM_INV_REQ_ERR);

  if (key->file != 0) {
    // Others use real atomics on this memory, and the lock would not exclude them.
    auto *mapped = host_.map(*key);
    if (mapped == nullptr) return refuse_unmapped(IBV_WC_REM_OP_ERR);
    before = apply(request, std::atomic_ref(*reinterpret_cast<std::uint64_t *>(mapped + offset)));
  } else {
    if (completions_) completions_->finish();
    std::uint64_t word = 0;
    gathered copied;
    copied.add(&word, sizeof word);
    self_.lock(segment_.atomics_lock);
    bool reached = copy<direction::from_peer>(*key, address, copied);
    before = apply(request, std::atomic_ref(word));
    if (reached && word != before) reached = copy<direction::to_peer>(*key, address, copied);
    identity::unlock(segment_.atomics_lock);
    if (!reached) return refuse_unmapped(IBV_WC_REM_ACCESS_ERR);
  }
  copy_from(reinterpret_cast<std::byte const *>(&before), local);
  return IBV_WC_SUCCESS;
}

void visit::perform_unreliably(ibv_send_wr const &request, gathered const &local) {
  // Such a responder takes up the sequence wherever a message starts.
  link_.next_psn = target_.expected_psn;
  perform(request, local);
}

bool visit::read_again(ibv_send_wr const &request, gathered const &local) {
  auto const [address, rkey] = request.wr.rdma;
  announce(shared::visitor::digest(rkey));
  auto const *key = segment_.find_key(rkey, target_.domain, IBV_ACCESS_REMOTE_READ, address, local.length());
  if (key == nullptr) key = find_derived(rkey, IBV_ACCESS_REMOTE_READ, address, local.length());
  return key != nullptr && copy<direction::from_peer>(*key, address, local);
}

void visit::deliver(ibv_send_wr const &request, gathered const &local, std::uint32_t qkey) {
  seat_ = &self_.sit(segment_, link_.target.index, word());
  if (!target_.accepts_requests() || !segment_.is_reachable() || target_.type != IBV_QPT_UD ||
      target_.qkey != qkey || !port::can_talk(link_.pkey, target_.pkey))
    return;
  // A datagram QP has many senders. Its CQ's lock makes them take its receives one by one, and in order.
  completions().lock();
  auto taken = held_shared_receive(segment_, receives(), link_.target.index);
  if (!taken) taken = take_receive();
  if (!taken) return;

  auto &kept = segment_.datagram(receives(), taken->slot);
  gathered whole;
  whole.add(&kept, sizeof kept.header + local.length());
  if (auto const status = check_scatter_list(taken->scatter_list, whole.length());
      status == IBV_WC_LOC_LEN_ERR ||
      (status != IBV_WC_SUCCESS && !admits_derived(taken->scatter_list, whole.length()))) {
    fail_receive(*taken, status);
    return;
  }
  auto const &path = *static_cast<address const *>(request.wr.ud.ah);
  kept.header = path.header_for(local.length(), request.opcode == IBV_WR_SEND_WITH_IMM);
  kept.service_level = path.service_level;
  copy_to(kept.payload.data(), local);
  complete(*taken, request, IBV_WC_RECV, whole, shared::cargo::datagram, path.is_global ? IBV_WC_GRH : 0);
}

bool visit::scatter(std::span<ibv_sge const> list, gathered const &local) {
  std::size_t done = 0;
  for (auto const &entry : list) {
    auto const size = std::min<std::size_t>(entry.length, local.length() - done);
    if (size == 0) continue;
    announce(shared::visitor::digest(entry.lkey));
    auto const *key = find_receive_key(entry, size);
    if (key == nullptr) key = find_derived(entry.lkey, IBV_ACCESS_LOCAL_WRITE, entry.addr, size);
    if (key == nullptr || !copy<direction::to_peer>(*key, entry.addr, local.slice(done, size))) return false;
    done += size;
  }
  return true;
}

bool visit::copy_unmapped(direction way, shared::key const &key, std::uint64_t address,
                          gathered const &local) {
  if (key.is_indirect()) return copy_pieces(way, key, address, local);
  if (completions_) completions_->finish();
  // A dead process's id may be somebody else's by now.
  return segment_.is_alive() &&
         host_.copy(way, local.parts(), key.address + (address - key.start), local.length());
}

std::optional<taken_receive> visit::take_shared_receive() {
  // An unreliable QP lives on after a request that claimed a receive and was then dropped.
  if (link_.type == IBV_QPT_UC) {
    if (auto const held = held_shared_receive(segment_, receives(), link_.target.index)) return held;
  }
  auto const taken = claim_shared_receive(segment_, receives(), link_.target.index);
  if (taken) needs_attention_ |= trip_limit(segment_, receives(), taken->ticket);
  return taken;
}

ibv_wc_status visit::fail_receive(taken_receive const &taken, ibv_wc_status status) {
  if (!segment_.is_alive()) return IBV_WC_RETRY_EXC_ERR;
  target_.fail();
  needs_attention_ = true;
  completions().add_failure(link_.target.index, taken, status);
  return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

// A refused request fails both ends. The target has no completion to say why, so it gets an event.
ibv_wc_status visit::refuse(ibv_wc_status status) {
  if (target_.type == IBV_QPT_UC) return status;  // It drops the request in silence.
  target_.note(status == IBV_WC_REM_INV_REQ_ERR ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR);
  target_.fail();
  needs_attention_ = true;
  return status;
}

// The target died in mid-request, or unmapped memory that is still registered.
ibv_wc_status visit::refuse_unmapped(ibv_wc_status status) {
  return segment_.is_alive() ? refuse(status) : IBV_WC_RETRY_EXC_ERR;
}

// Tells whether the target is of our kind, and in our partition.
bool visit::establish() {
  if (target_.type != link_.type || !port::can_talk(link_.pkey, target_.pkey)) return false;
  target_.established = true;
  if (target_.state != IBV_QPS_RTR) return true;
  target_.note(IBV_EVENT_COMM_EST);
  needs_attention_ = true;
  return true;
}

express_route visit::become_regular() {
  if (target_.mtu != link_.mtu || (target_.read_depth != 0 && target_.read_depth < link_.read_depth))
    return {};
  // Our seat keeps a reset from clearing this too early.
  target_.regular.store(link_.own_number, std::memory_order_relaxed);
  bool const has_own_receives = receives().order == 0;
  return {.target = &target_,
          .segment = &segment_,
          .host = &host_,
          .seat = seat_,
          .word = word(),
          .domain = target_.domain,
          .receives = has_own_receives ? &receives() : nullptr,
          .slots = &segment_.slot(receives(), 0),
          .completions = segment_.at<shared::completion_ring>(target_.completions)};
}

}  // namespace soft
