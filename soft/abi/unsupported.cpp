// The inline verbs that the device lacks. With an empty slot they would fail before it could say why.
#include "abi/unsupported.h"

#include "abi/operations.h"

namespace soft::abi {
namespace {

template <class Name, class Result, class... Parameters>
void refuse_in(Result (*&slot)(Parameters...), Name) {
  slot = [](Parameters...) { return unsupported<Result>(Name()(), EOPNOTSUPP); };
}

}  // namespace

void add_unsupported_operations(verbs_context &table) {
  refuse_in(table.alloc_dm, [] { return "ibv_alloc_dm"; });
  refuse_in(table.alloc_null_mr, [] { return "ibv_alloc_null_mr"; });
  refuse_in(table.alloc_parent_domain, [] { return "ibv_alloc_parent_domain"; });
  refuse_in(table.alloc_td, [] { return "ibv_alloc_td"; });
  refuse_in(table.create_counters, [] { return "ibv_create_counters"; });
  refuse_in(table.ibv_create_flow, [] { return "ibv_create_flow"; });
  refuse_in(table.create_flow_action_esp, [] { return "ibv_create_flow_action_esp"; });
  refuse_in(table.create_rwq_ind_table, [] { return "ibv_create_rwq_ind_table"; });
  refuse_in(table.create_srq_ex, [] { return "ibv_create_srq_ex"; });
  refuse_in(table.create_wq, [] { return "ibv_create_wq"; });
  refuse_in(table.get_srq_num, [] { return "ibv_get_srq_num"; });
  refuse_in(table.modify_cq, [] { return "ibv_modify_cq"; });
  refuse_in(table.modify_qp_rate_limit, [] { return "ibv_modify_qp_rate_limit"; });
  refuse_in(table.open_qp, [] { return "ibv_open_qp"; });
  refuse_in(table.open_xrcd, [] { return "ibv_open_xrcd"; });
}

}  // namespace soft::abi
