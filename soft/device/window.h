#pragma once

#include "device/region.h"

namespace soft {

// A key that starts invalid, and gets its memory from a request on a send queue.
class bindable_key {
 public:
  bindable_key(protection_domain &domain, shm::key_kind kind, shm::offset layout = 0)
      : domain_(&domain, layout != 0 ? "indirect key" : "window"),
        value_(domain.node().keys.open({.domain = domain.serial(), .source = layout, .kind = kind})) {}
  ~bindable_key() { domain_->node().keys.close(value_); }

  std::uint32_t value() const { return value_; }

 private:
  use<protection_domain> domain_;
  std::uint32_t value_;
};

class window : public child, public ibv_mw {
 public:
  static constexpr std::string_view noun = "ibv_mw";

  window(protection_domain &domain, ibv_mw_type asked)
      : child(domain.owner()),
        ibv_mw{.context = domain.context, .pd = &domain, .handle = serial(), .type = asked},
        key_(domain, asked == IBV_MW_TYPE_1 ? shm::key_kind::window_1 : shm::key_kind::window_2) {
    rkey = key_.value();
  }

 private:
  bindable_key key_;
};

}  // namespace soft
