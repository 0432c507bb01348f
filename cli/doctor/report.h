#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace cli {

enum class verdict : std::uint8_t {
  ok,
  note,     // Worth knowing, and no fault.
  absent,   // An optional feature that the device does not claim to have.
  warning,  // RDMA works, and some uses of it will not.
  failure,
};

struct finding {
  verdict outcome = verdict::failure;
  std::string topic;
  std::string text;
  std::string remedy;
};

void print_finding(finding const &found);

// The doctor's findings, each passed on as it is made, since the next check may hang.
class report {
 public:
  explicit report(std::function<void(finding const &)> sink = print_finding) : sink_(std::move(sink)) {}

  void add(finding const &found) {
    has_failure_ |= found.outcome == verdict::failure;
    sink_(found);
  }
  void ok(std::string_view topic, std::string_view text) { add(verdict::ok, topic, text, {}); }
  void note(std::string_view topic, std::string_view text, std::string_view remedy = {}) {
    add(verdict::note, topic, text, remedy);
  }
  void warn(std::string_view topic, std::string_view text, std::string_view remedy) {
    add(verdict::warning, topic, text, remedy);
  }
  void fail(std::string_view topic, std::string_view text, std::string_view remedy) {
    add(verdict::failure, topic, text, remedy);
  }

  bool has_failure() const { return has_failure_; }

 private:
  void add(verdict outcome, std::string_view topic, std::string_view text, std::string_view remedy) {
    add({outcome, std::string(topic), std::string(text), std::string(remedy)});
  }

  std::function<void(finding const &)> sink_;
  bool has_failure_ = false;
};

}  // namespace cli
