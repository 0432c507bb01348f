#include "python.h"

namespace bench {

workload in_python([[maybe_unused]] std::string const &name) {
#ifdef VERBENA_PYTHON
  return [=](load const &work) {
    using std::to_string;
    child script([&](line_socket const &) {
      setenv("PYTHONPATH", VERBENA_PYTHON_PATH, 1);
      become({VERBENA_PYTHON, VERBENA_PYTHON_WORKLOADS, name, to_string(work.size), to_string(work.count),
              to_string(work.on[0]), to_string(work.on[1])});
    });
    auto const figure = std::stod(script.read_line());
    script.finish();
    return figure;
  };
#else
  return {};
#endif
}

}  // namespace bench
