#pragma once

#include "verbs/area.h"

namespace verbs {

// A process that lends an area of the named kind, with one receive posted into it, and does nothing more.
class lender : public support::child {
 public:
  explicit lender(std::string const &kind)
      : child([&](support::line &parent) {
          device const nic;
          area const place(kind);
          region const lent(nic.pd.get(), place.view);
          endpoint b(nic);
          meet(b, parent);
          b.receive({lent.local(0, area_size)});
          parent.put(lent.remote());
          parent.wait();
        }) {}

  ibv_sge connect(endpoint &initiator) const {
    meet(initiator, *this);
    return get<ibv_sge>();
  }
};

inline auto mapped_and_private() { return testing::Values("memfd", "heap"); }
inline std::string kind_name(testing::TestParamInfo<std::string> const &kind) { return kind.param; }

}  // namespace verbs
