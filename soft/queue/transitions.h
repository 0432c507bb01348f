#pragma once

#include <infiniband/verbs.h>

#include <optional>

namespace soft {

// The attributes that a move between two QP states takes, besides the state itself.
struct transition {
  int required;
  int optional;
};

// Nothing if the move is illegal.
std::optional<transition> find_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to);

// Whether each attribute that `mask` names has a value that this device accepts.
bool are_in_range(ibv_qp_attr const &asked, int mask);

}  // namespace soft
