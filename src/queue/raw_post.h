#pragma once

#include <verbena/srq.h>

#include "queue/cq_impl.h"

// Verbs' own requests, posted by the one poster. A stand-in takes the place of each while the device has it.
namespace verbena::detail {

struct raw_request final : request, link {
  raw_request(work_queue &on, ibv_send_wr const &posted);
  raw_request(work_queue &on, ibv_recv_wr const &posted);

  // Gives its completion to the CQ's user, if that asked for one, and frees it.
  static void report(request &ended);

  std::uint64_t users_id;
  bool is_signalled = true;
  srq::impl *shared = nullptr;  // if it was posted to one

 private:
  void take_entries(auto const &posted);
};

// On the owner. They throw for the first that could not be posted, and point `bad` at it.
void post_raw(work_queue &queue, ibv_send_wr const *next, ibv_send_wr *&bad);
void post_raw(work_queue &queue, ibv_recv_wr const *next, ibv_recv_wr *&bad);

// Ends the raw ones among the requests that have completed, and no others.
void end_raw_requests(completion_queue &completions);

}  // namespace verbena::detail
