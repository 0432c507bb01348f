#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <fstream>

#include "lanes.h"
#include "session.h"
#include "workloads.h"

namespace bench::library {
namespace {

double nanoseconds_now() {
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

double kibibytes_now() {
  double size = 0;
  double resident = 0;
  if (!(std::ifstream("/proc/self/statm") >> size >> resident))
    throw std::runtime_error("cannot read /proc/self/statm");
  return resident * getpagesize() / 1024;
}

// How much `gauge` rises for each connection. The first, which also opens the device, is left out.
double for_each_connection(load const &work, double (*gauge)()) {
  peer server(work, [&](verbena::listener &listener) -> verbena::task<void> {
    auto const all = co_await accept_many(listener, work.count + 1);
    co_await all.back()->closed();
  });
  auto const client = [&]() -> verbena::task<double> {
    auto const first = co_await connect_many(server, 1);
    auto const before = gauge();
    auto const rest = co_await connect_many(server, work.count);
    co_return (gauge() - before) / static_cast<double>(work.count);
  };
  auto const figure = verbena::run(client());
  server.finish();
  return figure;
}

// The time for each region that `make(domain, index)` gives, while all of them are kept. The first is left
// out.
template <class Make>
double for_each_region(load const &work, Make make) {
  pin_to(work.on[0]);
  auto const domain = std::make_shared<verbena::pd>(std::make_shared<verbena::device>());
  std::vector<decltype(make(*domain, 0))> regions;
  regions.reserve(work.count + 1);
  regions.push_back(make(*domain, 0));
  auto const before = nanoseconds_now();
  for (std::size_t index = 1; index <= work.count; ++index) regions.push_back(make(*domain, index));
  return (nanoseconds_now() - before) / static_cast<double>(work.count);
}

std::chrono::duration<double> processor_time(pid_t process) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0)
    throw std::runtime_error("cannot read the peer's processor time");
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace

double connecting(load const &work) { return for_each_connection(work, nanoseconds_now); }
double resident_kibibytes(load const &work) { return for_each_connection(work, kibibytes_now); }

double registering(load const &work) {
  std::vector<std::byte> memory((work.count + 1) * work.size);
  return for_each_region(work, [&](verbena::pd &domain, std::size_t index) {
    return domain.reg_mr(&memory[index * work.size], work.size);
  });
}

double registering_memfds(load const &work) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return for_each_region(work, [&](verbena::pd &domain, std::size_t) {
    int const file = or_throw(memfd_create("region", MFD_CLOEXEC), "cannot make a memfd; see `ulimit -Hn`");
    or_throw(ftruncate(file, static_cast<off_t>(work.size)), "cannot size a memfd");
    return domain.reg_mr(mmap(nullptr, work.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), work.size);
  });
}

double allocating(load const &work) {
  return for_each_region(work, [&](verbena::pd &domain, std::size_t) { return domain.allocate(work.size); });
}

double idle_processor(load const &work) {
  peer server(work, [&](verbena::listener &listener) -> verbena::task<void> {
    auto const all = co_await accept_many(listener, work.idle);
    auto const lane = [&](std::size_t index) -> verbena::task<void> {
      char byte = 0;
      co_await all[index]->recv(&byte, 1);
      co_await all[index]->closed();
    };
    co_await in_lanes(work.idle, lane);
  });
  auto const client = [&]() -> verbena::task<double> {
    std::chrono::milliseconds const period(work.count);
    auto const all = co_await connect_many(server, work.idle);
    co_await verbena::sleep_for(period / 10);
    auto const before = processor_time(server.pid());
    co_await verbena::sleep_for(period);
    auto const used = processor_time(server.pid()) - before;
    for (auto const &link : all) co_await link->send("x", 1);
    co_return 100 * used / period;
  };
  auto const share = verbena::run(client());
  server.finish();
  return share;
}

}  // namespace bench::library
