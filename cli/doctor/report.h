#pragma once

#include <fmt/format.h>

#include <string_view>

#include "terminal.h"

namespace cli {

// The doctor's findings, each printed as it is made, since the next check may hang.
class report {
 public:
  void ok(std::string_view topic, std::string_view text) { print(tone::good, "ok", topic, text, {}); }
  // Worth knowing, and no fault.
  void note(std::string_view topic, std::string_view text, std::string_view remedy = {}) {
    print(tone::strong, "note", topic, text, remedy);
  }
  // RDMA works, and some uses of it will not.
  void warn(std::string_view topic, std::string_view text, std::string_view remedy) {
    print(tone::warning, "warning", topic, text, remedy);
  }
  void fail(std::string_view topic, std::string_view text, std::string_view remedy) {
    print(tone::bad, "FAILED", topic, text, remedy);
    has_failure_ = true;
  }

  bool has_failure() const { return has_failure_; }

 private:
  static void print(tone colour, std::string_view verdict, std::string_view topic, std::string_view text,
                    std::string_view remedy) {
    fmt::print("{}{:<15}{}\n", painted(stdout, colour, fmt::format("{:<9}", verdict)), topic,
               printable(text));
    if (!remedy.empty()) fmt::print("{:<9}{:<15}{}\n", "", "  remedy:", printable(remedy));
    std::fflush(stdout);
  }

  bool has_failure_ = false;
};

}  // namespace cli
