#pragma once

#include "device/queue_pair.h"

// What the plain, extended and mlx5 calls that create a queue have in common.
namespace soft::abi {

cq_handle &create_completion_queue(ibv_context *context, ibv_cq_init_attr_ex const &asked);

// A QP that asks for send operations gets no builder yet.
queue_pair &create_queue_pair(ibv_context *context, ibv_qp_init_attr_ex &asked,
                              queue_pair::options extras = {});

// Gives a new QP the ibv_wr_* interface. In extended_qp.cpp.
void add_builder(queue_pair &subject, std::unique_ptr<work_builder> builder);

}  // namespace soft::abi
