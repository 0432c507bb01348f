#pragma once

#include <infiniband/verbs.h>

// The verbs that verbs.h calls through a context's tables, where no symbol is involved.
namespace soft::abi {

void add_memory_operations(verbs_context &table);
void add_queue_operations(verbs_context &table);
void add_extended_cq_operations(verbs_context &table);
void add_extended_qp_operations(verbs_context &table);
void add_unsupported_operations(verbs_context &table);

}  // namespace soft::abi
