#pragma once

#include "memory/layout_impl.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

// Why that QP cannot give a key that pattern, or null if it can.
char const *obstacle_to_umr(qp::impl const &through, pattern const &shape);

error explain_way(request const &refused, layout const &scattered, layout::way tried, char const *obstacle);

}  // namespace verbena::detail
