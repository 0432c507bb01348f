#include "queue/queue_pair.h"

#include <verbena/cancellation.h>

#include "base/errors.h"
#include "memory/domain.h"
#include "verbs/gid.h"

namespace verbena::detail {
namespace {

task<void> wait_until_destroyed(std::shared_ptr<queue_pair> pair) {
  co_await uncancellable(pair->destroyed.wait());
}

}  // namespace

std::optional<error> queue_pair::failure() const {
  std::scoped_lock const lock(mutex_);
  return failure_;
}

ibv_qp *queue_pair::handle_if_open() const {
  std::scoped_lock const lock(mutex_);
  return handle();
}

std::weak_ptr<qp> queue_pair::face() const {
  std::scoped_lock const lock(mutex_);
  return face_ != nullptr ? face_->weak_from_this() : std::weak_ptr<qp>();
}

std::string queue_pair::describe() const {
  auto const way = peer_route();
  ibv_gid own{};
  ibv_query_gid(port_.context, port_.number, way.gid_index, &own);
  return fmt::format("QP {:#x} on {} port {}, GID {} (index {}), to QP {:#x} at GID {}, LID {}; MTU {}",
                     number_, port_.name, port_.number, gid_text(own), way.gid_index, way.peer.number,
                     gid_text(way.peer.gid), way.peer.lid, way.mtu);
}

bool queue_pair::try_to_move_to(ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  return !handle_ || ibv_modify_qp(handle(), &attributes, IBV_QP_STATE) == 0;
}

void queue_pair::move_to_error() {
  std::unique_lock lock(mutex_);
  if (silenced_ || try_to_move_to(IBV_QPS_ERR)) return;
  try_to_move_to(IBV_QPS_RESET);
  silenced_ = true;
  lock.unlock();
  settle_sides();
}

void queue_pair::fail(error const &cause) { fail(cause, false); }

void queue_pair::fail(error const &cause, bool is_vague) {
  {
    std::scoped_lock const lock(mutex_);
    bool const is_first = !failure_;
    // With two CQs, a flush can be seen before the completion that explains it.
    bool const explains = failure_is_vague_ && !is_vague && cause.code() != errc::closed;
    if (is_first || explains) {
      failure_ = cause;
      failure_is_vague_ = is_vague;
    }
    if (!is_first) return;
    phase_ = phase::failed;
  }
  move_to_error();
  settle_sides();
  sends.completions().defer(make_job([self = shared_from_this()] { self->ended.set(); }));
}

void queue_pair::silence(error const &cause) {
  fail(cause);
  {
    std::scoped_lock const lock(mutex_);
    if (silenced_) return;
    // A device that refuses even this, twice, is dead, and touches nothing either.
    if (!try_to_move_to(IBV_QPS_RESET)) try_to_move_to(IBV_QPS_RESET);
    silenced_ = true;
  }
  settle_sides();
}

void queue_pair::note_flush() {
  if (has_failed()) return;
  port_.events.drain();
  fail(detail::failure(completion_code(IBV_WC_WR_FLUSH_ERR),
                       "the QP failed, and the device does not say why: a local key was wrong or stale, or "
                       "the peer made a "
                       "request with a wrong key or range [{}]",
                       describe()),
       true);
}

void queue_pair::settle_sides() {
  auto const self = shared_from_this();
  receives.completions().later([self] { self->receives.settle(self->is_closing()); });
  sends.completions().later([self] {
    for (auto const &guest : std::exchange(self->guests_, {})) {
      guest->unlink();
      guest->part(self->failure()->code());
    }
    self->sends.settle(self->is_closing());
  });
}

void queue_pair::on_event(device_event const &event) {
  auto const because = [&](errc code, char const *meaning) {
    return detail::failure(code, "{} ({}) [{}]", meaning, ibv_event_type_str(event.type), describe());
  };
  switch (event.type) {
    case IBV_EVENT_QP_ACCESS_ERR:
      return fail(because(errc::peer_violation,
                          "the peer used a wrong or stale key, a range out of bounds, or an access that its "
                          "region does not grant"));
    case IBV_EVENT_QP_REQ_ERR:
      return fail(because(
          errc::peer_violation,
          "the peer made an invalid request, such as a misaligned atomic or a packet of another MTU"));
    case IBV_EVENT_QP_FATAL: return fail(because(errc::device_failed, "the device failed the QP"));
    case IBV_EVENT_DEVICE_FATAL:
      return silence(because(errc::device_failed, "the device failed or was removed"));
    case IBV_EVENT_PORT_ERR:
      if (event.port == port_.number && can_send()) fail(because(errc::port_down, "the port went down"));
      return;
    case IBV_EVENT_SRQ_ERR:
      if (parents_.shared && event.subject == parents_.shared->native_handle())
        silence(because(errc::device_failed, "the SRQ failed"));
      return;
    case IBV_EVENT_CQ_ERR:
      for (auto *completions : {&sends.completions(), &receives.completions()}) {
        if (event.subject != completions->native_handle()) continue;
        completions->mark_broken(
            detail::failure(errc::device_failed,
                            "a CQ on {} overran; was something posted through a native handle?", port_.name));
        silence(*completions->breakage());
      }
      return;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      last_wqe_ = true;
      note_flush();
      return settle_sides();
    default: return;
  }
}

void queue_pair::close() {
  fail(detail::failure(errc::closed, "the connection was closed at this end"));
  closing_ = true;
  settle_sides();
  sends.completions().finish_undriven();
  receives.completions().finish_undriven();
}

void queue_pair::drive_here() {
  sends.completions().attach_to_current_loop();
  receives.completions().attach_to_current_loop();
}

task<void> queue_pair::close_and_wait(std::shared_ptr<queue_pair> closed) {
  closed->drive_here();
  closed->close();
  return wait_until_destroyed(std::move(closed));
}

void queue_pair::release(std::shared_ptr<queue_pair> dropped) {
  if (dropped->is_inherited()) return leave_alone(std::move(dropped));
  {
    std::scoped_lock const lock(dropped->mutex_);
    dropped->face_ = nullptr;
  }
  dropped->close();
}

void queue_pair::side_drained() {
  if (--undrained_sides_ != 0) return;
  // Some devices refuse to destroy a QP while a window is bound through it, and Soft-RoCE waits for that.
  inside::of(*domain()).shared->ledger.revoke_all(windows);
  port_.events.remove_owner(handle());
  std::unique_lock lock(mutex_);
  auto doomed = std::move(handle_);
  lock.unlock();
  doomed.reset();
  destroyed.set();
}

}  // namespace verbena::detail
