#pragma once

#include "queue/work_queue.h"

namespace verbena::detail {

// A QP's sending side. What became ready in one turn goes out as one chain, with one completion.
class send_queue final : public work_queue {
 public:
  send_queue(queue_pair &owner, completion_queue &completions, ibv_qp_cap const &granted,
             open_port const &port);

  bool start(operation &started, std::coroutine_handle<> caller, fiber *chain) override;
  bool launch(operation &started, reactor &home) override;
  std::size_t complete(std::span<ibv_wc const> completions, completion_queue &from) override;
  void flush() override;

  void limit_inline(operation &started) const {
    if (started.length > inline_size || !started.is_in_host_memory()) started.forbid_inline();
  }

  // For a plain slice of the library's own, from a caller that has the right.
  void line_up(own_request &request) {
    limit_inline(request);
    wait_in_line(request);
  }
  // If it `can_post_now`, this posts or refuses a request that fits its flags, and never queues it. It also
  // polls, and so may end any operation of the CQ. These two are in posting.h.
  inline bool can_post_now() const;
  template <class Request>
  void post_and_poll(Request &request);

  void post_raw(ibv_send_wr const *next, ibv_send_wr *&bad);

  // From any thread.
  std::uint32_t entries_for(verb what) const { return what == verb::read ? read_entries_ : entries_; }
  // Throws for a send that is longer than the port's messages.
  void check_length(operation const &checked) const;
  // Whether this thread drives the queue, and a request that it starts now would not wait for any peer.
  bool would_post_unhindered();

  // Posts an empty write, which fails the QP if the peer does not answer.
  void probe();

 private:
  void prepare(operation &started);
  void post_line();
  void retire_up_to(operation &named, ibv_wc const &completion);
  void enqueue(operation &started) override;
  void flush_unconnected();
  void refuse(refusal outcome) override;
  void close_chain() override;

  bool sends_datagrams_;
  std::uint32_t entries_;
  std::uint32_t read_entries_;
};

}  // namespace verbena::detail
