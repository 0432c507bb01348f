#pragma once

#include <utility>

namespace verbena::detail {

// The library's own way to the implementation behind a public object.
struct inside {
  template <class Public>
  static auto &of(Public &object) {
    return *object.inside_;
  }

  template <class Public>
  static auto const &pointer_of(Public const &object) {
    return object.inside_;
  }

  template <class Public, class Inside>
  static Public wrap(Inside made) {
    return Public(std::move(made));
  }
};

}  // namespace verbena::detail
