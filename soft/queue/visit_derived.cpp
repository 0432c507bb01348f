// The part of a visit that deals with derived keys.

#include "queue/visit.h"

namespace soft {

key_reader visit::reader(std::uint32_t right) const {
  // A receive names its memory by local keys, of its queue's domain.
  if (right == IBV_ACCESS_LOCAL_WRITE) return {segment_, host_.is_self(), receives().domain, right};
  return {segment_, host_.is_self(), target_.domain, right, target_.serial};
}

shared::key const *visit::find_derived(std::uint32_t value, std::uint32_t right, std::uint64_t address,
                                       std::size_t length) {
  announce(shared::visitor::digest(value) | shared::visitor::beneath);
  return reader(right).find(value, address, length);
}

bool visit::copy_pieces(direction way, shared::key const &key, std::uint64_t address, gathered const &local) {
  std::uint32_t const right = way == direction::to_peer ? IBV_ACCESS_LOCAL_WRITE : 0;
  std::size_t done = 0;
  return key_reader{segment_, host_.is_self(), key.derived_domain, right}.for_each_piece(
      key, address, local.length(), [&](shared::key const &region, std::uint64_t start, std::size_t size) {
        auto const part = local.slice(std::exchange(done, done + size), size);
        return way == direction::to_peer ? copy<direction::to_peer>(region, start, part)
                                         : copy<direction::from_peer>(region, start, part);
      });
}

bool visit::admits_derived(std::span<ibv_sge const> list, std::size_t length) {
  // mlx5's provider would copy such a message itself, and take the offset into the key for a pointer.
  bool const scattered_by_poll =
      target_.scatters_from_completion && length <= sizeof(shared::completion::message);
  return std::ranges::all_of(list, [&](ibv_sge const &entry) {
    auto const size = std::min<std::size_t>(entry.length, length);
    length -= size;
    if (size == 0 || find_receive_key(entry, size) != nullptr) return true;
    auto const *key = find_derived(entry.lkey, IBV_ACCESS_LOCAL_WRITE, entry.addr, size);
    return key != nullptr && !(key->is_indirect() && scattered_by_poll);
  });
}

// Nothing travels in the completion here, since the key may have another layout by the time of the poll.
ibv_wc_status visit::send_to_derived(taken_receive const &taken, ibv_send_wr const &request,
                                     gathered const &local, ibv_wc_status refusal) {
  if (refusal == IBV_WC_LOC_LEN_ERR || !admits_derived(taken.scatter_list, local.length()) ||
      !scatter(taken.scatter_list, local))
    return fail_receive(taken, refusal);
  if (request.opcode == IBV_WR_SEND_WITH_INV) invalidate(request.invalidate_rkey);
  complete(taken, request, IBV_WC_RECV, local, shared::cargo::none, 0,
           request.opcode == IBV_WR_SEND_WITH_INV ? IBV_WC_WITH_INV : IBV_WC_WITH_IMM);
  return IBV_WC_SUCCESS;
}

ibv_wc_status visit::send_with_invalidate(ibv_send_wr const &request, gathered const &local) {
  auto const value = request.invalidate_rkey;
  if (!announce(shared::visitor::digest(value))) return IBV_WC_RETRY_EXC_ERR;
  if (!suits_mtu(local.length())) return refuse(IBV_WC_REM_INV_REQ_ERR);
  auto const &key = segment_.keys[shared::key::index_of(value)];
  bool const allowed = value != 0 && key.value == value && key.derived_domain == target_.domain &&
                       (key.kind == shared::key_kind::revocable_indirect ||
                        (key.kind == shared::key_kind::window_2 && key.queue_pair == target_.serial));
  if (!allowed) return refuse(IBV_WC_REM_ACCESS_ERR);
  auto const taken = take_receive();
  if (!taken) return IBV_WC_RNR_RETRY_EXC_ERR;
  bool const fits = check_scatter_list(taken->scatter_list, local.length()) != IBV_WC_LOC_LEN_ERR;
  return send_to_derived(*taken, request, local, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR);
}

// The receive's completion promises that nobody uses the key. While we wait for that, we hold nothing that
// its users may be waiting for.
void visit::invalidate(std::uint32_t value) {
  auto expected = value;
  segment_.keys[shared::key::index_of(value)].value.compare_exchange_strong(expected, 0);
  if (completions_) completions_->finish();
  seat_->word = word() | (digest_ = 0);
  self_.wait_while_seated(segment_,
                          [&](std::uint64_t other) { return shared::visitor::names(other, value); });
}

}  // namespace soft
