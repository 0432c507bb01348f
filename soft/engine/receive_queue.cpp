#include "engine/receive_queue.h"

#include <netinet/in.h>

#include "memory/translate.h"
#include "settings/fault_injector.h"
#include "shm/receives.h"

namespace soft {
namespace {

using shm::receive_slot;

// A card that does not set a field leaves what the caller's array held. Rubbish makes that show every time.
constexpr std::uint8_t rubbish = 0xa5;

// No count of a shared queue's receives belongs to one CQ, so such a CQ checks its room at every send.
constexpr std::int64_t any_number = std::int64_t{1} << 32;

std::atomic<std::uint64_t> const always_done = receive_slot::done;

std::uint8_t service_level_of(receive_slot::datagram_header const &arrived) {
  if (device_quirks().ip_version_in_sl) {
    if (arrived.routing.version_tclass_flow == 0) return 2;  // An IPv4 header leaves the first bytes empty.
    return arrived.routing.next_hdr == IPPROTO_UDP ? 3 : 0;
  }
  return device_quirks().unset_source ? rubbish : arrived.service_level;
}

}  // namespace

receive_queue::receive_queue(node &own, shm::queue_pair &row, completion_queue &completions,
                             description const &about)
    : about_(about),
      head_(own.head()),
      completions_(completions),
      usual_{.qp_num = about.number},
      node_(own),
      row_(row),
      shared_(about.srq == nullptr && about.is_for_datagrams
                  ? &own_shared_.emplace(own, about.domain, about.depth, about.depth, about.entries)
                  : about.srq),
      lists_(own.segment, std::bit_ceil(about.depth), has_ring() ? about.entries : 0) {
  if (device_quirks().unset_source) {
    usual_.pkey_index = usual_.slid = usual_.sl = usual_.dlid_path_bits = rubbish;
  }
  if (own_shared_) own_shared_->keep_order();
  if (about.is_for_datagrams) shared_->admit_datagrams();
  if (has_ring()) {
    mask_ = std::bit_ceil(about.depth) - 1;
    ring_ = own.segment.allocate((mask_ + 1) * sizeof(receive_slot));
    slots_ = &own.segment.at<receive_slot>(ring_.offset());
    records_ = std::make_unique_for_overwrite<receive_record[]>(mask_ + 1);
  }
  std::scoped_lock const lock(completions_.guard);
  completions_.attach(*this);
  if (!has_ring()) completions_.promise(any_number);
}

receive_queue::~receive_queue() {
  std::scoped_lock const lock(completions_.guard);
  completions_.detach(*this);
  if (!has_ring()) completions_.promise(-any_number);
}

void receive_queue::describe(shm::connection_attributes &into) const {
  into.receive_domain = domain();
  into.completions = completions_.index();
  into.keeps_times = completions_.keeps_times();
  into.scatters_to_cqe = about_.scatters_to_cqe;
  into.shared = has_ring() ? 0 : shared_->index();
  into.slots = ring_.offset();
  into.mask = mask_;
}

void receive_queue::set_source(std::uint32_t number, std::uint16_t lid) {
  usual_.src_qp = number;
  if (!device_quirks().unset_source) usual_.slid = lid;
}

int receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  if (!has_ring()) return shared_->post(request, bad);
  for (; request != nullptr; request = request->next) {
    bool const fits = static_cast<std::uint32_t>(request->num_sge) <= about_.entries;
    if (fits && (request->num_sge == 1 ? post_to_ring<true>(*request) : post_to_ring<false>(*request)))
      continue;
    *bad = request;
    return fits ? ENOMEM : EINVAL;
  }
  return 0;
}

std::atomic<std::uint64_t> const *receive_queue::next_state() const {
  if (has_ring()) return &slots_[released_ & mask_].state;
  return first_ != 0 ? &always_done : &row_.completed;
}

