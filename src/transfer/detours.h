#pragma once

#include <verbena/detail/returnable.h>

#include "queue/qp_impl.h"

namespace verbena::detail {

// The next message in a buffer of the library's, from anywhere. With an SRQ it may be of `any_sender`.
task<message> next_message(std::shared_ptr<qp::impl> pair, std::size_t wanted = 0, bool any_sender = false);
// It will be the next again.
void put_back(qp::impl &pair, message taken);

}  // namespace verbena::detail
