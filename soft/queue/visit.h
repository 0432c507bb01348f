#pragma once

#include "fabric/directory.h"
#include "memory/copy.h"
#include "memory/derived.h"
#include "queue/express.h"
#include "queue/take_receive.h"

namespace soft {

// Sequence numbers count on in 32 bits, of which only these mean anything.
inline constexpr std::uint32_t psn_bits = 0xffffff;

// What a send queue knows of the far end.
struct connection {
  // Has the target's service thread look at the QP.
  void call_owner() const {
    target.host->segment().ask_attention(target.index);
    bell->ring();
  }

  route target;
  std::shared_ptr<doorbell> bell;  // null if the address leads nowhere
  std::uint32_t own_number = 0;
  std::uint32_t target_number = 0;
  std::uint32_t mtu = 0;
  std::uint32_t next_psn = 0;
  ibv_qp_type type = IBV_QPT_RC;
  std::uint16_t pkey = 0;
  std::uint8_t read_depth = 0;  // how many reads and atomics we may have outstanding
};

// The responder's part in a run of requests, played by the initiator against the target's shared memory.
// A request gives the status of its own completion; the two "retry exceeded" ones mean "not now".
class visit {
 public:
  // Beyond this many bytes, the target's CQ is not kept locked.
  static constexpr std::size_t long_copy = 256;

  visit(identity const &self, connection &link)
      : self_(self),
        link_(link),
        host_(*link.target.host),
        segment_(host_.segment()),
        target_(segment_.queue_pairs[link.target.index]) {}
  visit(visit const &) = delete;

  [[gnu::always_inline]] ~visit() {
    if (completions_) {
      completions_->finish();
      needs_attention_ |= completions_->needs_attention();
    }
    if (needs_attention_) [[unlikely]]
      link_.call_owner();
    if (seat_ != nullptr) seat_->leave();
  }

  [[gnu::always_inline]] ibv_wc_status perform(ibv_send_wr const &request, auto const &local) {
    if ((request.send_flags & IBV_SEND_FENCE) != 0) reads_ = 0;
    auto const status = dispatch(request, local);
    if (status == IBV_WC_SUCCESS) [[likely]] {
      auto const length = static_cast<std::uint32_t>(local.length());
      link_.next_psn += length <= link_.mtu ? 1 : (length - 1) / link_.mtu + 1;
      // Only this initiator reads it back, under the same lock.
      target_.expected_psn.store(link_.next_psn, std::memory_order_relaxed);
    }
    return status;
  }

  // The same for an unreliable-connected QP, whose requester never learns the outcome.
  void perform_unreliably(ibv_send_wr const &request, gathered const &local);

  // Fetches the bytes of a read that has succeeded once more, if its key still allows that.
  bool read_again(ibv_send_wr const &request, gathered const &local);

  // Leaves a datagram with the target, or drops it.
  void deliver(ibv_send_wr const &request, gathered const &local, std::uint32_t qkey);

  // After a request has succeeded. The route is closed unless the two ends agree on MTU and read depth.
  express_route become_regular();
  bool is_regular_at(shared::visitor const &seat) const {
    return seat_ == &seat && target_.regular.load(std::memory_order_relaxed) == link_.own_number;
  }

  // After a request found no receive: asks the target to ring when it posts one.
  void ask_to_be_rung() { receives().wanted = true; }
  std::uint32_t rnr_timer() const { return target_.rnr_timer; }

 private:
  [[gnu::always_inline]] ibv_wc_status dispatch(ibv_send_wr const &request, auto const &local) {
    switch (request.opcode) {
      case IBV_WR_RDMA_WRITE: return transfer<direction::to_peer>(request, local);
      case IBV_WR_RDMA_READ: return transfer<direction::from_peer>(request, local);
      case IBV_WR_RDMA_WRITE_WITH_IMM: return write_with_immediate(request, local);
      case IBV_WR_SEND:
      case IBV_WR_SEND_WITH_IMM: return send(request, local);
      default:
        return request.opcode == IBV_WR_SEND_WITH_INV ? send_with_invalidate(request, local)
                                                      : atomic(request, local);
    }
  }

