// Requests that work here and not on a NIC: for want of a fence, or by a flag.
#include <fmt/format.h>

#include "check/rules/rules.h"

namespace soft::check::requests {
namespace {

bool overlap(std::uint64_t one, std::uint64_t one_length, std::uint64_t other, std::uint64_t other_length) {
  return one < other + other_length && other < one + one_length && one_length != 0 && other_length != 0;
}

bool sends_what_it_fills(posted_send const &later, posted_send const &earlier) {
  if (later.fills_memory()) return false;
  for (auto const &source : later.list.entries()) {
    for (auto const &sink : earlier.list.entries()) {
      if ((is_inline(later.request) || source.lkey == sink.lkey) &&
          overlap(source.addr, source.length, sink.addr, sink.length))
        return true;
    }
  }
  return false;
}

bool changes_what_it_reads(posted_send const &later, posted_send const &earlier) {
  auto const &[address, key] = earlier.request.wr.rdma;
  auto const &wanted = later.request.wr;
  if (earlier.request.opcode != IBV_WR_RDMA_READ) return false;
  if (is_atomic(later.request))
    return wanted.atomic.rkey == key && overlap(wanted.atomic.remote_addr, 8, address, earlier.list.length());
  return later.request.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM && wanted.rdma.rkey == key &&
         overlap(wanted.rdma.remote_addr, later.list.length(), address, earlier.list.length());
}

}  // namespace

std::optional<finding> judge_fence(qp_shadow const &qp, std::size_t index) {
  constexpr std::size_t furthest = 256;
  auto const &later = qp.sends[index];
  if (qp.fills_in_flight == 0 || later.request.opcode == IBV_WR_RDMA_READ) return std::nullopt;
  // Inline bytes are copied during the post, which no fence delays.
  bool const is_copied = is_inline(later.request);
  bool is_fenced = false;
  for (auto before = index; before != 0 && index - before < furthest;) {
    is_fenced |= (qp.sends[before].request.send_flags & IBV_SEND_FENCE) != 0;
    if (is_fenced && !is_copied) break;
    auto const &earlier = qp.sends[--before];
    if (!earlier.fills_memory()) continue;
    bool const is_early = sends_what_it_fills(later, earlier);
    if (!is_early && (is_fenced || !changes_what_it_reads(later, earlier))) continue;
    return finding{
        mistake::missing_fence,
        is_early ? "a request sends a buffer that an unfinished read or atomic is to fill"
                 : "a request changes remote memory that an unfinished read is to fetch",
        fmt::format("{}; behind {}", qp.describe(later), qp.describe(earlier)),
        "without a fence, a request may run before the reads and atomics ahead of it have finished",
        is_early && is_copied
            ? "poll the earlier completion first, since no fence delays an inline request's copy"
            : "give it IBV_SEND_FENCE, or poll the earlier completion first"};
  }
  return std::nullopt;
}

std::optional<finding> judge_flags(qp_shadow const &qp, posted_send const &send) {
  auto const has = [&](unsigned flag) { return (send.request.send_flags & flag) != 0; };
  if (has(IBV_SEND_INLINE) && send.fills_memory()) {
    return finding{mistake::wrong_flag, "a read or an atomic has IBV_SEND_INLINE", qp.describe(send),
                   "only a send or a write can be inline", "leave the flag out"};
  }
  if (has(IBV_SEND_IP_CSUM)) {
    return finding{mistake::wrong_flag, "a request has IBV_SEND_IP_CSUM", qp.describe(send),
                   "that flag needs a device that offloads checksums", "leave the flag out"};
  }
  if (has(IBV_SEND_SOLICITED) && !send.needs_receive()) {
    return finding{mistake::ignored_flag, "IBV_SEND_SOLICITED wakes nobody here", qp.describe(send),
                   "only a request that uses up a receive can be solicited",
                   "leave the flag out, or write with an immediate"};
  }
  if (!has(IBV_SEND_FENCE) || qp.type == IBV_QPT_RC) return std::nullopt;
  return finding{mistake::ignored_flag, "IBV_SEND_FENCE orders nothing here", qp.describe(send),
                 "only an RC QP has fences", "leave the flag out"};
}

}  // namespace soft::check::requests
