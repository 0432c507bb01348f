#include "queue/raw_post.h"

#include "base/errors.h"
#include "datapath/explain.h"

namespace verbena::detail {
namespace {

std::uint32_t slots_for_raw(work_queue &queue) {
  queue.post_now();
  if (auto const cause = queue.qp().failure()) throw explain_flush("a raw request", *cause);
  if (queue.which == side::sends && !queue.qp().can_send())
    throw failure(errc::not_connected, "a raw request was not posted: the QP is not connected");
  if (auto const most = queue.free_slots(); most != 0) return most;
  throw failure(errno_code(ENOMEM),
                "a raw request was not posted: the {} queue is full, or has no more of its CQ; wait for "
                "completions, or raise its depth and the CQ's size",
                queue.which == side::sends ? "send" : "receive");
}

template <class Request>
void post_each(work_queue &queue, Request const *next, Request *&bad) {
  while (next != nullptr) {
    bad = const_cast<Request *>(next);
    std::vector<raw_request *> chain;
    for (auto most = slots_for_raw(queue); next != nullptr && most != 0; next = next->next, --most)
      queue.enqueue(*chain.emplace_back(new raw_request(queue, *next)));
    queue.post_now();
    // The caller's entries are only good until we return.
    for (auto *each : chain) {
      if (queue.is_pending(*each) && !queue.has_ended(*each))
        queue.cancel(*each, std::errc::operation_canceled);
    }
    for (auto const *each : chain) {
      if (each->status == request::outcome::refused) throw queue.explain(*each);
      if (each->status == request::outcome::unposted && !queue.qp().has_failed()) {
        throw failure(errno_code(EBUSY),
                      "a fenced raw request was not posted: a read into unregistered memory is ahead of it; "
                      "await that first");
      }
      if (each->status == request::outcome::unposted)
        throw explain_flush("a raw request", *queue.qp().failure());
      bad = bad->next;
    }
  }
  bad = nullptr;
}

}  // namespace

raw_request::raw_request(work_queue &on, ibv_send_wr const &posted)
    : request(on, static_cast<verb>(posted.opcode)),
      users_id(posted.wr_id),
      is_signalled((posted.send_flags & IBV_SEND_SIGNALED) != 0) {
  static_cast<ibv_send_wr &>(*this) = posted;
  take_entries(posted);
}

raw_request::raw_request(work_queue &on, ibv_recv_wr const &posted)
    : request(on, verb::receive), users_id(posted.wr_id) {
  take_entries(posted);
}

void raw_request::take_entries(auto const &posted) {
  set_entry({});
  sg_list = posted.num_sge != 0 ? posted.sg_list : &entry;
  num_sge = posted.num_sge;
  for (int index = 0; index < num_sge; ++index) length += sg_list[index].length;
  plays = role::raw;
  completion.wr_id = 0;
  keeps_completion = true;
  call_at_end<report>();
}

// The last of each chain is signalled, whatever it asked. One that was ended by hand has no completion.
void raw_request::report(request &ended) {
  std::unique_ptr<raw_request> const owned(static_cast<raw_request *>(&ended));
  auto restored = owned->completion;
  if (owned->status == outcome::flushed && restored.wr_id == 0) {
    restored = {.status = IBV_WC_WR_FLUSH_ERR, .qp_num = queue_of(ended).qp().number()};
  } else if (restored.wr_id == 0) {
    return;
  }
  restored.wr_id = owned->users_id;
  auto &from = owned->shared != nullptr ? *owned->completed_on : queue_of(ended).completions();
  if (owned->is_signalled || restored.status != IBV_WC_SUCCESS)
    static_cast<cq::impl &>(from).deliver_raw(restored);
}

void post_raw(work_queue &queue, ibv_send_wr const *next, ibv_send_wr *&bad) { post_each(queue, next, bad); }
void post_raw(work_queue &queue, ibv_recv_wr const *next, ibv_recv_wr *&bad) { post_each(queue, next, bad); }

void end_raw_requests(completion_queue &completions) {
  completions.ended.for_each([&](request &each) {
    if (each.plays != request::role::raw) return;
    completions.ended.remove(each);
    each.resume_caller();
  });
}

}  // namespace verbena::detail
