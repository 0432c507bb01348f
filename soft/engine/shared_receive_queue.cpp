#include "engine/shared_receive_queue.h"

namespace soft {

shared_receive_queue::shared_receive_queue(node &own, std::uint32_t domain_serial, std::uint32_t depth,
                                           std::uint32_t greatest_depth, std::uint32_t entries)
    : domain(domain_serial),
      max_entries(std::max(entries, 1U)),
      node_(own),
      index_(own.shared_queue_rows),
      row(own.segment.row(&shm::header::shared_queues, index_.index)),
      order_(own.segment.allocate(std::bit_ceil(greatest_depth) * sizeof(shm::offset))),
      records_(std::make_unique_for_overwrite<receive_record[]>(std::bit_ceil(greatest_depth))) {
  row.order = order_.offset();
  row.mask = std::bit_ceil(greatest_depth) - 1;
  row.taken = row.posted.load();
  row.limit = 0;
  row.limit_reached = false;
  resize(depth);
}

// Initiators hold on to slots without a lock, so none ever moves.
void shared_receive_queue::resize(std::uint32_t depth) {
  std::scoped_lock const lock(guard_);
  require(depth >= outstanding_, "max_wr is {}, and the SRQ holds {} receives", depth, outstanding_.load());
  require(depth <= row.mask + 1, "max_wr is {}, and this SRQ can grow to {}", depth, row.mask + 1);
  if (depth > slots_.size()) {
    auto const count = depth - static_cast<std::uint32_t>(slots_.size());
    auto const first =
        blocks_.emplace_back(node_.segment.allocate(count * sizeof(shm::shared_slot))).offset();
    auto const &lists = lists_.emplace_back(node_.segment, count, max_entries);
    free_.reserve(depth);
    for (auto number = count; number-- != 0;) {
      auto const place = first + number * shm::offset{sizeof(shm::shared_slot)};
      slot_at(place).index = static_cast<std::uint32_t>(slots_.size());
      slot_at(place).all = lists.of(number);
      slots_.push_back(place);
      free_.push_back(place);
    }
    add_payloads();
  }
  depth_ = depth;
}

void shared_receive_queue::admit_datagrams() {
  std::scoped_lock const lock(guard_);
  with_payloads_ = with_payloads_.value_or(0);
  add_payloads();
}

void shared_receive_queue::add_payloads() {
  if (!with_payloads_ || with_payloads_ == slots_.size()) return;
  auto const size = (slots_.size() - *with_payloads_) * shm::max_datagram;
  auto place = blocks_.emplace_back(node_.segment.allocate(size)).offset();
  for (; with_payloads_ < slots_.size(); place += shm::max_datagram)
    slot_at(slots_[(*with_payloads_)++]).payload = place;
}

// The last store pairs with the first load in next_receive::find_shared(), and stands for the others.
void shared_receive_queue::publish(shm::offset place) {
  auto const position = row.posted.load(std::memory_order_relaxed);
  auto const in_order = order_.offset() + (position & row.mask) * sizeof(shm::offset);
  slot_at(place).claim.store(shm::shared_slot::unclaimed(position + 1), std::memory_order_release);
  node_.segment.at<std::atomic<shm::offset>>(in_order).store(place, std::memory_order_release);
  row.posted.store(position + 1, std::memory_order_release);
}

int shared_receive_queue::post(ibv_recv_wr *request, ibv_recv_wr **bad) {
  std::unique_lock lock(guard_);
  int error = 0;
  for (; request != nullptr; request = request->next) {
    auto const entries = static_cast<std::uint32_t>(request->num_sge);
    if (entries > max_entries || outstanding_ == depth_) {
      *bad = request;
      error = entries > max_entries ? EINVAL : ENOMEM;
      break;
    }
    auto const place = free_.back();
    free_.pop_back();
    outstanding_.store(outstanding_ + 1, std::memory_order_relaxed);
    auto &slot = slot_at(place);
    auto const first = entries != 0 ? *request->sg_list : ibv_sge{};
    records_[slot.index] = {request->wr_id, first, entries, node_.head().epoch_count()};
    show_receive(slot);
    if (!by_age_.empty()) by_age_[ages_[slot.index] = (oldest_ + outstanding_ - 1) & row.mask] = place;
    if (entries > 1) list_store::fill(node_.segment, slot.all, {request->sg_list, entries});
    publish(place);
  }
  lock.unlock();
  if (row.wanted && row.wanted.exchange(false)) node_.directory.ring_all();
  return error;
}

void shared_receive_queue::show_receive(shm::shared_slot &slot) const {
  slot.first.store(record_of(slot).only);
  slot.entries.store(record_of(slot).entries, std::memory_order_release);
}

void shared_receive_queue::keep_order() {
  by_age_.resize(row.mask + 1);
  ages_.resize(row.mask + 1);
}

void shared_receive_queue::give_oldest_receive(shm::offset place) {
  if (by_age_.empty()) return;
  std::scoped_lock const lock(guard_);
  auto const other = by_age_[oldest_++ & row.mask];
  if (other == place) return;
  auto &early = slot_at(place);
  auto &late = slot_at(other);
  std::swap(records_[early.index], records_[late.index]);
  early.all = late.all.exchange(early.all);
  by_age_[ages_[late.index] = ages_[early.index]] = other;
  show_receive(late);
}

void shared_receive_queue::post_again(shm::offset place) {
  std::scoped_lock const lock(guard_);
  publish(place);
}

void shared_receive_queue::release(shm::offset place) {
  std::scoped_lock const lock(guard_);
  slot_at(place).claim.store(0, std::memory_order_relaxed);
  free_.push_back(place);
  outstanding_.store(outstanding_ - 1, std::memory_order_relaxed);
}

std::vector<shm::offset> shared_receive_queue::find_claims(std::uint64_t claim) {
  std::scoped_lock const lock(guard_);
  auto found = slots_;
  std::erase_if(found, [&](shm::offset place) { return slot_at(place).claim != claim; });
  return found;
}

}  // namespace soft