void receive_queue::watch_through(std::atomic<std::atomic<std::uint64_t> const *> *cell) {
  watch_ = cell != nullptr ? cell : &unwatched_;
  *watch_ = next_state();
  row_.watched = cell != nullptr;
}

std::uint32_t receive_queue::oldest_arrival() {
  return static_cast<std::uint32_t>((has_ring() ? slots_[released_ & mask_] : *first_shared()).state >> 32);
}

shm::shared_slot *receive_queue::first_shared() {
  if (first_ == 0 && row_.completed != 0) {
    for (auto place = static_cast<shm::offset>(row_.completed.exchange(0) >> 32); place != 0;)
      place = std::exchange(node_.segment.at<shm::shared_slot>(place).next, std::exchange(first_, place));
  }
  watch_->store(next_state(), std::memory_order_relaxed);
  return first_ != 0 ? &node_.segment.at<shm::shared_slot>(first_) : nullptr;
}

void receive_queue::for_each_completed(auto each) {
  for (auto const start : {first_, static_cast<shm::offset>(row_.completed >> 32)}) {
    for (auto place = start; place != 0; place = node_.segment.at<shm::shared_slot>(place).next)
      each(place, node_.segment.at<shm::shared_slot>(place));
  }
}

std::uint32_t receive_queue::take_shared(std::uint32_t most, ibv_wc *into) {
  std::uint32_t count = 0;
  for (auto *slot = first_shared(); slot != nullptr && count != most; slot = first_shared()) {
    shared_->give_oldest_receive(first_);
    finish(*slot, slot->state, shared_->record_of(*slot), into[count++]);
    shared_->release(std::exchange(first_, slot->next));
  }
  completions_.note_taken(count);
  return count;
}

// Copies a message that waited in shared memory. The program may have deregistered its buffer meanwhile.
void receive_queue::unload(receive_slot const &slot, std::uint64_t state, receive_record const &kept,
                           ibv_wc &into) {
  auto const *const shared = has_ring() ? nullptr : static_cast<shm::shared_slot const *>(&slot);
  if ((state & receive_slot::timed) != 0)
    completions_.last_time = shared != nullptr ? shared->arrival_time : slot.time;
  bool const is_datagram = (state & receive_slot::datagram) != 0;
  if (!is_datagram && (state & (receive_slot::direct | receive_slot::scattered)) == 0) return;
  auto const list =
      shared != nullptr ? shared->all.load() : lists_.of(static_cast<std::uint32_t>(&slot - slots_));
  auto &[pieces, room] = completions_.scratch;
  pieces.clear();
  bool is_refused = false;
  auto left = into.byte_len;
  for (std::uint32_t index = 0; index < kept.entries; ++index) {
    auto const entry =
        kept.entries == 1 ? kept.only : (&node_.segment.at<shm::racy<ibv_sge>>(list))[index].load();
    auto const size = std::min(entry.length, left);
    left -= size;
    is_refused |=
        translate(node_.segment, true, {entry.lkey, entry.addr, size, domain(), IBV_ACCESS_LOCAL_WRITE},
                  pieces) != nullptr;
  }
  room.clear();
  for (auto const &each : pieces) {
    room.add(each.address(), each.size);
    // mlx5's provider copies such a message out of its completion with the CPU.
    is_refused |= each.region.is_device_memory && about_.scatters_to_cqe && !is_datagram &&
                  into.byte_len <= shm::longest_scattered;
  }
  if (is_refused || left != 0) {
    into = {.wr_id = into.wr_id,
            .status = left != 0 ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR,
            .qp_num = into.qp_num};
    row_.fail(head_, row_.now.load().incarnation);
    node_.directory.self().flag(index());
  } else if (is_datagram) {
    into.src_qp = slot.header.source;
    into.sl = service_level_of(slot.header);
    if (!device_quirks().unset_source) into.slid = slot.header.source_lid;
    room.unpack(std::as_bytes(std::span(&slot.header.routing, 1)));
    room.unpack({&node_.segment.at<std::byte>(shared->payload), into.byte_len - sizeof(ibv_grh)},
                sizeof(ibv_grh));
  } else {
    room.unpack(std::span(slot.message).first(std::min<std::size_t>(into.byte_len, slot.message.size())));
  }
}

