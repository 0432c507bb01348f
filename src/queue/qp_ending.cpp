#include "queue/qp_impl.h"

#include <verbena/cancellation.h>

#include "base/errors.h"
#include "datapath/explain.h"
#include "loop/aside.h"
#include "memory/pd_impl.h"
#include "queue/srq_impl.h"
#include "verbs/gid.h"

namespace verbena {

using namespace detail;

namespace {

task<void> wait_until_closed(std::shared_ptr<qp::impl> pair) { co_await uncancellable(pair->closed.wait()); }

}  // namespace

std::optional<error> qp::impl::failure() const {
  std::scoped_lock const lock(mutex_);
  return failure_;
}

ibv_qp *qp::impl::handle_if_open() const {
  std::scoped_lock const lock(mutex_);
  return handle_.get();
}

std::weak_ptr<qp> qp::impl::face() const {
  std::scoped_lock const lock(mutex_);
  return face_ != nullptr ? face_->weak_from_this() : std::weak_ptr<qp>();
}

std::string qp::impl::describe() const {
  auto const way = peer_route();
  ibv_gid own{};
  ibv_query_gid(port_.context, port_.number, way.gid_index, &own);
  return fmt::format("QP {:#x} on {} port {}, GID {} (index {}), to QP {:#x} at GID {}, LID {}; MTU {}",
                     number_, port_.name, port_.number, gid_text(own), way.gid_index, way.peer.number,
                     gid_text(way.peer.gid), way.peer.lid, way.mtu);
}

bool qp::impl::force_to_error() {
  std::scoped_lock const lock(mutex_);
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  return !handle_ || ibv_modify_qp(handle_.get(), &attributes, IBV_QP_STATE) == 0;
}

// A port that flaps fails nothing by itself. It is to blame if it has outlasted the retries.
void qp::impl::fail(error const &cause) {
  ibv_port_attr now{};
  if (cause.code() != completion_code(IBV_WC_RETRY_EXC_ERR) ||
      ibv_query_port(port_.context, port_.number, &now) != 0 || now.state == IBV_PORT_ACTIVE)
    return fail(cause, false);
  fail(detail::failure(errc::port_down, "the port went down, and stayed so: {}", cause.what()), false);
}

void qp::impl::fail(error const &cause, bool is_vague) {
  std::shared_ptr<impl> kept;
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
    kept = shared_from_this();  // From now on, another thread that drops the QP leaves its stopping to us.
    phase_ = phase::failed;
  }
  if (!force_to_error()) is_aborted_ = true;
  stop_sides();
  send_cq.post_to_driver([self = shared_from_this()] {
    for (auto const &hook : std::exchange(self->hooks_, {})) {
      hook->unlink();
      hook->part(self->failure()->code());
    }
  });
  send_cq.defer(make_job([self = shared_from_this()] { self->ended.set(); }));
}

void qp::impl::abort(error const &cause) {
  fail(cause);
  if (!is_aborted_.exchange(true)) stop_sides();
}

void qp::impl::note_flush() {
  if (has_failed()) return;
  port_.events.drain();
  fail(detail::failure(completion_code(IBV_WC_WR_FLUSH_ERR),
                       "the QP failed, and the device does not say why: a local key was wrong or stale, or "
                       "the peer made a "
                       "request with a wrong key or range [{}]",
                       describe()),
       true);
}

void qp::impl::stop_sides() {
  recv_cq.post([self = shared_from_this()] { self->stop_side(self->receives); });
  send_cq.post([self = shared_from_this()] { self->stop_side(self->sends); });
}

// On that side's owner. The QP can be destroyed only once neither side may be in the middle of a post.
void qp::impl::stop_side(work_queue &queue) {
  if (!queue.is_stopped()) {
    until_drained_[index(queue.which)] = shared_from_this();
    --posting_sides_;
    // Soft-RoCE flushes only at the transition, and this side may have posted since.
    if (!queue.posted().empty() && !force_to_error()) is_aborted_ = true;
  }
  queue.stop();
  if (!is_aborted_ || posting_sides_ != 0 || is_being_destroyed_.exchange(true)) return;
  destroy_and(&impl::stop_sides);
}

