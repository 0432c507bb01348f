#pragma once

#include <utility>

namespace verbena::detail {

// The library's own way to the hidden half of a public object.
struct impl_access {
  static auto &pointer_of(auto &object) { return object.impl_; }

  template <class Public>
  static Public wrap(auto made) {
    return Public(std::move(made));
  }
};

auto &impl_of(auto &object) { return *impl_access::pointer_of(object); }

}  // namespace verbena::detail
