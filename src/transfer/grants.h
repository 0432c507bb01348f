#pragma once

#include "queue/qp_impl.h"

namespace verbena::detail {

// The only maker of grants. Each owns its key from the start, so that whatever goes wrong revokes it.
struct lender {
  static task<grant> lend(std::shared_ptr<qp::impl> through, local_slice range, access rights,
                          loan_of kind = loan_of::memory);
  static task<grant> lend(std::shared_ptr<qp::impl> through, layout scattered, access rights);
  static task<void> reconfigure(std::shared_ptr<qp::impl> through, grant &changed, layout scattered);
  // Revokes it by a request if it is a window, which can then serve again. Destroying one is a firmware
  // command.
  static task<void> take_back(std::shared_ptr<qp::impl> through, grant &lent);
  // For a grant that the peer may be writing to: the loop runs on meanwhile. revoke() then says whether it
  // worked.
  static task<void> revoke_aside(grant &lent);
};

}  // namespace verbena::detail