  // Takes a seat on first use, says which key we are about to check, and tells whether the target answers.
  [[gnu::always_inline]] bool announce(std::uint64_t digest) {
    if (seat_ != nullptr) {
      if (digest != digest_ && digest != 0) seat_->word = word() | (digest_ = digest);
      return true;
    }
    seat_ = &self_.sit(segment_, link_.target.index, word() | (digest_ = digest));
    if (!target_.accepts_requests() || !segment_.is_reachable() || target_.peer_number != link_.own_number ||
        ((target_.expected_psn.load(std::memory_order_relaxed) ^ link_.next_psn) & psn_bits) != 0)
        [[unlikely]] {
      return false;
    }
    if (!target_.established.load(std::memory_order_relaxed)) [[unlikely]]
      return establish();
    return true;
  }
  std::uint64_t word() const { return shared::visitor::of(self_.id(), link_.target.index); }

  // A packet of the wrong size is an invalid request.
  bool suits_mtu(std::size_t length) const {
    return target_.mtu == link_.mtu || length <= std::min(target_.mtu, link_.mtu);
  }

  // The requests of one visit are on the wire together, as far as our own depth and the fences let them be.
  bool has_room_for_read() {
    return std::min<std::uint32_t>(++reads_, link_.read_depth) <= target_.read_depth;
  }

  // Checks a one-sided request. An empty one names no memory, so it gets no key.
  [[gnu::always_inline]] ibv_wc_status authorize(std::uint32_t rkey, std::uint64_t address,
                                                 std::size_t length, std::uint32_t right,
                                                 shared::key const *&key) {
    if (!announce(shared::visitor::digest(rkey))) [[unlikely]]
      return IBV_WC_RETRY_EXC_ERR;
    if ((target_.access.load(std::memory_order_relaxed) & right) == 0 || !suits_mtu(length) ||
        (right != IBV_ACCESS_REMOTE_WRITE && !has_room_for_read())) [[unlikely]] {
      return refuse(IBV_WC_REM_INV_REQ_ERR);
    }
    if (length == 0) return IBV_WC_SUCCESS;
    key = segment_.find_key(rkey, target_.domain, right, address, length);
    if (key == nullptr) [[unlikely]]
      key = find_derived(rkey, right, address, length);
    return key != nullptr ? IBV_WC_SUCCESS : refuse(IBV_WC_REM_ACCESS_ERR);
  }

  template <direction Way>
  [[gnu::always_inline]] bool copy(shared::key const &key, std::uint64_t address, auto const &local) {
    // Other initiators may need the CQ while we copy.
    if (completions_ && local.length() > long_copy) completions_->finish();
    auto const offset = address - key.start;
    auto *mapped = host_.map(key);
    if (mapped == nullptr) return copy_unmapped(Way, key, address, local);
    if constexpr (Way == direction::to_peer) {
      copy_to(mapped + offset, local);
    } else {
      copy_from(mapped + offset, local);
    }
    return true;
  }

  template <direction Way>
  [[gnu::always_inline]] ibv_wc_status transfer(ibv_send_wr const &request, auto const &local) {
    auto const &remote = request.wr.rdma;
    shared::key const *key = nullptr;
    auto const right = Way == direction::to_peer ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    auto const status = authorize(remote.rkey, remote.remote_addr, local.length(), right, key);
    if (key == nullptr) return status;
    return copy<Way>(*key, remote.remote_addr, local) ? IBV_WC_SUCCESS
                                                      : refuse_unmapped(IBV_WC_REM_ACCESS_ERR);
  }

  [[gnu::always_inline]] ibv_wc_status send(ibv_send_wr const &request, auto const &local) {
    if (!announce(0)) [[unlikely]]
      return IBV_WC_RETRY_EXC_ERR;
    if (!suits_mtu(local.length())) [[unlikely]]
      return refuse(IBV_WC_REM_INV_REQ_ERR);
    auto const taken = take_receive();
    if (!taken) return IBV_WC_RNR_RETRY_EXC_ERR;
    bool const carried = local.length() <= sizeof(shared::completion::message);
    if (auto const status = check_scatter_list(taken->scatter_list, local.length()); status != IBV_WC_SUCCESS)
        [[unlikely]]
      return send_to_derived(*taken, request, local, status);
    if (!carried && !scatter(taken->scatter_list, local)) [[unlikely]]
      return fail_receive(*taken, IBV_WC_LOC_PROT_ERR);
    complete(*taken, request, IBV_WC_RECV, local, carried ? shared::cargo::message : shared::cargo::none);
    return IBV_WC_SUCCESS;
  }

