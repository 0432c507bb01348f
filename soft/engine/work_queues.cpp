#include "engine/work_queues.h"

#include "memory/address_space.h"

namespace soft {

using status = shm::queue_pair::status;

work_queues::work_queues(soft::node &own, description const &from)
    : node(own),
      send_completions(from.send_completions),
      receive_completions(from.receive_completions),
      index_(own.queue_pair_rows),
      row(own.segment.row(&shm::header::queue_pairs, index())),
      number(own.directory.number_of(index())),
      receives(own, row, receive_completions,
               {index(), number, from.domain, from.sizes.max_recv_wr, from.sizes.max_recv_sge,
                from.type == IBV_QPT_UD, from.scatters_to_cqe, from.srq}),
      sends(*this, send_completions,
            {from.sizes, number, from.type, from.signals_all, from.blocks_own_multicast}),
      raise_(from.raise) {
  about.serial = from.serial;
  about.domain = from.domain;
  about.type = static_cast<std::uint8_t>(from.type);
  about.device = send_completions.device();
  receives.describe(about);
  if (row.now.load().incarnation == 0) row.now = {.incarnation = 1};
  for (auto const domain : {about.domain, about.receive_domain}) node.keys.add_user(domain, row);
  node.scheduler.add(index(), *this);
}

work_queues::~work_queues() {
  reset();
  node.scheduler.remove(index());
  for (auto const domain : {about.domain, about.receive_domain}) node.keys.remove_user(domain, row);
}

void work_queues::modify(ibv_qp_state from, ibv_qp_state to,
                         std::function<void(shm::connection_attributes &, send_queue &)> const &change) {
  auto const incarnation = row.now.load().incarnation;
  std::unique_lock sending(send_completions.guard);
  // What the send queue has cached is about to change.
  node.head().begin_epoch();
  change(about, sends);
  auto const changed = about;
  sending.unlock();
  if (std::scoped_lock const receiving(receive_completions.guard); from <= IBV_QPS_INIT) {
    receives.set_source(peer_number_ = changed.peer_number, port{changed.peer_address.device}.lid());
    takes_receives_ = receives.has_ring() && row.state() != IBV_QPS_ERR;
    row.expected_psn = shm::tagged_psn(incarnation, changed.first_psn);
  }
  row.attributes.publish(incarnation, changed);
  row.update([&](status &next) { return next.state == from && (next.state = to & 0xff, true); });
  node.head().begin_epoch();
  // A request runs whole under the lock or has not begun, so from here on they see the new state.
  sending.lock();
}

void work_queues::fail() {
  row.fail(node.head(), row.now.load().incarnation);
  node.scheduler.attend(*this);
}

void work_queues::reset() {
  // A NIC would have sent the datagrams long ago. Here they wait for their target's first answer.
  for (backoff waiting; about.type == IBV_QPT_UD && row.state() == IBV_QPS_RTS; waiting.pause()) {
    std::scoped_lock const lock(send_completions.guard);
    if (sends.advance(prompter::timer)) break;
  }
  auto const incarnation = row.now.load().incarnation;
  row.now = {.incarnation = incarnation};
  node.head().begin_epoch();
  for (backoff waiting; shm::hazard::is_held(row);) waiting.pause();
  node.scheduler.exclusively([&] {
    std::unique_lock sending(send_completions.guard);
    sends.clear();
    sending.unlock();
    std::scoped_lock const lock(receive_completions.guard);
    receives.clear();
    takes_receives_ = is_flushed_ = are_receives_stranded_ = false;
    row.atomic.answered = row.atomic.asked.load();
  });
  row.attributes.withdraw();
  row.expected_psn = 0;
  row.now = {.incarnation = std::max(incarnation + 1, 1U)};
}

[[gnu::noinline]] int work_queues::post_receive_slowly(ibv_recv_wr *request, ibv_recv_wr **bad) {
  std::unique_lock lock(receive_completions.guard);
  auto const now = row.state();
  if (bool const is_due = is_injected("ibv_post_recv");
      is_due || now == IBV_QPS_RESET || receives.srq() != nullptr) {
    *bad = request;
    return is_due ? EIO : EINVAL;
  }
  are_receives_stranded_ |= receives.is_empty() && misses_flush();
  int const error = receives.post(request, bad);
  lock.unlock();
  ring_initiator();
  now == IBV_QPS_ERR ? node.scheduler.attend(*this) : node.scheduler.nudge(prompter::caller);
  return error;
}

void work_queues::ring_initiator() try {
  if (!row.wanted.exchange(false)) return;
  if (auto const found = node.directory.find(peer_number_); found.host) found.host->ring();
} catch (failure const &) {  // NOLINT(bugprone-empty-catch): its own thread tries again within a tick.
}

bool work_queues::advance(prompter who) {
  if (auto const now = row.now.load();
      (send_completions.has_overrun() || receive_completions.has_overrun()) && now.accepts_requests())
    row.fail(node.head(), now.incarnation, IBV_EVENT_QP_FATAL);
  raise_noted_events();
  std::unique_lock lock(send_completions.guard);
  bool const is_answered = answer_atomic();
  bool const is_sent = sends.advance(who);
  lock.unlock();
  return (row.state() != IBV_QPS_ERR || flush_receives()) && is_sent && is_answered;
}

// Tells whether none is left to answer. The peer orders this against the program's own use of the word,
// which ThreadSanitizer cannot see.
__attribute__((no_sanitize("thread"))) bool work_queues::answer_atomic() {
  auto &delegated = row.atomic;
  auto const asked = delegated.asked.load();
  if (asked == delegated.answered) return true;
  auto const now = row.now.load();
  shm::hazard held(row, shm::hazard::of(node.directory.id(), now.incarnation));
  if (!held) return false;
  if (!row.now.load().accepts_requests()) return true;
  auto const &[address, compare_add, swap, key, opcode] = delegated.wanted;
  auto &pieces = send_completions.scratch.pieces;
  pieces.clear();
  key_use const use{key,         address, sizeof swap, about.domain, opcodes[opcode % opcodes.size()].right,
                    about.serial};
  if (use.writes() && translate(node.segment, true, use, pieces) == nullptr && pieces.size() == 1) {
    auto const &word = pieces.front();
    held.name(key, word.region.value());
    if (word.stands() && word.address() % sizeof swap == 0 &&
        address_space::try_touch(word.address(), sizeof swap, true)) {
      delegated.before =
          apply_atomic(opcode, reinterpret_cast<std::byte *>(word.address()), compare_add, swap);
      delegated.applied = asked;
    }
  }
  delegated.answered = asked;
  held.release();
  ring_initiator();
  return true;
}

// A flush promises that the buffers are free, so it waits for a writer in mid-copy, but without blocking:
// that writer may be stopped.
bool work_queues::flush_receives() {
  {
    std::scoped_lock const lock(receive_completions.guard);
    takes_receives_ = false;
    if (!is_flushed_ && shm::hazard::is_held(row)) return false;
    raise_noted_events();
    if (are_receives_stranded_) return true;
    receives.flush();
    if (!is_flushed_) announce_receives();
  }
  if (!std::exchange(is_flushed_, true) && receives.srq() != nullptr && device_limits().last_wqe_event != 0)
    raise_(IBV_EVENT_QP_LAST_WQE_REACHED);
  return true;
}

bool work_queues::evict(shm::node_id dead) {
  auto const is_its = [&](std::uint64_t word) { return shm::hazard::writer_of(word) == dead; };
  bool const was_writing = std::ranges::any_of(row.hazards, is_its);
  std::scoped_lock const lock(receive_completions.guard);
  if (was_writing) receives.recover(dead);
  for (auto &each : row.hazards) {
    if (is_its(each)) each = 0;
  }
  announce_receives();
  return was_writing;
}

// A writer may have been stopped or killed between completing a receive and saying so.
void work_queues::announce_receives() {
  if (!receives.has_news()) return;
  receive_completions.mark_ready(receives);
  receive_completions.wake(true);
}

void work_queues::relay_srq_events() const {
  if (auto *const srq = receives.srq(); srq != nullptr && srq->take_limit_event()) srq->on_limit();
}

void work_queues::raise_noted_events() {
  std::uint32_t noted = 0;
  row.update([&](status &next) {
    noted = next.events;
    next.events = 0;
    return noted != 0;
  });
  for (; noted != 0; noted &= noted - 1) raise_(static_cast<ibv_event_type>(std::countr_zero(noted)));
}

}  // namespace soft
