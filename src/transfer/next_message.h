#pragma once

#include "queue/qp_impl.h"

namespace verbena::detail {

// From any thread. It will be the QP's next message again.
void put_back(qp::impl &pair, message taken);

}  // namespace verbena::detail
