#include "check/report.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <sstream>
#include <stdexcept>

#include "check/per_process.h"
#include "check/text/output.h"
#include "os/descriptor.h"
#include "os/kept_errno.h"
#include "os/uncancellable.h"
#include "settings/diagnostics.h"

namespace soft::check {
namespace {

// In the order of `mistake`.
constexpr auto kind_names = std::to_array<std::string_view>(
    {"no-receive",     "short-receive",        "jammed-queue",    "cq-overrun",
     "wrong-key",      "wrong-range",          "wrong-domain",    "wrong-access",
     "buffer-changed", "buffer-deregistered",  "wrong-state",     "wrong-transition",
     "psn-mismatch",   "mtu-mismatch",         "depth-mismatch",  "unacknowledged-events",
     "unarmed-sleep",  "unused-umr",           "wrong-call",      "unreachable-peer",
     "missing-fence",  "wrong-flag",           "remapped-region", "missed-completions",
     "refused",        "failed-request",       "dropped",         "ignored-flag",
     "long-rnr-timer", "unpolled-completions", "leftovers"});
static_assert(kind_names.size() == static_cast<std::size_t>(mistake::leftovers) + 1);

struct expectation {
  std::atomic<int> depth;
  std::atomic<int> silenced;
};
std::array<expectation, kind_names.size()> expectations;

expectation &expectation_of(std::string_view kind) {
  auto const *found = std::ranges::find(kind_names, kind);
  if (found == kind_names.end()) {
    throw std::invalid_argument(
        fmt::format("unknown kind of report {:?}; the kinds are {}", kind, fmt::join(kind_names, ", ")));
  }
  return expectations[static_cast<std::size_t>(found - kind_names.begin())];
}

// A mistake is the same if the same code breaks the same rule, whatever the values.
class history {
 public:
  bool is_news(finding const &found, scene const &where) {
    constexpr std::size_t most_reports = 1000;
    std::scoped_lock const lock(mutex_);
    // Notes must not use up the room of errors.
    return seen_.size() < (found.kind < mistake::refused ? most_reports : most_reports / 2) &&
           seen_.emplace(found.rule, (where.caller.frames.empty() ? where.earlier : where.caller).frames)
               .second;
  }

 private:
  std::mutex mutex_;
  std::set<std::pair<std::string_view, std::vector<void *>>> seen_;
};

// Read at load time, since a program may clear its environment.
std::string const &tally_files =
    *new std::string(std::getenv(tally_variable) != nullptr ? std::getenv(tally_variable) : "");

std::string tally_error() {
  std::string trouble;
  std::istringstream paths(tally_files);
  for (std::string path; std::getline(paths, path);) {
    descriptor const file(open(path.c_str(), O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC));
    if (!file || write(file.get(), "!", 1) != 1)
      trouble += fmt::format("  (--error-exitcode will miss this report: cannot write to {:?})\n", path);
  }
  return trouble;
}

std::string stack_section(std::string_view title, stack const &frames) {
  auto const lines = frames.lines("    ");
  return lines.empty() ? "" : fmt::format("  {}:\n{}", title, lines);
}

}  // namespace

void report(finding const &found, scene const &where) {
  kept_errno const kept;
  uncancellable const here;
  auto const index = static_cast<std::size_t>(found.kind);
  if (expectations[index].depth > 0) {
    ++expectations[index].silenced;
    return;
  }
  if (!per_process<history>::get().is_news(found, where)) return;
  bool const is_error = found.kind < mistake::refused;
  // Counted first: whoever sees the report may kill us for it.
  auto const trouble = is_error ? tally_error() : "";
  text::write_whole(
      fmt::format("verbena[{}]: {}: {}: {}\n  call:   {}\n  values: {}\n  rule:   {}\n  fix:    {}\n{}{}{}",
                  getpid(), is_error ? "error" : "note", kind_names[index], found.summary, where.call,
                  found.values, found.rule, found.fix, stack_section("stack", where.caller),
                  stack_section(fmt::format("stack when {}", where.earlier_event), where.earlier), trouble));
}

void expect(std::string_view kind) { ++expectation_of(kind).depth; }

int stop_expecting(std::string_view kind) {
  auto &expected = expectation_of(kind);
  if (expected.depth == 0) throw std::invalid_argument(fmt::format("{} is not being expected", kind));
  --expected.depth;
  return expected.silenced.exchange(0);
}

}  // namespace soft::check
