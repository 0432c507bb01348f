#pragma once

#include "queue/queue_pair.h"

namespace soft::abi {

// Creates a QP for any of the calls that do. One that asks for send operations gets no builder yet.
queue_pair &create_queue_pair(ibv_context *context, ibv_qp_init_attr_ex &asked,
                              queue_pair::options extras = {});

// Gives a new QP the ibv_wr_* interface.
void add_builder(queue_pair &subject, std::unique_ptr<work_builder> builder);

}  // namespace soft::abi
