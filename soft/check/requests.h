#pragma once

#include "check/shadow.h"

// Follows each request from its post to its completion, and asks the rules at each step. The caller holds the
// shadow's lock, except for a completion.
namespace soft::check {

// One post to a send queue. The requests are noted before the device runs them, and kept once it accepts
// them.
class posting {
 public:
  posting(qp_shadow &qp, char const *call, void *return_address);

  // Tells whether the request is well-formed. Otherwise the device will refuse it, and those behind it.
  bool add(ibv_send_wr const &request, std::span<ibv_sge const> list);
  // The device accepted the first `accepted` requests, and found no room for `refused` more if that is the
  // error.
  void conclude(std::size_t accepted, int error, std::size_t refused, char const *refusal = nullptr);

 private:
  void check_local_keys(posted_send const &send);
  void explain_refusal(int error, char const *refusal) const;
  void check_pages(posted_send const &send) const;
  void check_read_depth();
  void check_fate(std::size_t accepted);

  qp_shadow &qp_;
  char const *call_;
  void *return_address_;
  ibv_qp_state state_;
  std::size_t earlier_;  // how many of the shadow's requests are older
};

void follow_receive(receive_shadow &shadow, std::uint32_t domain, node &own, ibv_recv_wr const &request,
                    char const *call);
void follow_completion(ibv_cq const *polled, ibv_wc const &completion, char const *call);

// Once each patrol.
void check_progress(qp_shadow &qp);

}  // namespace soft::check
