#pragma once

#include "memory/region.h"

namespace soft {

// A key that starts invalid, and gets its memory from a request on a send queue.
class bindable_key {
 public:
  bindable_key(protection_domain &domain, shared::key_kind kind, shared::offset layout = 0)
      : domain_(domain), value_(domain.node().take_key()) {
    domain.node().binder.open(value_, kind, domain.serial(), layout);
  }
  ~bindable_key() {
    auto &host = domain_->node();
    host.binder.close(value_);
    host.withdraw_derived_key(value_);
    host.give_back_key(value_);
  }

  std::uint32_t value() const { return value_; }

 private:
  use<protection_domain> domain_;
  std::uint32_t value_;
};

class window : public child, public ibv_mw {
 public:
  window(protection_domain &domain, ibv_mw_type asked)
      : child(domain.owner()),
        ibv_mw{.context = domain.context, .pd = &domain, .handle = serial(), .type = asked},
        key_(domain, asked == IBV_MW_TYPE_1 ? shared::key_kind::window_1 : shared::key_kind::window_2) {
    rkey = key_.value();
  }

 private:
  bindable_key key_;
};

}  // namespace soft
