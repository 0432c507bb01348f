#include <verbena/datagram_qp.h>

#include <algorithm>

#include "async/errors.h"
#include "async/reactor.h"
#include "queue/explain.h"
#include "queue/operation_queue.h"

namespace verbena::detail {
namespace {

// Copies a message from the library's buffer to the caller's.
void unstage_message(operation &receive, operation::extras const &kept) {
  auto bytes = kept.staging.slice().bytes().first(receive.received_length);
  auto const room = receive.memory == form::list ? receive.length : kept.staged_for.size();
  if (bytes.size() > room) {
    throw failure(errc::too_long,
                  "a message of {} bytes was dropped: the receive buffer of {} bytes is too short",
                  bytes.size(), room);
  }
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
      asked(other.asked),
      data(other.data),
      length(other.length),
      lkey(other.lkey),
      memory(other.memory),
      now(other.now) {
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

// A null region is refused when the operation is awaited, like every other mistake.
void operation::use(std::shared_ptr<local_mr> region) {
  use(region ? region->slice() : local_slice());
  memory = region ? form::region : form::message;
  if (!region) more().failure = failure(errno_code(EINVAL), "an operation's region is null");
  more().region = std::move(region);
}

void operation::use(std::span<local_slice const> slices) {
  memory = form::list;
  data = slices.data();
  entries = static_cast<std::uint32_t>(slices.size());
  length = 0;
  for (auto const &part : slices) length += part.length();
}

void operation::address(destination const &to) {
  asked.remote_address = to.qp_num;
  asked.rkey = to.qkey;
  more().path = to.path;
  if (to.path) return;
  memory = form::message;
  more().failure = failure(errno_code(EINVAL), "a datagram's address handle is null");
}

bool operation::suspend(std::coroutine_handle<> caller, fiber *chain) {
  if (now != stage::idle) [[unlikely]]
    throw std::logic_error("an operation was awaited twice");
  if (!begin_wait(caller, chain)) [[unlikely]]
    throw explain_cancellation(*this, chain->reason, error::effect::none);
  try {
    return queue->start(*this);
  } catch (...) {
    end_wait();
    throw;
  }
}

void operation::end(ibv_wc const & /*completion*/) { queue->resume(*this); }

// An operation that does not keep its queue alive is on that queue's thread, and the queue outlives it
// until it has ended.
void operation::cancel(std::errc reason) {
  if ((has_extras_ && extras_.queue) || now != stage::ended) queue->cancel(*this, reason);
}

void operation::reclaim() noexcept {
  if ((has_extras_ && extras_.queue) || now != stage::ended) queue->reclaim(*this);
  unlink();
  end_wait();
}

void operation::drop_extras() noexcept { std::destroy_at(&extras_); }

std::uint64_t operation::conclude() {
  // The caller's memory is deregistered before the caller goes on, however long this object lives.
  auto const region = std::move(extras_.region);
  if (extras_.failure) throw error(*extras_.failure);
  if (extras_.staging && asked.what == verb::receive) {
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
  taken.has_bytes_ = received_opcode == IBV_WC_RECV;
  return taken;
}

}  // namespace verbena::detail