void receive_queue::unload_waiting(std::uint32_t key) {
  auto const unload_early = [&](receive_slot &slot, receive_record const &kept) {
    constexpr std::uint64_t waits = receive_slot::direct | receive_slot::scattered;
    if ((slot.state & waits) == 0 || (kept.entries == 1 && kept.only.lkey != key)) return;
    ibv_wc result{.byte_len = slot.length};
    unload(slot, slot.state, kept, result);
    if (result.status == IBV_WC_SUCCESS) slot.state &= ~waits;
  };
  for (auto position = released_;
       position != posted_ && (slots_[position & mask_].state & receive_slot::done) != 0; ++position)
    unload_early(slots_[position & mask_], records_[position & mask_]);
  if (!has_ring())
    for_each_completed(
        [&](shm::offset, shm::shared_slot &slot) { unload_early(slot, shared_->record_of(slot)); });
}

void receive_queue::fail_receive(receive_slot &slot, shm::offset place) {
  slot.length = slot.immediate = 0;
  shm::next_receive::finish(row_, slot, place, {.status = IBV_WC_WR_FLUSH_ERR}, completions_.row(),
                            completions_.keeps_times());
}

// An SRQ's stay for its other QPs.
void receive_queue::claim_own_receives() {
  shm::connection_attributes own{};
  describe(own);
  for (shm::next_receive next; own_shared_ && next.find(node_.segment, row_, own);) {
    if (next.claim(node_.directory.id(), index())) orphans_.push_back(next.place());
  }
}

void receive_queue::flush() {
  std::uint32_t count = 0;
  if (has_ring()) {
    // What an initiator was killed over is still posted, whatever it has written there.
    for (auto position = posted_; position != released_; ++count) {
      auto &slot = slots_[--position & mask_];
      if ((slot.state & receive_slot::done) != 0) break;
      fail_receive(slot, 0);
    }
  } else {
    claim_own_receives();
    for (auto const place : orphans_) fail_receive(node_.segment.at<receive_slot>(place), place);
    count = static_cast<std::uint32_t>(std::exchange(orphans_, {}).size());
  }
  if (count != 0) completions_.note_flushed(*this, count);
}

void receive_queue::clear() {
  completions_.detach(*this);
  std::uint32_t completed = 0;
  if (has_ring()) {
    completions_.promise(-std::int64_t{posted_ - released_});
    for (auto position = released_; position != posted_; ++position)
      completed += (slots_[position & mask_].state & receive_slot::done) != 0 ? 1U : 0U;
    for (auto position = released_; position != posted_; ++position) slots_[position & mask_].state = 0;
    slots_[0].state = 0;
    row_.taken = posted_ = released_ = 0;
  } else {
    auto const drop = [&](shm::offset place) {
      shared_->give_oldest_receive(place);
      shared_->release(place);
    };
    for (; auto const *slot = first_shared(); ++completed) drop(std::exchange(first_, slot->next));
    claim_own_receives();
    for (auto const place : std::exchange(orphans_, {})) drop(place);
  }
  completions_.note_taken(completed);
  completions_.attach(*this);
}

void receive_queue::recover(shm::node_id dead) {
  if (has_ring()) return;
  auto claimed = shared_->find_claims(shm::shared_slot::claimed(dead, index()));
  for_each_completed([&](shm::offset place, shm::shared_slot &) { std::erase(claimed, place); });
  // A datagram has not touched its buffer. A message that has may not be passed off as none.
  for (auto const place : claimed)
    about_.is_for_datagrams ? shared_->post_again(place) : orphans_.push_back(place);
}

}  // namespace soft
