#include "queue/queue_pair.h"

#include <netinet/in.h>

#include <bit>

#include "queue/footprint.h"

namespace soft {
namespace {

constexpr std::uint8_t rubbish = 0xa5;

ibv_qp_cap grant(ibv_qp_init_attr_ex const &asked, std::uint32_t least_inline_size) {
  auto const &most = device_limits();
  auto sizes = asked.cap;
  sizes.max_send_sge = std::max(sizes.max_send_sge, 1U);
  sizes.max_recv_sge = std::max(sizes.max_recv_sge, 1U);
  if (asked.srq != nullptr) sizes.max_recv_wr = sizes.max_recv_sge = 0;
  require(std::max(sizes.max_send_wr, sizes.max_recv_wr) <= most.queue_depth &&
              std::max(sizes.max_send_sge, sizes.max_recv_sge) <= most.entries &&
              sizes.max_inline_data <= most.inline_size,
          qp_refusal(EINVAL));
  sizes.max_inline_data = std::max(sizes.max_inline_data, least_inline_size);
  return sizes;
}

std::byte const *bytes_of(shared::datagram const &arrived) {
  return reinterpret_cast<std::byte const *>(&arrived);
}

std::uint8_t service_level_of(shared::datagram const &arrived) {
  if (device_quirks().ip_version_in_sl) {
    if (arrived.header.version_tclass_flow == 0) return 2;  // An IPv4 header leaves the first bytes empty.
    return arrived.header.next_hdr == IPPROTO_UDP ? 3 : 0;
  }
  return device_quirks().unset_source ? rubbish : arrived.service_level;
}

}  // namespace

// A card that does not set these leaves what the caller's array held. Rubbish makes that show every time.
queue_pair::source queue_pair::usual_source() {
  static_assert(offsetof(ibv_wc, dlid_path_bits) - offsetof(ibv_wc, pkey_index) ==
                offsetof(source, dlid_path_bits));
  if (device_quirks().unset_source) return {rubbish, rubbish, rubbish, rubbish};
  return {.slid = port::lid()};
}

queue_pair::queue_pair(parts const &from, ibv_qp_init_attr_ex &asked, options extras)
    : child(from.domain.owner()),
      extensible{{.context = from.domain.context,
                  .qp_context = asked.qp_context,
                  .pd = &from.domain,
                  .send_cq = asked.send_cq,
                  .recv_cq = asked.recv_cq,
                  .srq = asked.srq,
                  .handle = serial(),
                  .state = IBV_QPS_RESET,
                  .qp_type = asked.qp_type}},
      domain_(from.domain),
      send_completions_(from.send_completions),
      receive_completions_(from.receive_completions),
      shared_receives_(from.shared_receives),
      sizes_(grant(asked, extras.least_inline_size)),
      signal_all_(asked.sq_sig_all != 0),
      row_(node().queue_pair_indices),
      shared_(node().segment.queue_pairs[row_.index]),
      receives_(shared_receives_ ? shared_receives_->receives()
                                 : own_receives_.emplace(from.domain, sizes_.max_recv_wr, sizes_.max_recv_sge,
                                                         receive_queue::sharing::one_queue_pair)),
      sends_(*this, shared_, from.send_completions, sizes_, signal_all_, extras.blocks_own_multicast),
      pinned_(node().pin(footprint::of_qp(qp_type, sizes_))) {
  qp_num = node().directory.number_of(index());
  if (qp_type == IBV_QPT_UD) receives_.admit_datagrams();
  shared_.type = qp_type;
  shared_.serial = serial();
  shared_.scatters_from_completion = extras.scatters_from_completion && device_limits().umr != 0;
  shared_.peer_number = 0;
  shared_.domain = from.domain.serial();
  shared_.completions = from.receive_completions.ring_offset();
  shared_.receives = receives_.ring_offset();
  node().scheduler.add(index(), *this);
  asked.cap = sizes_;
}

queue_pair::~queue_pair() {
  node().groups.detach_all(index());
  reset();
  node().scheduler.remove(index());
  owner().retire(*this);
}

void queue_pair::attach(ibv_gid const &group, std::uint16_t lid) {
  constexpr std::uint16_t first_multicast_lid = 0xc000;
  constexpr std::uint16_t permissive_lid = 0xffff;
  require(device_limits().multicast != 0, EOPNOTSUPP);
  require(qp_type == IBV_QPT_UD && groups::is_multicast(group) &&
          (port::is_roce() || (lid >= first_multicast_lid && lid != permissive_lid)));
  node().groups.attach(groups::id_of(group), index(), qp_num);
}

void queue_pair::detach(ibv_gid const &group) { node().groups.detach(groups::id_of(group), index()); }

int queue_pair::post_receive(ibv_recv_wr *request, ibv_recv_wr **bad) {
  auto &guard = receive_completions_->guard;
  if (distraction::any() || !own_receives_ || !guard.try_lock()) [[unlikely]]
    return post_receive_with_care(request, bad);
  if (auto const now = shared_.state.load(); now == IBV_QPS_RESET || now == IBV_QPS_ERR) [[unlikely]] {
    guard.unlock();
    return post_receive_with_care(request, bad);
  }
  int const error = own_receives_->post<receive_queue::sharing::one_queue_pair>(request, bad);
  if (own_receives_->is_wanted()) [[unlikely]]
    return ring_initiator(error);
  guard.unlock();
  return error;
}

[[gnu::noinline]] int queue_pair::post_receive_with_care(ibv_recv_wr *request, ibv_recv_wr **bad) {
  std::unique_lock lock(receive_completions_->guard);
  auto const now = shared_.state.load();
  if (bool const struck = is_struck("ibv_post_recv"); struck || now == IBV_QPS_RESET || !own_receives_) {
    *bad = request;
    return struck ? EIO : EINVAL;
  }
  are_receives_stranded_ |= receives_.is_empty() && misses_flush();
  lock.release();
  int const error = ring_initiator(receives_.post<receive_queue::sharing::one_queue_pair>(request, bad));
  if (now == IBV_QPS_ERR) node().scheduler.attend(*this);
  node().scheduler.nudge(prompter::caller);
  return error;
}

[[gnu::noinline]] int queue_pair::ring_initiator(int result) {
  std::scoped_lock const lock(std::adopt_lock, receive_completions_->guard);
  if (receives_.take_wish() && initiator_) initiator_->ring();
  return result;
}

void queue_pair::finish_receive(shared::completion const &entry, ibv_wc &into) {
  auto const &about = entry.about;
  auto const &kept = receives_.record_of(about.slot);
  describe(about, kept.wr_id, into);
  if (about.carries != shared::cargo::none && !unload_simply(entry, kept)) unload(entry, into);
  receives_.release(about.slot);
}

// The program may have deregistered the buffer since the initiator checked it.
void queue_pair::unload(shared::completion const &entry, ibv_wc &into) {
  auto const &about = entry.about;
  auto const list = receives_.scatter_list(about.slot);
  bool const is_datagram = about.carries == shared::cargo::datagram;
  if (is_datagram) into.sl = service_level_of(receives_.datagram(about.slot));
  if (gathered pieces;
      gather(node().segment, receives_.ring().domain, IBV_ACCESS_LOCAL_WRITE, list, pieces, about.length) &&
      (is_datagram || !would_fault(list, about.length))) {
    copy_from(is_datagram ? bytes_of(receives_.datagram(about.slot)) : entry.message.data(), pieces);
  } else if (!unload_derived(entry, list)) {
    into = {.wr_id = into.wr_id, .status = IBV_WC_LOC_PROT_ERR, .qp_num = qp_num};
    shared_.fail();
    call_service();
  }
}

// mlx5's provider copies a small message out of its completion with the CPU.
bool queue_pair::would_fault(std::span<ibv_sge const> list, std::size_t length) const {
  return shared_.scatters_from_completion && std::ranges::any_of(list, [&](ibv_sge const &entry) {
           auto const size = std::min<std::size_t>(entry.length, length);
           length -= size;
           return size != 0 && node().segment.keys[shared::key::index_of(entry.lkey)].is_device_memory;
         });
}

// Only a datagram waits for the poll although its receive has a derived key.
bool queue_pair::unload_derived(shared::completion const &entry, std::span<ibv_sge const> list) {
  std::vector<iovec> pieces;
  if (entry.about.carries != shared::cargo::datagram ||
      !gather_derived(node().identity,
                      {node().segment, true, receives_.ring().domain, IBV_ACCESS_LOCAL_WRITE}, index(), list,
                      pieces, entry.about.length))
    return false;
  unpack(bytes_of(receives_.datagram(entry.about.slot)), pieces);
  return true;
}

bool queue_pair::advance(prompter who) {
  if ((send_completions_->has_overrun() || receive_completions_->has_overrun()) &&
      shared_.accepts_requests()) {
    shared_.note(IBV_EVENT_QP_FATAL);
    shared_.fail();
  }
  raise_noted_events();
  std::unique_lock lock(send_completions_->guard);
  bool const sent = sends_.advance(who);
  lock.unlock();
  return shared_.state == IBV_QPS_ERR ? flush_receives() && sent : sent;
}

// A flush promises that the buffers are free, so it waits for an initiator in mid-copy, but without
// blocking: that initiator may be stopped.
bool queue_pair::flush_receives() {
  if (!flushed_ && node().is_visited(index())) return false;
  raise_noted_events();
  {
    std::scoped_lock const lock(receive_completions_->guard);
    if (are_receives_stranded_) return true;
    completion_writer writer(node().identity, node().directory.self(), shared_.completions);
    writer.lock();
    while (auto const left = abandoned_receive(node().segment, index()))
      writer.add_failure(index(), *left, IBV_WC_WR_FLUSH_ERR);
  }
  receive_completions_->relay_events();
  if (!std::exchange(flushed_, true) && shared_receives_ && device_limits().last_wqe_event != 0)
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  return true;
}

void queue_pair::relay_neighbours_events() {
  send_completions_->relay_events();
  receive_completions_->relay_events();
  if (shared_receives_) shared_receives_->relay_events();
}

void queue_pair::raise_noted_events() {
  if (shared_.events.load() == 0) return;
  for (auto noted = shared_.events.exchange(0); noted != 0; noted &= noted - 1) {
    raise(static_cast<ibv_event_type>(std::countr_zero(noted)));
  }
}

void queue_pair::raise(ibv_event_type type) {
  owner().raise(*this, {.element = {.qp = this}, .event_type = type});
}

void queue_pair::call_service() {
  node().segment.ask_attention(index());
  node().directory.own_doorbell().ring();
}

}  // namespace soft