  // Checks all that the message would touch before a byte moves.
  [[gnu::always_inline]] ibv_wc_status check_scatter_list(std::span<ibv_sge const> list,
                                                          std::size_t length) const {
    bool permitted = true;
    for (auto const &entry : list) {
      auto const size = std::min<std::size_t>(entry.length, length);
      if (size != 0) permitted &= find_receive_key(entry, size) != nullptr;
      length -= size;
    }
    if (length != 0) return IBV_WC_LOC_LEN_ERR;
    return permitted ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
  }

  shared::key const *find_receive_key(ibv_sge const &entry, std::size_t size) const {
    return segment_.find_key(entry.lkey, receives().domain, IBV_ACCESS_LOCAL_WRITE, entry.addr, size);
  }

  shared::receive_ring &receives() const { return receives_of(segment_, target_); }

  [[gnu::always_inline]] std::optional<taken_receive> take_receive() {
    return receives().order == 0 ? peek_own_receive(segment_, receives()) : take_shared_receive();
  }

  completion_writer &completions() {
    return completions_ ? *completions_ : completions_.emplace(self_, host_, target_.completions);
  }

  [[gnu::always_inline]] void complete(taken_receive const &taken, ibv_send_wr const &request,
                                       ibv_wc_opcode opcode, auto const &local, shared::cargo carries,
                                       unsigned flags = 0, unsigned word_flag = IBV_WC_WITH_IMM) {
    bool const immediate = request.opcode != IBV_WR_SEND;
    bool const solicited = (request.send_flags & IBV_SEND_SOLICITED) != 0;
    completions().add(target_, taken.ticket, solicited, [&](shared::completion &entry) {
      if (carries == shared::cargo::message) pack(entry.message.data(), local.parts());
      entry.about = {.queue_pair = link_.target.index,
                     .ticket = taken.ticket,
                     .length = static_cast<std::uint32_t>(local.length()),
                     .immediate = immediate ? request.imm_data : 0,
                     .source = link_.own_number,
                     .slot = taken.slot,
                     .status = IBV_WC_SUCCESS,
                     .opcode = static_cast<std::uint8_t>(opcode),
                     .flags = static_cast<std::uint8_t>(immediate ? flags | word_flag : flags),
                     .carries = carries};
    });
  }

  ibv_wc_status write_with_immediate(ibv_send_wr const &request, gathered const &local);
  ibv_wc_status atomic(ibv_send_wr const &request, gathered const &local);
  bool scatter(std::span<ibv_sge const> list, gathered const &local);
  bool copy_unmapped(direction way, shared::key const &key, std::uint64_t address, gathered const &local);
  std::optional<taken_receive> take_shared_receive();
  ibv_wc_status fail_receive(taken_receive const &taken, ibv_wc_status status);
  ibv_wc_status refuse(ibv_wc_status status);
  ibv_wc_status refuse_unmapped(ibv_wc_status status);
  bool establish();

  // In visit_derived.cpp.
  key_reader reader(std::uint32_t right) const;
  shared::key const *find_derived(std::uint32_t value, std::uint32_t right, std::uint64_t address,
                                  std::size_t length);
  bool copy_pieces(direction way, shared::key const &key, std::uint64_t address, gathered const &local);
  bool admits_derived(std::span<ibv_sge const> list, std::size_t length);
  ibv_wc_status send_to_derived(taken_receive const &taken, ibv_send_wr const &request, gathered const &local,
                                ibv_wc_status refusal);
  ibv_wc_status send_with_invalidate(ibv_send_wr const &request, gathered const &local);
  void invalidate(std::uint32_t value);

  identity const &self_;
  connection &link_;
  peer &host_;
  shared::segment &segment_;
  shared::queue_pair &target_;
  shared::visitor *seat_ = nullptr;
  std::uint64_t digest_ = 0;
  std::uint32_t reads_ = 0;
  bool needs_attention_ = false;
  std::optional<completion_writer> completions_;
};

}  // namespace soft
