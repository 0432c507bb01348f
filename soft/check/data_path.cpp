// The posts and polls that take the place of the device's own under --check.

#include "check/layer.h"
#include "check/per_process.h"
#include "check/requests.h"
#include "check/rules/rules.h"
#include "check/slot.h"

namespace soft::check {
namespace {

struct layer;
template <auto Member>
using checked_slot = slot<layer, Member>;
using operations = ibv_context_ops;

// Makes threads follow a CQ's completions in the order that they got them.
struct polling_locks {
  static std::mutex &of(cq_handle const &queue) {
    auto &all = per_process<polling_locks>::get().locks;
    return all[queue.serial() % all.size()];
  }

  std::array<std::mutex, 251> locks;
};

int post_send(ibv_qp *handle, ibv_send_wr *first, ibv_send_wr **bad) {
  auto const beneath = checked_slot<&operations::post_send>::beneath();
  locked_qp const qp(handle->qp_num);
  if (!qp) return beneath(handle, first, bad);
  posting post(*qp, "ibv_post_send", __builtin_return_address(0));
  for (auto const *request = first; request != nullptr; request = request->next) {
    if (!post.add(*request, is_local(*request) ? std::span<ibv_sge const>() : list_of(*request))) break;
  }
  int const error = beneath(handle, first, bad);
  std::size_t accepted = 0;
  for (auto const *request = first; request != (error == 0 ? nullptr : *bad); request = request->next)
    ++accepted;
  post.conclude(accepted, error, 1);
  return error;
}

int complete_batch(ibv_qp_ex *handle) {
  auto const beneath = checked_slot<&ibv_qp_ex::wr_complete>::beneath();
  auto const &builder = *static_cast<queue_pair &>(handle->qp_base).builder;
  // First, since the rest of the batch, or a peer that it tells of a key, may use that at once.
  auto const new_keys = umr::note_configured(builder.changes());
  locked_qp const qp(handle->qp_base.qp_num);
  if (!qp) return beneath(handle);
  posting post(*qp, "ibv_wr_complete", __builtin_return_address(0));
  std::size_t count = 0;
  for (auto const *request = builder.first(); request != nullptr; request = request->next, ++count)
    post.add(*request, list_of(*request));
  std::string const refusal = builder.refusal() != nullptr ? builder.refusal() : "";
  int const error = beneath(handle);
  post.conclude(error == 0 ? count : 0, error, count, refusal.empty() ? nullptr : refusal.c_str());
  if (error != 0 || qp->state() == IBV_QPS_ERR) umr::forget(new_keys);
  return error;
}

void explain_receive(char const *call, int error, ibv_recv_wr const &request, std::uint32_t depth,
                     std::uint32_t entries) {
  if (error == EIO) return explain_refusal(call, error, "the fault was asked for", false);
  if (error == EINVAL)
    return explain_refusal(
        call, error, fmt::format("num_sge is {}, and the queue takes {}", request.num_sge, entries), true);
  explain_refusal(
      call, error,
      fmt::format("the queue is full: {} receives are posted, or have completed and are not yet polled",
                  depth),
      false);
}

int post_receive(ibv_qp *handle, ibv_recv_wr *first, ibv_recv_wr **bad) {
  auto const beneath = checked_slot<&operations::post_recv>::beneath();
  locked_qp const qp(handle->qp_num);
  if (!qp) return beneath(handle, first, bad);
  bool const only_flushes = qp->state() == IBV_QPS_ERR;
  int const error = beneath(handle, first, bad);
  for (auto const *request = first; !only_flushes && request != (error == 0 ? nullptr : *bad);
       request = request->next)
    follow_receive(qp->receives, qp->receive_domain(), qp->subject->node(), *request, "ibv_post_recv");
  if (auto const found = error == EINVAL ? states::judge_receive(*qp) : std::nullopt) {
    report(*found, scene::in("ibv_post_recv"));
  } else if (error != 0) {
    explain_receive("ibv_post_recv", error, **bad, qp->subject->sizes().max_recv_wr,
                    qp->subject->sizes().max_recv_sge);
  }
  return error;
}

int post_shared_receive(ibv_srq *handle, ibv_recv_wr *first, ibv_recv_wr **bad) {
  auto const beneath = checked_slot<&operations::post_srq_recv>::beneath();
  auto &queue = static_cast<srq_handle &>(*handle);
  auto const srq = srq_shadows().find(handle);
  if (!srq) return beneath(handle, first, bad);  // See locked_qp.
  std::scoped_lock const lock(srq->mutex);
  int const error = beneath(handle, first, bad);
  for (auto const *request = first; request != (error == 0 ? nullptr : *bad); request = request->next)
    follow_receive(srq->receives, queue.queue.domain, queue.node(), *request, "ibv_post_srq_recv");
  if (error != 0)
    explain_receive("ibv_post_srq_recv", error, **bad, queue.query().max_wr, queue.query().max_sge);
  // A QP's reset takes the completions of shared receives with it, unseen. This bounds what that leaves here.
  std::size_t const most = 2 * queue.query().max_wr;
  while (srq->receives.posted.size() > most) srq->receives.posted.pop_front();
  return error;
}

int poll_queue(ibv_cq *handle, int most, ibv_wc *into) {
  auto const &queue = static_cast<cq_handle &>(*handle);
  std::scoped_lock const lock(polling_locks::of(queue));
  int const count = checked_slot<&operations::poll_cq>::beneath()(handle, most, into);
  if (count < 0) explain_refusal("ibv_poll_cq", -count, "the fault was asked for", false);
  for (int index = 0; index < count; ++index) follow_completion(handle, into[index], "ibv_poll_cq");
  room::check_overrun(queue, "ibv_poll_cq");
  return count;
}

// The cursor's own lock orders these.
int follow_step(ibv_cq_ex *handle, int error, char const *call) {
  auto const &queue = static_cast<cq_handle &>(*ibv_cq_ex_to_cq(handle));
  if (error == 0) follow_completion(&queue, queue.cursor.entry, call);
  room::check_overrun(queue, call);
  return error;
}

int arm_queue(ibv_cq *handle, int solicited_only) {
  events::note_armed(handle);
  return checked_slot<&operations::req_notify_cq>::beneath()(handle, solicited_only);
}

}  // namespace

void cover(verbs_context &table) {
  static constexpr observer watcher{patrol, patrol_period, causes::on_drop, causes::on_missing_receive,
                                    buffers::on_changed_bytes};
  observer::current = &watcher;
  context::on_stale_call = [](char const *verb) {
    explain_refusal(verb, EINVAL, "its object has been destroyed, or is a parent process's", true);
  };
  auto &plain = table.context.ops;
  checked_slot<&operations::post_send>::replace(plain, post_send);
  checked_slot<&operations::post_recv>::replace(plain, post_receive);
  checked_slot<&operations::post_srq_recv>::replace(plain, post_shared_receive);
  checked_slot<&operations::poll_cq>::replace(plain, poll_queue);
  checked_slot<&operations::req_notify_cq>::replace(plain, arm_queue);
}

void cover(ibv_qp_ex &table) { checked_slot<&ibv_qp_ex::wr_complete>::replace(table, complete_batch); }

void cover(ibv_cq_ex &table) {
  using starting = checked_slot<&ibv_cq_ex::start_poll>;
  using continuing = checked_slot<&ibv_cq_ex::next_poll>;
  starting::replace(table, [](ibv_cq_ex *cq, ibv_poll_cq_attr *asked) {
    if (asked->comp_mask != 0) explain_refusal("ibv_start_poll", EINVAL, "comp_mask must be 0", true);
    return follow_step(cq, starting::beneath()(cq, asked), "ibv_start_poll");
  });
  continuing::replace(
      table, [](ibv_cq_ex *cq) { return follow_step(cq, continuing::beneath()(cq), "ibv_next_poll"); });
}

}  // namespace soft::check
