#include <verbena/datagram_qp.h>

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "loop/reactor.h"
#include "queue/explain.h"
#include "queue/operation_queue.h"

namespace verbena::detail {
namespace {

// Copies a message from the library's buffer to the caller's.
void unstage_message(operation &receive, operation::extras const &kept) {
  auto bytes = kept.staging.slice().bytes().first(receive.received_length);
  auto const room = receive.memory == form::list ? receive.length : kept.staged_for.size();
  check_message_fits(bytes.size(), room);
  if (receive.memory != form::list) {
    std::ranges::copy(bytes, kept.staged_for.begin());
    return;
  }
  for (auto const &part : receive.list()) {
    auto const count = std::min(part.length(), bytes.size());
    std::ranges::copy(bytes.first(count), part.bytes().begin());
    bytes = bytes.subspan(count);
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-copy-constructor-init): nobody awaits the copy yet.
operation::operation(operation const &other) noexcept
    : queue(other.queue),
      memory(other.memory),
      now(other.now),
      what(other.what),
      invalidation_flags(other.invalidation_flags),
      length(other.length),
      entry(other.entry) {
  if (is_one_sided(what)) remote_length = other.remote_length;
  std::memcpy(&request, &other.request, sizeof request);
  request.wr_id = reinterpret_cast<std::uintptr_t>(this);
  request.sg_list = &entry;
  if (!other.has_extras_) return;
  more().region = other.extras_.region;
  more().path = other.extras_.path;
  more().failure = other.extras_.failure;
}

// NOLINTNEXTLINE(performance-move-constructor-init): only the region has an owner to change.
operation::operation(operation &&other) noexcept : operation(std::as_const(other)) {
  if (other.has_extras_) other.extras_.region.reset();
}

operation::extras &operation::more() {
  if (!has_extras_) {
    std::construct_at(&extras_);
    has_extras_ = true;
  }
  return extras_;
}

void operation::refuse(error const &why) {
  memory = form::refused;
  more().failure = why;
}

void operation::use(std::shared_ptr<local_mr> region) {
  memory = form::region;
  aim_at(region ? region->slice() : local_slice());
  if (!region) refuse(failure(errno_code(EINVAL), "an operation's region is null"));
  more().region = std::move(region);
}

void operation::use(std::span<local_slice const> slices) {
  memory = form::list;
  entry = {reinterpret_cast<std::uintptr_t>(slices.data()), static_cast<std::uint32_t>(slices.size())};
  length = 0;
  for (auto const &part : slices) length += part.length();
}

bool operation::lists_host_memory() const {
  return std::ranges::all_of(
      list(), [](local_slice const &part) { return part.length() == 0 || part.is_host_memory(); });
}

void operation::check_range() {
  if (is_atomic(what)) {
    if (length < atomic_size)
      throw failure(errc::out_of_bounds, "{} needs a buffer of 8 bytes for the old value", describe(*this));
    length = entry.length = atomic_size;
    if (request.wr.atomic.remote_addr % atomic_size != 0)
      throw failure(errc::misaligned, "{} is misaligned: the address must be a multiple of 8",
                    describe(*this));
  }
  if (length > remote_length) {
    throw failure(errc::out_of_bounds, "{} is out of bounds: the remote region has {} bytes", describe(*this),
                  remote_length);
  }
}

void operation::address(destination const &to) {
  if (!to.path) return refuse(failure(errno_code(EINVAL), "a datagram's address handle is null"));
  more().path = to.path;
  request.wr.ud = {to.path->native_handle(), to.qp_num, to.qkey};
}

void operation::give_back(remote_grant const &borrowed) {
  if (what != verb::send) {
    return refuse(failure(errno_code(EINVAL), "{} cannot return a grant: only a send with no immediate can",
                          describe(*this)));
  }
  // A send may otherwise overtake the reads before it, which still need the key.
  request.send_flags |= IBV_SEND_FENCE;
  if (!borrowed.is_window()) return;
  request.opcode = IBV_WR_SEND_WITH_INV;
  request.invalidate_rkey = borrowed.rkey();
}

void operation::admit(fiber const *chain) {
  if (now != stage::idle) throw std::logic_error("an operation was awaited twice");
  if (chain != nullptr && chain->is_cancelled())
    throw explain_cancellation(*this, chain->reason, error::effect::none);
  if (memory == form::refused) throw error(*extras_.failure);
  if (is_one_sided(what)) check_range();
  drop_empty_entry();
}

void operation::end(ibv_wc const & /*completion*/) { queue->resume(*this); }

int operation::post_itself(ibv_qp * /*handle*/) { return EOPNOTSUPP; }

// An operation that does not keep its queue alive is on that queue's thread, and the queue outlives it
// until it has ended.
void operation::cancel(std::errc reason) {
  if ((has_extras_ && extras_.queue) || now != stage::ended) queue->cancel(*this, reason);
}

void operation::tear_down() noexcept {
  if (is_waiting()) {
    if ((has_extras_ && extras_.queue) || now != stage::ended) queue->reclaim(*this);
    unlink();
    end_wait();
  }
  if (has_extras_) std::destroy_at(&extras_);
}

std::uint64_t operation::conclude() {
  // The caller's memory is deregistered before the caller goes on, however long this object lives.
  auto const region = std::move(extras_.region);
  if (extras_.failure) throw error(*extras_.failure);
  if (extras_.staging && what == verb::receive) {
    if (received_opcode == IBV_WC_RECV) unstage_message(*this, extras_);
  } else if (extras_.staging) {
    std::ranges::copy(extras_.staging.slice().bytes().first(extras_.staged_for.size()),
                      extras_.staged_for.begin());
  }
  return length + extras_.bytes_in_pieces;
}

message operation::take_message() {
  end_wait();
  if (extras_.failure) throw error(*extras_.failure);
  message taken;
  taken.buffer_ = std::move(extras_.staging);
  taken.from_ = std::move(extras_.from);
  taken.length_ = received_length;
  taken.immediate_ = immediate();
  taken.invalidated_key_ = invalidated_key();
  taken.has_bytes_ = received_opcode == IBV_WC_RECV;
  return taken;
}

}  // namespace verbena::detail
