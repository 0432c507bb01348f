#include "channel.h"
#include "python.h"
#include "row.h"
#include "ucx.h"
#include "valgrind.h"
#include "workloads.h"

namespace bench {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
// Long enough to drown the spinning of a run's set-up. A multiple of 64 even when its warm-up is added, so
// that every chain is whole.
constexpr load counted_run{.count = 128'000};
// Setting up varies by some 40,000 instructions, which shows in a row with few for each operation.
constexpr load long_counted_run{.count = 8 * counted_run.count};

// The same workload, with a change to its load.
workload changed(workload run, void (*change)(load &)) {
  return [=](load work) {
    change(work);
    return run(work);
  };
}

void share_a_core(load &work) { work.on[1] = work.on[0]; }
void poll_busily(load &work) { work.waiting = verbena::waiting::busy_poll; }
void drop_idle(load &work) { work.idle = 0; }
void take_a_tenth(load &work) { work.count /= 10; }

workload round_trip(workload one_way) {
  return [=](load const &work) { return 2 * one_way(work); };
}

workload round_trip_on_one_core(workload one_way) {
  return changed(round_trip(std::move(one_way)), share_a_core);
}

// The events of one operation, summed over those rows.
workload counting(event counted, std::vector<std::string> const &names, side which) {
  if (!is_installed("valgrind")) return {};
  return [=](load const &work) {
    double sum = 0;
    for (auto const &name : names) sum += count_under_valgrind(counted, name, which, work);
    return sum;
  };
}

row cost(std::string name, std::string title, event counted, std::vector<std::string> const &names,
         double bound, load const &work = counted_run) {
  return {std::move(name),
          std::move(title),
          unit::count,
          work,
          counting(counted, names, side::verbena),
          {"verbs by hand", counting(counted, names, side::rival)},
          at_most(bound),
          true};
}

// What passing a std::shared_ptr<local_mr> adds to that workload.
row cost_of_region(std::string const &name, std::string title) {
  return {"cost-" + name + "-region",
          std::move(title),
          unit::count,
          counted_run,
          counting(event::instruction, {"local-" + name + "-region"}, side::verbena),
          {"with a slice", counting(event::instruction, {"local-" + name}, side::verbena)},
          at_most(30),
          true};
}

// All the instructions of a hand-written loop, which are the device's but for a few.
row cost_of_device(std::string const &name, std::string title, side which, std::string const &loop,
                   double bound) {
  return {"cost-device-" + name,
          std::move(title),
          unit::count,
          counted_run,
          counting(event::instruction, {loop}, which),
          {},
          at_most(bound),
          true};
}

}  // namespace

std::vector<row> all_rows(std::vector<std::string> const &ucx_programs) {
  auto const ucx = [&](std::string const &test, ucx_transport over = ucx_transport::shared_memory) {
    return rival{(over == ucx_transport::rc_verbs ? "UCX rc " : "UCX ") + test,
                 ucx_programs.empty() ? workload() : std::bind_front(fastest_ucx, ucx_programs, over, test),
                 true};
  };
  auto const by_hand = [](workload run) { return rival{"verbs by hand", std::move(run)}; };
  auto const itself = [](std::string name, workload run, void (*change)(load &)) {
    return rival{.name = std::move(name), .run = changed(std::move(run), change), .is_verbena = true};
  };
  auto const on_bare_qp = [](workload run) {
    return rival{.name = "a bare QP", .run = std::move(run), .is_verbena = true};
  };
  rival const memcpy{"memcpy", machine::copies};
  std::vector<std::string> const awaited{"local-read", "local-write", "local-send", "local-write-64"};
  auto local = awaited;
  local.emplace_back("local-batch");
  auto with_regions = local;
  for (auto const &name : local) with_regions.push_back(name + "-region");
  // Two runs differ by a few events as they set up, so this is what "none" comes to.
  constexpr double none = 0.001;
  constexpr auto us = unit::microseconds;
  constexpr auto rate = unit::million_per_second;
  constexpr auto bandwidth = unit::gigabytes_per_second;
  using namespace library;

  // clang-format off
  std::vector<row> rows{
      {"send", "8 B send, receives posted ahead", us, {8, 8, 300'000},
       ping_pong, ucx("ucp_am_lat"), at_most(0.9)},
      {"send-verbs", "8 B send, receives posted ahead", us, {8, 8, 300'000},
       ping_pong, by_hand(verbs::ping_pong), at_most(1.1)},
      {"send-then-recv", "8 B send, then recv", us, {8, 1, 300'000},
       ping_pong, ucx("ucp_am_lat"), at_most(1.15)},
      {"send-rate", "8 B sends, 64 in flight", rate, {8, 64, 1'000'000},
       sends, ucx("ucp_am_bw"), at_least(1.5)},
      {"write-rate", "8 B writes, 64 in flight", rate, {8, 64, 2'000'000},
       writes, ucx("ucp_put_bw"), at_least(1)},
      {"batch-rate", "8 B writes in batches of 64", rate, {8, 64, 6'400'000},
       batched_writes, ucx("ucp_put_bw"), at_least(2)},
      {"read", "8 B read", us, {8, 1, 2'000'000},
       reads, ucx("ucp_get"), at_most(1.1)},
      {"fetch-add", "fetch-and-add", us, {8, 1, 2'000'000},
       additions, ucx("ucp_fadd"), at_most(1.1)},
      {"send-4k", "4 KiB send", us, {4096, 8, 50'000},
       ping_pong, ucx("tag_lat"), at_most(1)},
      {"read-1m", "1 MiB read", bandwidth, {mebibyte, 1, 2000},
       reads, memcpy, at_least(0.9)},
      {"write-1m", "1 MiB write", bandwidth, {mebibyte, 1, 2000},
       writes, memcpy, at_least(0.9)},
      {"send-1m", "1 MiB send", bandwidth, {mebibyte, 2, 1000},
       sends, ucx("tag_bw"), at_least(2)},
      {"write-malloc", "1 MiB write into malloc memory", bandwidth, {mebibyte, 1, 1000},
       writes_to_heap, {"process_vm_writev", machine::process_writes}, at_least(0.9)},
      {"containers", "1 MiB write between containers", bandwidth, {mebibyte, 1, 2000},
       verbs::writes_between_containers, {.name = "within one", .run = verbs::writes, .is_verbena = true}, at_least(0.9)},
      {"pages", "2,000 scattered 32 KiB pages", bandwidth, {2000 * (32 << 10), 1, 30},
       page_writes, {"memcpy", machine::page_copies}, at_least(0.9)},
      {"rdmapp", "8 B heap writes, rdmapp's interface", rate, {8, 1, 300'000},
       compat::rdmapp_writes, {.name = "on a loop", .run = compat::own_writes, .is_verbena = true}, at_least(0.5)},
      {"channel", "8 B message on a channel", us, {8, 8, 300'000},
       channel::ping_pong, on_bare_qp(ping_pong), at_most(1.15)},
      {"channel-enqueue", "8 B messages, enqueued by one task", rate, {8, 64, 5'000'000},
       channel::enqueues, ucx("ucp_am_bw"), at_least(4)},
      {"channel-rate", "8 B messages, sent by 64 tasks", rate, {8, 64, 5'000'000},
       channel::small_sends, ucx("ucp_am_bw"), at_least(2)},
      {"channel-1m", "1 MiB messages on a channel", bandwidth, {mebibyte, 2, 1000},
       channel::sends, on_bare_qp(sends), at_least(0.9)},
      {"same-device", "8 B message on a channel", us, {8, 8, 50'000},
       channel::ping_pong, ucx("ucp_am_lat", ucx_transport::rc_verbs), at_most(0.5)},
      {"same-device-rate", "8 B messages, enqueued by one task", rate, {8, 64, 300'000},
       channel::enqueues, ucx("ucp_am_bw", ucx_transport::rc_verbs), at_least(10)},
      {"same-device-1m", "1 MiB messages on a channel", bandwidth, {mebibyte, 2, 1000},
       channel::sends, ucx("tag_bw", ucx_transport::rc_verbs), at_least(1)},
      {"call", "32 B call, there and back", us, {32, 1, 200'000},
       rpc::calls, {.name = "a channel", .run = round_trip(channel::ping_pong), .is_verbena = true}, at_most(1.5)},
      {"call-rate", "32 B calls, 64 in flight", rate, {32, 64, 2'000'000},
       rpc::calls, ucx("ucp_am_bw"), at_least(0.75)},
      {"call-1m", "calls with 1 MiB of bulk", bandwidth, {mebibyte, 1, 2000},
       rpc::bulk_calls, memcpy, at_least(0.85)},
      {"python-pages", "2,000 scattered pages, from NumPy", bandwidth, {2000 * (32 << 10), 1, 30},
       in_python("pages"), {.name = "from C++", .run = page_writes, .is_verbena = true}, at_least(0.9)},
      {"python-channel", "8 B round trip, awaited in Python", us, {8, 1, 10'000},
       in_python("channel"), {"asyncio's TCP", in_python("streams")}, at_most(0.5)},

      cost("cost-read", "instructions, 8 B read", event::instruction, {"local-read"}, 120),
      cost("cost-write", "instructions, 8 B write", event::instruction, {"local-write"}, 120),
      cost("cost-send", "instructions, send and recv (two)", event::instruction, {"local-send"}, 280),
      cost("cost-write-64", "instructions, write, 64 in flight", event::instruction, {"local-write-64"}, 85, long_counted_run),
      cost("cost-batch", "instructions, write, batch of 64", event::instruction, {"local-batch"}, 20),
      cost_of_region("read", "the read, with a shared_ptr"),
      cost_of_region("write", "the write, with a shared_ptr"),
      cost_of_region("send", "send and recv, with shared_ptrs"),
      cost_of_region("write-64", "64 writes, with a shared_ptr"),
      cost_of_region("batch", "the batch, with a shared_ptr"),
      cost_of_device("send", "device: send and recv", side::rival, "local-send", 480),
      cost_of_device("read", "device: 8 B read", side::rival, "local-read", 200),
      cost_of_device("wr-send", "the same send, by ibv_wr_*", side::verbena, "local-wr-send", 1.25 * 480),
      cost_of_device("wr-read", "the same read, by ibv_wr_*", side::verbena, "local-wr-read", 1.25 * 200),
      {"cost-locks", "own locked instructions, first four", unit::count, counted_run,
       counting(event::locked_instruction, awaited, side::verbena), {}, at_most(none), true},
      cost("cost-syscalls", "system calls, all five", event::system_call, local, none),
      {"cost-allocations", "allocations, all ten", unit::count, counted_run,
       counting(event::allocation, with_regions, side::verbena), {}, at_most(none)},
      {"posts", "post calls for 16 writes, 64 tasks", unit::count, {8, 64, 64'000},
       post_calls, {}, at_most(1)},
      {"completions", "completions for 16 writes, 64 tasks", unit::count, {8, 64, 64'000},
       completions, {}, at_most(1)},

      // Long enough to take in a round of keep-alive probes.
      {"idle-latency", "8 B send beside 10,000 idle QPs", us, {8, 8, 2'500'000, 10'000},
       ping_pong, itself("beside none", ping_pong, drop_idle), at_most(1.15)},
      {"idle-memory", "resident for each of 10,000 QPs", unit::kibibytes, {.count = 10'000},
       resident_kibibytes, {}, at_most(32)},
      {"connect", "connecting each of 10,000 QPs", us, {.count = 10'000},
       connecting, itself("at 1,000", connecting, take_a_tenth), at_most(1.5)},
      {"register", "registering each of 10,000 regions", us, {.size = 4096, .count = 10'000},
       registering, itself("at 1,000", registering, take_a_tenth), at_most(1.5)},
      {"register-memfd", "the same, each with its own memfd", us, {.size = 4096, .count = 10'000},
       registering_memfds, itself("at 1,000", registering_memfds, take_a_tenth), at_most(1.5)},
      {"allocate", "allocating each of 10,000 regions", us, {.size = 4096, .count = 10'000},
       allocating, itself("at 1,000", allocating, take_a_tenth), at_most(1.5)},

      {"column", "1,024 strided doubles, as a layout", us, {8192, 1, 20'000},
       local_columns, {"pack, then send", local_packed_columns}},
      {"column-umr", "1,024 strided doubles, by UMR", us, {8192, 1, 5000},
       local_columns_by_umr, {"pack, then send", local_packed_columns}},
      {"pool", "64 KiB send from a pooled buffer", us, {65'536, 1, 10'000},
       local_pooled_sends, {"a registration", local_registered_sends}},
      {"grant", "lending 1 MiB and revoking it", us, {mebibyte, 1, 10'000},
       local_window_grants, {"a registration", local_registered_grants}},

      {"one-core", "8 B round trip, both on one core", us, {8, 8, 10'000},
       round_trip_on_one_core(ping_pong), {"sched_yield", round_trip_on_one_core(machine::yield_ping_pong)}},
      {"cache-line", "8 B send, receives posted ahead", us, {8, 8, 300'000},
       ping_pong, {"a cache line", machine::cache_line_ping_pong}},
      {"adaptive", "8 B send, adaptive waiting", us, {8, 8, 300'000},
       ping_pong, itself("busy-polling", ping_pong, poll_busily)},
      {"idle-cpu", "a core's share, 100 idle QPs", unit::percent, {.count = 3000, .idle = 100},
       idle_processor},
      {"read-verbs", "8 B read", us, {8, 1, 1'000'000},
       reads, by_hand(verbs::reads)},
      {"write-rate-verbs", "8 B writes, 64 in flight", rate, {8, 64, 2'000'000},
       writes, by_hand(verbs::writes)},
      {"local-read", "8 B read, one thread", us, {8, 1, 500'000},
       local_reads, by_hand(verbs::local_reads)},
      {"local-write", "8 B write, one thread", us, {8, 1, 500'000},
       local_writes, by_hand(verbs::local_writes)},
      {"local-send", "8 B send and recv, one thread", us, {8, 1, 500'000},
       local_sends, by_hand(verbs::local_sends)},
      {"local-wr-send", "the send, by ibv_wr_*", us, {8, 1, 500'000},
       verbs::local_extended_sends, {"ibv_post_send", verbs::local_sends}},
      {"local-wr-read", "the read, by ibv_wr_*", us, {8, 1, 500'000},
       verbs::local_extended_reads, {"ibv_post_send", verbs::local_reads}},
      {"local-write-64", "8 B write, 64 in flight, one thread", us, {8, 64, 1'000'000},
       local_writes, by_hand(verbs::local_writes)},
      {"local-batch", "8 B write, batch of 64, one thread", us, {8, 64, 1'000'000},
       local_batched_writes, by_hand(verbs::local_writes)},
  };
  // clang-format on
  for (auto const &name : local) {
    auto twin = *std::ranges::find(rows, name, &row::name);
    twin.name += "-region";
    twin.title = "the same, with a shared_ptr";
    twin.work.passes_region = true;
    rows.push_back(std::move(twin));
  }
  for (auto &each : rows) each.work.reads_clock = each.against.reads_clock;
  return rows;
}

}  // namespace bench
