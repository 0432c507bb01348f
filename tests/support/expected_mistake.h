#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <verbena_soft.h>

namespace support {

// Marks a mistake that a test makes on purpose: `verbena run --check` keeps that kind to itself while this
// lives. It does nothing on another device.
class expected_mistake {
 public:
  explicit expected_mistake(char const *kind) : kind_(kind) { tell("expect"); }
  expected_mistake(expected_mistake const &) = delete;
  ~expected_mistake() { tell("unexpect"); }

 private:
  void tell(char const *command) const {
    auto *control = reinterpret_cast<verbena_soft_control_fn *>(dlsym(RTLD_DEFAULT, "verbena_soft_control"));
    EXPECT_TRUE(control == nullptr || control(command, kind_) >= 0);
  }

  char const *kind_;
};

}  // namespace support
