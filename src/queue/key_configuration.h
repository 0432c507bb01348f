#pragma once

#include "memory/layout_body.h"

namespace verbena::detail {

class queue_pair;

// Why that QP cannot give a key that pattern, or null if it can.
char const *obstacle_to_umr(queue_pair const &through, pattern const &shape);

// Takes a key, and queues its configuration ahead of whatever the QP sends next. With `for_receive`, no
// receive is posted until that has completed. Null if the device has no more keys.
std::shared_ptr<configured_key> configure_key(queue_pair &through, std::shared_ptr<layout_body> const &body,
                                              bool for_receive);

}  // namespace verbena::detail
