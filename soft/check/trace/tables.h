#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "check/slot.h"
#include "check/trace/call.h"

// The verbs that headers call through a table. Under --trace each table's functions are swapped for printing
// ones.
namespace soft::trace {

void cover(verbs_context &table);
void cover(ibv_qp_ex &table);
void cover(ibv_cq_ex &table);

void print_transition(ibv_qp_attr const &attributes, int mask);

struct layer;

template <auto Member>
using traced = slot<layer, Member>;

// Makes one function of a table print a plain line. `names` are those of its parameters.
template <auto Member, class Table>
void cover(Table &table, char const *verb, char const *names) {
  static auto const label = std::pair(verb, names);
  traced<Member>::replace(table, [](auto... arguments) {
    return call(label.first, label.second, traced<Member>::beneath(), arguments...);
  });
}

}  // namespace soft::trace
