// Queues that run out: of receives, of send slots, or of room for completions.

#include <fmt/format.h>

#include <unordered_set>

#include "check/per_process.h"
#include "check/rules/rules.h"

namespace soft::check::room {
namespace {

struct overruns {
  bool is_news(std::uint32_t serial) {
    std::scoped_lock const lock(mutex);
    return reported.insert(serial).second;
  }

  std::mutex mutex;
  std::unordered_set<std::uint32_t> reported;
};

}  // namespace

finding missing_receive(qp_shadow const &qp, posted_send const &send, bool has_failed) {
  auto const peer_number = qp.link().target_number;
  std::unique_lock lock(qp.queues().send_completions.guard);
  auto const retries = qp.queues().sends.retrying.rnr_retries;
  lock.unlock();
  return {mistake::no_receive,
          has_failed ? "a send failed for want of a receive (IBV_WC_RNR_RETRY_EXC_ERR)"
                     : "a send has stalled for a second for want of a receive",
          fmt::format("{}; its peer, QP {}, has no receive posted; rnr_retry={}{}", qp.describe(send),
                      peer_number, retries, retries == 7 ? " (for ever)" : ""),
          "each send, and each write with an immediate, uses up a receive that the peer has posted",
          "have the peer post receives before it connects and replace each that completes, or send only "
          "against credits"};
}

finding short_receive(std::string values) {
  return {mistake::short_receive, "a message is longer than the receive that it met", std::move(values),
          "a receive must hold the whole message, and for a datagram 40 bytes more",
          "post receives as long as the longest message"};
}

std::optional<finding> judge_full_queue(qp_shadow const &qp, std::size_t wanted) {
  auto const depth = qp.subject->sizes().max_send_wr;
  if (qp.sends.empty() || qp.sends.size() + wanted <= depth || qp.state() == IBV_QPS_ERR ||
      std::ranges::any_of(qp.sends, &posted_send::is_signalled))
    return std::nullopt;
  return finding{
      mistake::jammed_queue, "the send queue is full of unsignalled requests, and will never drain",
      fmt::format("max_send_wr={}, with {} unsignalled requests outstanding; the oldest is on {}", depth,
                  qp.sends.size(), qp.describe(qp.sends.front())),
      "a send slot comes free only when the completion of that request, or of a later one, is polled",
      fmt::format("set IBV_SEND_SIGNALED on at least one request in every {}, and poll its completion",
                  depth)};
}

void check_overrun(cq_handle const &queue, char const *call) {
  if (!queue.queue.has_overrun() || !per_process<overruns>::get().is_news(queue.serial())) return;
  report(
      {mistake::cq_overrun, "a CQ has overrun, so completions are lost and its QPs fail",
       fmt::format("CQ {} has cqe={}", fmt::ptr(static_cast<ibv_cq const *>(&queue)), queue.cqe),
       "a CQ must have room for every completion that is not yet polled",
       "make it as large as the send and receive queues that use it together, or poll before you post more"},
      {call, stack::here(), "created", leftovers::origin_of(queue)});
}

}  // namespace soft::check::room
