#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <verbena_soft.h>

#include <stdexcept>
#include <string>

namespace support {

// Changes the soft device's behaviour in this process; verbena_soft.h lists the commands.
inline int soft_control(char const *command, char const *argument) {
  auto *control = reinterpret_cast<verbena_soft_control_fn *>(dlsym(RTLD_DEFAULT, "verbena_soft_control"));
  if (control == nullptr) throw std::runtime_error("this test needs the soft device: use `verbena run`");
  int const result = control(command, argument);
  if (result < 0) throw std::invalid_argument(std::string("the device refused ") + command + ' ' + argument);
  return result;
}

// A fault, such as "drop-link" or "fail=ibv_reg_mr:2". Its end clears every fault of its kind.
class soft_fault {
 public:
  explicit soft_fault(std::string const &text) : kind_(text.substr(0, text.find_first_of("=@"))) {
    soft_control("fault", text.c_str());
  }
  soft_fault(soft_fault const &) = delete;
  ~soft_fault() { EXPECT_NO_THROW(soft_control("clear", kind_.c_str())); }

 private:
  std::string kind_;
};

}  // namespace support