void qp::impl::on_event(device_event const &event) {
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
      return abort(because(errc::device_failed, "the device failed or was removed"));
    case IBV_EVENT_SRQ_ERR:
      if (parents_.shared && event.subject == parents_.shared->native_handle())
        abort(because(errc::device_failed, "the SRQ failed"));
      return;
    case IBV_EVENT_CQ_ERR:
      for (auto *completions : {&send_cq, &recv_cq}) {
        if (event.subject != completions->handle.get()) continue;
        completions->mark_broken(
            detail::failure(errc::device_failed,
                            "a CQ on {} overran; was something posted through a native handle?", port_.name));
        abort(*completions->breakage());
      }
      return;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      last_wqe_ = true;
      port_.raises_last_wqe = device::impl::answer::yes;
      note_flush();
      return stop_sides();
    default: return;
  }
}

void qp::impl::close() {
  mark.refuse_if_inherited("this QP");
  auto const kept = shared_from_this();
  fail(detail::failure(errc::closed, "the connection was closed at this end"));
  if (!closing_.exchange(true)) finish_closing();
  send_cq.finish_undriven();
  recv_cq.finish_undriven();
}

void qp::impl::drive_here() {
  send_cq.attach_to_current_loop();
  recv_cq.attach_to_current_loop();
}

task<void> qp::impl::close_and_wait(std::shared_ptr<qp::impl> pair) {
  pair->drive_here();
  pair->close();
  return wait_until_closed(std::move(pair));
}

void qp::impl::release(std::shared_ptr<qp::impl> dropped) {
  if (dropped->mark.is_inherited()) return leave_alone(std::move(dropped));
  {
    std::scoped_lock const lock(dropped->mutex_);
    dropped->face_ = nullptr;
  }
  dropped->close();
}

clock::duration qp::impl::longest_drain(side which) const {
  using namespace std::chrono_literals;
  bool const waits_in_vain =
      which == side::receives && may_use_srq() && port_.raises_last_wqe == device::impl::answer::no;
  return waits_in_vain ? 10ms : 1000ms;
}

void qp::impl::give_up_draining(side which) {
  auto before = device::impl::answer::unknown;
  if (which == side::receives && may_use_srq())
    port_.raises_last_wqe.compare_exchange_strong(before, device::impl::answer::no);
  abort(*failure());
}

void qp::impl::note_drained(side which) {
  if (which == side::receives && shared() != nullptr) shared()->leave(*this);
  if (which == side::receives && ring) {
    ring->fail_waits(nullptr, explain_flush("a receive", *failure()));
    ring->wake_and_refill();
  }
  // Not here: this may be the last reference to the CQ, and closing resumes whoever waits for it.
  (which == side::sends ? send_cq : recv_cq).defer(make_job([self = std::move(until_drained_[index(which)])] {
    self->finish_closing();
  }));
}

void qp::impl::finish_closing() {
  if (--steps_to_closed_ != 0) return;
  if (shared() != nullptr) shared()->forget(*this);
  is_being_destroyed_ = true;
  destroy_and(&impl::note_closed);
}

void qp::impl::note_closed() {
  std::unique_lock lock(loopback_mutex_);
  auto const dropped = std::move(loopback_);
  lock.unlock();
  closed.set();
}

void qp::impl::destroy_and(void (impl::*next)()) {
  if (is_destroyed_ ||
      run_aside([this] { destroy(); }, [self = shared_from_this(), next] { (*self.*next)(); }))
    (this->*next)();
}

void qp::impl::destroy() {
  std::scoped_lock const alone(destroying_);
  if (is_destroyed_) return;
  // Some devices refuse to destroy a QP while a window is bound through it, and Soft-RoCE waits for that.
  impl_of(*domain()).shared->registry.revoke_all(windows);
  port_.events.remove_owner(handle_if_open());
  std::unique_lock lock(mutex_);
  auto doomed = std::move(handle_);
  lock.unlock();
  doomed.reset();
  is_destroyed_ = true;
}

}  // namespace verbena
