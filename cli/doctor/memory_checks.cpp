#include <fmt/format.h>
#include <sys/resource.h>
#include <verbena/error.h>
#include <verbena/pd.h>

#include <bit>
#include <fstream>

#include "doctor/checks.h"
#include "terminal.h"

namespace cli {
namespace {

constexpr std::string_view locked_memory = "locked memory";
// More than any distribution's small default, which is 64 KiB, 8 MiB or 64 MiB.
constexpr std::size_t ample_bytes = std::size_t{128} << 20;
constexpr std::size_t least_bytes = 4096;

// The limit does not bind root, nor anyone on the soft device, so the only way to know is to try.
std::size_t largest_region(std::shared_ptr<verbena::device> const &port, std::size_t most) {
  auto const domain = std::make_shared<verbena::pd>(port);
  for (auto size = most; size >= least_bytes; size /= 2) {
    try {
      domain->allocate(size);
      return size;
    } catch (verbena::error const &failure) {
      if (failure.code() != std::errc::not_enough_memory &&
          failure.code() != std::errc::operation_not_permitted)
        throw;
    }
  }
  return 0;
}

std::string limit_text() {
  if (is_on_soft_device()) return "`ulimit -l` does not apply to the soft device";
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  return locked.rlim_cur == RLIM_INFINITY ? "there is no limit"
                                          : "the limit is " + size_text(locked.rlim_cur);
}

// A field of /proc/meminfo, or 0.
std::uint64_t memory_figure(std::string_view name) {
  std::ifstream file("/proc/meminfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoull(line.substr(name.size()));
  }
  return 0;
}

}  // namespace

std::size_t check_locked_memory(report &findings, std::shared_ptr<verbena::device> const &port) {
  auto const wanted = std::bit_floor(std::min<std::size_t>(ample_bytes, port->attributes().max_mr_size));
  if (wanted < ample_bytes)
    findings.note("device", "a region holds at most " + size_text(port->attributes().max_mr_size));
  std::size_t largest = 0;
  try {
    largest = largest_region(port, wanted);
  } catch (verbena::error const &failure) {
    findings.fail(locked_memory, failure.what(),
                  is_on_soft_device() ? "check the flags of `verbena run`" : "see `dmesg`");
    return 0;
  }
  std::string_view const remedy =
      is_on_soft_device()
          ? "raise `--limit pinned_bytes` of `verbena run`"
          : "`ulimit -l unlimited`, after `* - memlock unlimited` in /etc/security/limits.conf; "
            "LimitMEMLOCK=infinity for a service; `--ulimit memlock=-1` for a container";
  if (largest == wanted) {
    findings.ok(locked_memory, fmt::format("{} could be registered; {}", size_text(largest), limit_text()));
  } else if (largest != 0) {
    findings.warn(locked_memory,
                  fmt::format("{} could be registered, and {} could not; {}", size_text(largest),
                              size_text(2 * largest), limit_text()),
                  remedy);
  } else {
    findings.fail(locked_memory,
                  fmt::format("not even {} could be registered; {}", size_text(least_bytes), limit_text()),
                  remedy);
  }
  return largest;
}

void check_huge_pages(report &findings) {
  auto const total = memory_figure("HugePages_Total:");
  // Those that a mapping has been promised still count as free.
  auto const free = memory_figure("HugePages_Free:") - memory_figure("HugePages_Rsvd:");
  auto const size = size_text(memory_figure("Hugepagesize:") * 1024);
  if (free != 0)
    return findings.ok("huge pages", fmt::format("{} of {} are free, of {} each", free, total, size));
  findings.note("huge pages",
                fmt::format("{}, so a program that requires them will fail; by default Verbena uses none",
                            total == 0 ? "none are set aside" : fmt::format("all {} are taken", total)),
                fmt::format("`sysctl vm.nr_hugepages={}`", total + 512));
}

}  // namespace cli
