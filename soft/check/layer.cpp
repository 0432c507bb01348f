// The control path under --check: the lives of objects, transitions and events.

#include "check/layer.h"

#include "check/requests.h"
#include "check/rules/rules.h"

namespace soft::check {
namespace {

void check_overruns(qp_shadow const &qp, char const *call) {
  for (auto *queue : {qp.subject->send_cq, qp.subject->recv_cq})
    room::check_overrun(static_cast<cq_handle &>(*queue), call);
}

void forget(queue_pair const &doomed) {
  locked_qp const qp(doomed.qp_num);
  umr::note_arrivals(*qp);
  qp_shadows().remove(doomed.qp_num);
  qp->forget_sends();
  qp->receives = {};
  qp->subject = nullptr;
}

void check_agreement(qp_shadow &qp, ibv_qp_state reached) {
  auto const far = qp.find_far_end();
  if (!far || !far->is_listening() || qp.has_started_over || qp.is_explained) return;
  if (auto const found = reached == IBV_QPS_RTR ? peers::judge_mtu(qp, *far) : peers::judge_psn(qp, *far)) {
    qp.is_explained = true;
    peers::excuse(qp, *far);
    report(*found, scene::in("ibv_modify_qp"));
  }
}

void follow_transition(qp_shadow &qp, ibv_qp_state from, ibv_qp_attr const &asked) {
  qp.is_known_failed = asked.qp_state == IBV_QPS_ERR || asked.qp_state == IBV_QPS_RESET;
  if (asked.qp_state == IBV_QPS_RESET) {
    qp.most_fills_in_flight = 0;
    qp.forget_sends();
    qp.receives = {};
    qp.is_explained = false;
    qp.has_started_over = qp.mtu != 0;
  } else if (asked.qp_state == IBV_QPS_RTR && qp.type != IBV_QPT_UD) {
    qp.mtu = port::bytes_of(asked.path_mtu);
    qp.last_expected_psn = asked.rq_psn & psn_bits;
    check_agreement(qp, IBV_QPS_RTR);
  } else if (asked.qp_state == IBV_QPS_RTS && from == IBV_QPS_RTR) {
    qp.next_psn = asked.sq_psn & psn_bits;
    check_agreement(qp, IBV_QPS_RTS);
  }
}

// After the program's own destructors and exit handlers, which may still release objects.
[[gnu::destructor]] void check_at_exit() {
  if (!is_on()) return;
  for_each_qp([](qp_shadow &qp) { check_overruns(qp, "exit"); }, std::try_to_lock);
  umr::check_all_used();
  leftovers::note_at_exit();
}

}  // namespace

void after_creation(object &created) {
  leftovers::add(created);
  if (auto const *memory = dynamic_cast<region *>(&created)) pages::watch(*memory);
  if (auto const *queue = dynamic_cast<cq_handle *>(&created)) events::watch(*queue);
  if (auto *qp = dynamic_cast<queue_pair *>(&created))
    qp_shadows().add(qp->qp_num, std::make_shared<qp_shadow>(*qp));
  if (auto *srq = dynamic_cast<srq_handle *>(&created))
    srq_shadows().add(srq, std::make_shared<srq_shadow>());
}

void before_destruction(object &doomed) {
  if (auto const *qp = dynamic_cast<queue_pair *>(&doomed)) forget(*qp);
  if (auto const *srq = dynamic_cast<srq_handle *>(&doomed)) srq_shadows().remove(srq);
  if (auto const *channel = dynamic_cast<completion_channel *>(&doomed)) events::forget(*channel);
  if (auto const *queue = dynamic_cast<cq_handle *>(&doomed)) {
    room::check_overrun(*queue, "ibv_destroy_cq");
    events::forget(*queue);
  }
  // Closing the device takes everything down at once, and waits for no event.
  if (auto *made = dynamic_cast<child *>(&doomed); made != nullptr && !made->owner().is_closing()) {
    if (auto const *memory = dynamic_cast<region *>(made)) buffers::check_withdrawal(*memory, "ibv_dereg_mr");
    events::check_acknowledged(*made);
  }
  if (auto const *memory = dynamic_cast<region *>(&doomed)) pages::forget(*memory);
  leftovers::remove(doomed);
}

void before_reregistration(region const &changed) { buffers::check_withdrawal(changed, "ibv_rereg_mr"); }

void after_reregistration(region const &made) {
  pages::forget(made);
  pages::watch(made);
}

void before_key_destruction(std::uint32_t indirect_key) { umr::check_used(indirect_key); }

void after_async_event(ibv_async_event const &event) {
  if (event.event_type == IBV_EVENT_CQ_ERR)
    room::check_overrun(static_cast<cq_handle &>(*event.element.cq), "ibv_get_async_event");
}

void modify(queue_pair &subject, ibv_qp_attr const &asked, int mask) {
  locked_qp const qp(subject.qp_num);
  auto const from = qp->state();
  umr::note_arrivals(*qp);
  try {
    subject.modify(asked, mask);
  } catch (failure &refusal) {
    if (auto const found = states::judge_transition(*qp, from, asked, mask, refusal)) {
      report(*found, scene::in("ibv_modify_qp"));
      refusal.why.clear();
    }
    throw;
  }
  if ((mask & IBV_QP_STATE) != 0) follow_transition(*qp, from, asked);
}

ibv_cq &next_event(completion_channel &channel) {
  struct sleep {  // which a thread's cancellation may end
    ~sleep() { events::end_sleep(); }
  } const asleep;
  events::begin_sleep(channel);
  auto &fired = channel.next_event();
  events::note_disarmed(&fired);
  return fired;
}

void patrol() {
  thread_local std::chrono::steady_clock::time_point due;
  auto const now = std::chrono::steady_clock::now();
  if (now < due) return;
  due = now + patrol_period;
  auto const look_at = [](qp_shadow &qp) {
    check_overruns(qp, "none: a completion arrived");
    check_progress(qp);
  };
  for_each_qp(look_at, std::try_to_lock);  // A post may hold its shadow while it waits for this very thread.
  events::patrol();
}

}  // namespace soft::check
