#include "comparisons.h"

#include <algorithm>

#include "rivals.h"

namespace bench {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {(values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2, values.front(), values.back()};
}

double in_unit(comparison const &what, nanoseconds each) {
  if (what.unit == unit::microseconds) return each.count() / 1000;
  return (what.unit == unit::million_per_second ? 1000 : static_cast<double>(what.work.size)) / each.count();
}

nanoseconds busy_ping_pong(load work, cores const &on) {
  work.waiting = verbena::waiting::busy_poll;
  return ping_pong(work, on);
}

}  // namespace

std::vector<comparison> all_comparisons() {
  bool const installed = has_ucx();
  auto const against_ucx = [&](std::string name, unit in, load work, comparison::runner ours,
                               std::string const &test) {
    return comparison{std::move(name),
                      in,
                      work,
                      std::move(ours),
                      "UCX " + test,
                      installed ? std::bind_front(ucx, test) : comparison::runner()};
  };
  using enum unit;
  return {
      against_ucx("8 B send, receives posted ahead", microseconds, {8, 8, 300'000}, ping_pong, "ucp_am_lat"),
      against_ucx("8 B send, then recv", microseconds, {8, 1, 300'000}, ping_pong, "ucp_am_lat"),
      against_ucx("4 KiB send", microseconds, {4096, 8, 50'000}, ping_pong, "tag_lat"),
      against_ucx("8 B read", microseconds, {8, 1, 1'000'000}, stream_reads, "ucp_get"),
      against_ucx("fetch-and-add", microseconds, {8, 1, 1'000'000}, stream_additions, "ucp_fadd"),
      against_ucx("8 B sends, 64 in flight", million_per_second, {8, 64, 1'000'000}, stream_sends,
                  "ucp_am_bw"),
      against_ucx("8 B writes, 64 in flight", million_per_second, {8, 64, 2'000'000}, stream_writes,
                  "ucp_put_bw"),
      against_ucx("1 MiB send", gigabytes_per_second, {mebibyte, 2, 1000}, stream_sends, "tag_bw"),
      {"1 MiB read", gigabytes_per_second, {mebibyte, 1, 2000}, stream_reads, "memcpy", plain_copy},
      {"1 MiB write", gigabytes_per_second, {mebibyte, 1, 2000}, stream_writes, "memcpy", plain_copy},
      {"8 B send, adaptive waiting",
       microseconds,
       {8, 8, 300'000},
       ping_pong,
       "busy-polling",
       busy_ping_pong},
  };
}

figures measure(comparison const &what, unsigned rounds, cores const &on) {
  std::vector<double> ours;
  std::vector<double> theirs;
  std::vector<double> ratios;
  for (unsigned round = 0; round < rounds; ++round) {
    ours.push_back(in_unit(what, what.ours(what.work, on)));
    if (!what.rival) continue;
    theirs.push_back(in_unit(what, what.rival(what.work, on)));
    ratios.push_back(ours.back() / theirs.back());
  }
  if (!what.rival) return {spread_of(ours)};
  return {spread_of(ours), spread_of(theirs), spread_of(ratios)};
}

}  // namespace bench
