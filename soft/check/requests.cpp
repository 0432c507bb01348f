#include "check/requests.h"

#include <fmt/format.h>

#include "check/layer.h"
#include "check/rules/rules.h"
#include "check/text/words.h"

namespace soft::check {
namespace {

// A whole stack costs as much as a hundred posts, so later requests keep only their return address.
constexpr std::uint64_t posts_with_stacks = 16;

void explain(qp_shadow &qp, finding const &found, scene const &where) {
  qp.is_explained = true;
  report(found, where);
}

// What the peer's tables show to be wrong with a request that it refused.
std::optional<finding> judge_refusal(qp_shadow const &qp, posted_send const &send, far_end const &far) {
  if (send.list.length() > std::min<std::uint32_t>(qp.mtu, far.about.mtu)) {
    if (auto found = peers::judge_mtu(qp, far)) return found;
  }
  if (auto found = keys::judge_remote(qp, send, far)) return found;
  return send.fills_memory() ? peers::judge_read_depth(qp, far) : std::nullopt;
}

std::optional<finding> judge_failure(qp_shadow const &qp, posted_send const &send, ibv_wc_status status) {
  if (status == IBV_WC_RNR_RETRY_EXC_ERR) return room::missing_receive(qp, send, true);
  auto const far = qp.find_far_end();
  if (far && status == IBV_WC_RETRY_EXC_ERR && far->is_listening()) return peers::judge_psn(qp, *far);
  if (far && (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR)) {
    if (auto found = judge_refusal(qp, send, *far)) return found;
  }
  if (status != IBV_WC_REM_INV_REQ_ERR || !send.needs_receive()) return keys::judge_status(qp, send, status);
  if (far) peers::excuse(qp, *far);
  return room::short_receive(
      fmt::format("{}; the message has {} bytes", qp.describe(send), send.list.length()));
}

bool has_wrong_length(qp_shadow const &qp, posted_send const &send) {
  auto const length = send.list.length();
  if (is_atomic(send.request)) return length != sizeof(std::uint64_t);
  return length > (qp.type == IBV_QPT_UD ? device_limits().mtu : device_limits().message_size);
}

// Requests may share an id, even with a receive. One that never left is known by its sequence number.
posted_send const *find_failed(qp_shadow &qp, ibv_wc const &completion) {
  bool const was_local = completion.status == IBV_WC_MW_BIND_ERR;
  auto const fits = [&](posted_send const &send) {
    return send.request.wr_id == completion.wr_id && is_local(send.request) == was_local &&
           (completion.status != IBV_WC_LOC_LEN_ERR || has_wrong_length(qp, send));
  };
  if (qp.type == IBV_QPT_RC && !was_local) {
    auto const *const unsent = qp.first_unsent();
    return unsent != nullptr && fits(*unsent) ? unsent : nullptr;
  }
  auto const found = std::ranges::find_if(qp.sends, fits);
  return found == qp.sends.end() ? nullptr : &*found;
}

void follow_failed_send(qp_shadow &qp, ibv_wc const &completion, char const *call) {
  auto const *send = find_failed(qp, completion);
  if (send != nullptr && completion.status != IBV_WC_WR_FLUSH_ERR && !qp.is_explained && !send->has_stalled) {
    auto found = judge_failure(qp, *send, completion.status);
    if (auto const *const cause = qp.last_outcome().why; found && cause != nullptr)
      found->values += fmt::format("; the device says: {}", cause);
    explain(qp, found ? *found : causes::failed(qp, *send, completion.status),
            send->seen_from(scene::in(call)));
  }
  qp.forget_sends();
}

// A completion stands for the unsignalled requests before it too.
void retire_sends(qp_shadow &qp, char const *call) {
  for (bool is_last = false; !is_last && !qp.sends.empty(); qp.sends.pop_front()) {
    auto const &send = qp.sends.front();
    is_last = send.is_signalled;
    if (send.fills_memory()) --qp.fills_in_flight;
    // Once the QP has failed, the program may have taken its buffers back.
    if (qp.state() == IBV_QPS_ERR) continue;
    if (auto const found = buffers::judge_completed(qp, send))
      report(*found, send.seen_from(scene::in(call)));
  }
}

std::optional<posted_receive> take_receive(qp_shadow &qp, std::uint64_t wr_id) {
  if (!qp.shared_receives) return qp.receives.take(wr_id);
  std::scoped_lock const lock(qp.shared_receives->mutex);
  return qp.shared_receives->receives.take(wr_id);
}

void follow_failed_receive(qp_shadow &qp, posted_receive const &receive, ibv_wc_status status,
                           char const *call) {
  if (qp.is_explained || receive.is_explained) return;
  std::optional<finding> found;
  if (status == IBV_WC_LOC_PROT_ERR) found = keys::judge_receive(qp, receive);
  if (status == IBV_WC_LOC_LEN_ERR) {
    found = room::short_receive(
        fmt::format("{}; the receive has {} bytes", qp.describe(receive), receive.list.length()));
  }
  if (!found && status != IBV_WC_WR_FLUSH_ERR) {
    found = {
        mistake::failed_request,
        fmt::format("a receive fails with {}: the device cannot write to its memory", text::name_of(status)),
        qp.describe(receive),
        "a receive's memory must stay mapped, and a message of up to 32 bytes is copied by the CPU, which "
        "cannot reach GPU memory or an indirect key",
        "keep it mapped, or create the QP with MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE"};
  }
  if (!found) return;
  if (auto const far = qp.find_far_end()) peers::excuse(qp, *far);
  explain(qp, *found, scene::in(call));
}

// Or for minutes: nobody waits to see that fail.
bool retries_for_ever(qp_shadow const &qp) {
  constexpr std::uint8_t a_minute = 24;
  std::scoped_lock const lock(qp.queues().send_completions.guard);
  auto const timeout = qp.queues().sends.retrying.timeout;
  return timeout == 0 || timeout >= a_minute;
}

// A failed completion does not say which queue it is from, and one CQ may serve both.
bool is_of_send(qp_shadow &qp, ibv_cq const *polled, ibv_wc const &completion) {
  if (completion.status == IBV_WC_SUCCESS)
    return (completion.opcode & IBV_WC_RECV) == 0 || completion.opcode == IBV_WC_DRIVER1;
  if (qp.subject->send_cq != qp.subject->recv_cq) return polled == qp.subject->send_cq;
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return false;
  if (completion.status != IBV_WC_LOC_LEN_ERR && completion.status != IBV_WC_LOC_PROT_ERR) return true;
  return find_failed(qp, completion) != nullptr;
}

}  // namespace

posting::posting(qp_shadow &qp, char const *call, void *return_address)
    : qp_(qp), call_(call), return_address_(return_address), state_(qp.state()), earlier_(qp.sends.size()) {}

bool posting::add(ibv_send_wr const &request, std::span<ibv_sge const> list) {
  if (!carries(qp_.type, request.opcode) || list.size() > qp_.subject->sizes().max_send_sge) return false;
  // What is posted to a failed QP is only flushed.
  if (state_ != IBV_QPS_RTS && state_ != IBV_QPS_SQD) return true;
  umr::note_uses(request, list);
  bool const is_signalled = qp_.signals_all || (request.send_flags & IBV_SEND_SIGNALED) != 0;
  auto &send = qp_.sends.emplace_back(posted_send{request, held_list(list), is_signalled, 0, qp_.heard()});
  check_pages(send);
  if (qp_.fills_in_flight == 0) send.digest = buffers::digest(qp_, send);
  return true;
}

void posting::conclude(std::size_t accepted, int error, std::size_t refused, char const *refusal) {
  while (qp_.sends.size() > earlier_ + accepted) qp_.sends.pop_back();
  accepted = qp_.sends.size() - earlier_;
  for (auto index = earlier_; index < qp_.sends.size(); ++index) {
    auto &send = qp_.sends[index];
    send.psn = qp_.next_psn;
    if (qp_.type == IBV_QPT_RC && !is_local(send.request))
      qp_.next_psn +=
          static_cast<std::uint32_t>((std::max<std::uint64_t>(send.list.length(), 1) - 1) / qp_.mtu + 1);
    if ((send.request.send_flags & IBV_SEND_FENCE) != 0) qp_.unfenced_fills = 0;
    if (send.fills_memory()) {
      ++qp_.fills;
      ++qp_.unfenced_fills;
      ++qp_.fills_in_flight;
    }
    send.origin = qp_.posts++ < posts_with_stacks ? stack::here() : stack{{return_address_}};
    check_local_keys(send);
    for (auto const &found : {requests::judge_flags(qp_, send), requests::judge_fence(qp_, index)}) {
      if (found) report(*found, scene::in(call_));
    }
  }
  if (accepted != 0) check_fate(accepted);
  check_read_depth();

  std::optional<finding> found;
  if (error == EINVAL) found = states::judge_send(qp_, state_);
  if (error == ENOMEM) found = room::judge_full_queue(qp_, refused);
  if (found) report(*found, scene::in(call_));
  if (!found && error != 0) explain_refusal(error, refusal);
  room::check_overrun(qp_.send_completions(), call_);
}

// A full queue is how some programs learn to poll, and an injected fault is no mistake.
void posting::explain_refusal(int error, char const *refusal) const {
  if (refusal == nullptr) {
    std::scoped_lock const lock(qp_.queues().send_completions.guard);
    refusal = qp_.queues().sends.last_refusal;
  }
  auto const &sizes = qp_.subject->sizes();
  check::explain_refusal(
      call_, error,
      fmt::format("{} (QP {} has max_send_wr={} max_send_sge={} max_inline_data={})", refusal, qp_.number,
                  sizes.max_send_wr, sizes.max_send_sge, sizes.max_inline_data),
      error != EIO && error != EOPNOTSUPP && std::string_view(refusal) != send_queue::full);
}

// A peer's pages can be looked at only if it is in this process.
void posting::check_pages(posted_send const &send) const {
  auto &own = qp_.subject->node();
  auto const describe = [&] { return qp_.describe(send); };
  for (auto const &entry : is_inline(send.request) ? std::span<ibv_sge const>() : send.list.entries())
    pages::check_use(own, entry, describe, call_);
  auto const &request = send.request;
  if (opcodes[request.opcode].right == 0 || !own.directory.self().index_of(qp_.link().target_number)) return;
  bool const names_word = is_atomic(request) || request.opcode == IBV_WR_ATOMIC_WRITE;
  pages::check_use(
      own,
      {request.wr.rdma.remote_addr, names_word ? 8 : static_cast<std::uint32_t>(send.list.length()),
       names_word ? request.wr.atomic.rkey : request.wr.rdma.rkey},
      describe, call_);
}

// Here each has finished before the next is posted. On a NIC they would be on the wire together.
void posting::check_read_depth() {
  auto const together = qp_.unfenced_fills = std::min(qp_.unfenced_fills, qp_.fills_in_flight);
  if (together <= qp_.most_fills_in_flight || qp_.is_explained) return;
  qp_.most_fills_in_flight = together;
  auto const far = qp_.find_far_end();
  if (!far || together <= far->about.read_depth) return;
  if (auto const found = peers::judge_read_depth(qp_, *far)) report(*found, scene::in(call_));
}

void posting::check_local_keys(posted_send const &send) {
  if (is_inline(send.request) || qp_.is_explained) return;
  if (auto found =
          keys::judge_list(qp_.subject->node(), qp_.domain(), send.local_rights(), send.list.entries())) {
    found->values.insert(0, qp_.describe(send));
    explain(qp_, *found, scene::in(call_));
  }
}

// Most requests run inside their post. If one has failed there, its caller is still on the stack, and the
// peer's keys are as it found them.
void posting::check_fate(std::size_t accepted) {
  auto *const unsent = qp_.first_unsent();
  if (unsent == nullptr || qp_.is_explained ||
      static_cast<std::int32_t>(unsent->psn - qp_.sends[qp_.sends.size() - accepted].psn) < 0)
    return;
  unsent->origin = stack::here();
  auto const far = qp_.find_far_end();
  if (!far) return;
  std::optional<finding> found;
  if (qp_.state() == IBV_QPS_ERR && far->row->state() == IBV_QPS_ERR)
    found = judge_refusal(qp_, *unsent, *far);
  if (far->is_listening() && !qp_.has_started_over) found = peers::judge_psn(qp_, *far);
  if (found) explain(qp_, *found, scene::in(call_));
}

void follow_receive(receive_shadow &shadow, std::uint32_t domain, node &own, ibv_recv_wr const &request,
                    char const *call) {
  auto &receive = shadow.add(request);
  umr::note_uses(receive.list.entries());
  for (auto const &entry : receive.list.entries())
    pages::check_use(
        own, entry, [&] { return text::describe_receive(receive.wr_id, receive.list.entries()); }, call);
  if (auto found = keys::judge_list(own, domain, IBV_ACCESS_LOCAL_WRITE, receive.list.entries())) {
    found->values.insert(0, text::describe_receive(receive.wr_id, receive.list.entries()));
    receive.is_explained = true;
    report(*found, scene::in(call));
  }
}

void follow_completion(ibv_cq const *polled, ibv_wc const &completion, char const *call) {
  if (polled->channel != nullptr) events::note_polled(*polled);
  locked_qp const qp(completion.qp_num);
  if (!qp) return;
  if (completion.status != IBV_WC_SUCCESS && !std::exchange(qp->is_known_failed, true) &&
      completion.status == IBV_WC_WR_FLUSH_ERR && !qp->is_explained)
    report(causes::flushed(*qp), scene::in(call));
  if (!is_of_send(*qp, polled, completion)) {
    auto const receive = take_receive(*qp, completion.wr_id);
    if (receive && completion.status != IBV_WC_SUCCESS)
      follow_failed_receive(*qp, *receive, completion.status, call);
  } else if (completion.status == IBV_WC_SUCCESS) {
    retire_sends(*qp, call);
  } else {
    follow_failed_send(*qp, completion, call);
  }
}

void check_progress(qp_shadow &qp) {
  auto *const send =
      qp.state() == IBV_QPS_RTS && !qp.sends.empty() && !qp.is_explained ? qp.first_unsent() : nullptr;
  auto const far = send != nullptr ? qp.find_far_end() : std::nullopt;
  bool const is_lost = send != nullptr && retries_for_ever(qp) && qp.last_outcome().is_mistake;
  bool const is_stuck =
      (is_lost || (far && far->is_listening() && !far->link().down && !qp.link_state().down)) &&
      std::exchange(qp.stalled_psn, send->psn) == send->psn;
  qp.stalled_patrols = is_stuck ? qp.stalled_patrols + 1 : 0;
  if (qp.stalled_patrols != patient_patrols) return;
  auto const where = send->seen_from({"ibv_post_send or ibv_wr_complete, earlier"});
  if (is_lost) {
    explain(qp, causes::lost(qp, *send), where);
  } else if (auto const found = peers::judge_psn(qp, *far)) {
    explain(qp, *found, where);
  } else if (send->needs_receive() && !far->has_receive()) {
    send->has_stalled = true;
    report(room::missing_receive(qp, *send, false), where);
  }
}

}  // namespace soft::check
