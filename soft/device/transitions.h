#pragma once

#include "fabric/port.h"

namespace soft {

// The attributes that a move between two QP states takes, besides the state itself.
struct transition {
  int required;
  int optional;
};

// Nothing if the move is illegal.
std::optional<transition> find_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to);

// Fails unless such a QP may make that move, with values that the device accepts.
void check_transition(port const &on, ibv_qp_type type, ibv_qp_state from, ibv_qp_attr const &asked,
                      int mask);

}  // namespace soft
