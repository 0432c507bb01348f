// A buffer that is changed or deregistered while in flight.

#include <fmt/format.h>

#include "check/rules/rules.h"
#include "check/text/words.h"
#include "memory/address_space.h"

namespace soft::check::buffers {
namespace {

// A reply may prove that a request has arrived, and what arrives may itself be written to the buffer.
bool may_be_answered(qp_shadow const &qp, posted_send const &send) {
  return qp.is_written_to() || qp.heard() != send.heard;
}

bool can_receive(qp_shadow const &qp) {
  if (!qp.row.now.load().accepts_requests()) return false;
  if (qp.type == IBV_QPT_UD) return true;
  auto const far = qp.find_far_end();
  return far && far->is_listening();
}

finding changed(char const *summary, std::string request) {
  return {mistake::buffer_changed, summary, std::move(request),
          "the device may read a buffer at any time until its request's completion, or a later one of its "
          "queue, is polled",
          "poll the completion before you reuse the buffer, or give each request its own, or use "
          "IBV_SEND_INLINE"};
}

finding withdrawn(region const &doomed, std::string const &request) {
  auto const start = reinterpret_cast<std::uintptr_t>(doomed.addr);
  return {
      mistake::buffer_deregistered,
      fmt::format("lkey {:#x} is deregistered while a request uses it", doomed.lkey),
      fmt::format("{}; the region is [{:#x}, {:#x}), {} bytes", request, start, start + doomed.length,
                  doomed.length),
      "a buffer must stay registered until its request's completion, or a later one of its queue, is polled",
      "poll the completion first, or move the QP to ERR or destroy it before you deregister"};
}

posted_send const *find_sender(qp_shadow &qp, std::uint32_t key) {
  if (qp.state() == IBV_QPS_ERR) return nullptr;
  auto const *const unsent = qp.first_unsent();
  bool has_left = true;
  for (auto const &send : qp.sends) {
    has_left &= &send != unsent;
    if (is_inline(send.request) || !send.list.holds(key)) continue;
    if (!has_left || send.fills_memory() || !may_be_answered(qp, send)) return &send;
  }
  return nullptr;
}

posted_receive const *find_receiver(receive_shadow const &receives, std::uint32_t key, std::uint32_t taken) {
  auto const found = std::ranges::find_if(receives.posted, [&](posted_receive const &receive) {
    return static_cast<std::int32_t>(receive.ticket - taken) > 0 && receive.list.holds(key);
  });
  return found == receives.posted.end() ? nullptr : &*found;
}

std::optional<finding> judge_receives(qp_shadow &qp, region const &doomed) {
  std::unique_lock<std::mutex> lock;
  if (qp.shared_receives) lock = std::unique_lock(qp.shared_receives->mutex);
  auto const &receives = qp.shared_receives ? qp.shared_receives->receives : qp.receives;
  // An SRQ's shadow may still have receives whose completions a reset took away.
  auto const taken = qp.shared_receives
                         ? qp.queues().receives.taken()
                         : receives.tickets - static_cast<std::uint32_t>(receives.posted.size());
  auto const *receive = find_receiver(receives, doomed.lkey, taken);
  if (receive == nullptr || !can_receive(qp)) return std::nullopt;
  return withdrawn(doomed, qp.describe(*receive));
}

}  // namespace

// Nothing for memory that may be gone: that of a wrong key, an on-demand region or a large block that was
// freed.
std::optional<std::size_t> digest(qp_shadow const &qp, posted_send const &send) {
  constexpr std::uint32_t large = 64 * 1024;
  if (is_inline(send.request) || send.fills_memory()) return std::nullopt;
  std::size_t sum = 0;
  for (auto const &[address, length, value] : send.list.entries()) {
    if (length == 0) continue;
    auto const key = qp.segment().find_key(value);
    if (!key || key->kind != shm::key_kind::region || !key->covers(address, length)) return std::nullopt;
    auto const first = key->address + (address - key->start);
    if (length >= large && !address_space::try_touch(first, length, false)) return std::nullopt;
    sum = sum * 31 + std::hash<std::string_view>()({reinterpret_cast<char const *>(first), length});
  }
  return sum;
}

std::optional<finding> judge_completed(qp_shadow const &qp, posted_send const &send) {
  if (!send.digest || qp.heard() != send.heard) return std::nullopt;
  // The second look is for what arrived during the reading, or is still arriving.
  if (digest(qp, send).value_or(*send.digest) == send.digest || may_be_answered(qp, send))
    return std::nullopt;
  return changed("a buffer changed between its post and its completion", qp.describe(send));
}

void on_changed_bytes(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type) {
  report(changed("a buffer changed while its request waited, and the device sent the new bytes",
                 fmt::format("QP {}: {}", qp_number, text::describe_send(request, list_of(request), type))),
         scene::in("ibv_post_send or ibv_wr_complete, earlier"));
}

void check_withdrawal(region const &doomed, char const *call) {
  if (!held_list::may_hold(doomed.lkey)) return;
  bool is_reported = false;
  for_each_qp([&](qp_shadow &qp) {
    auto const *send = find_sender(qp, doomed.lkey);
    auto const found = send != nullptr ? withdrawn(doomed, qp.describe(*send)) : judge_receives(qp, doomed);
    if (!found) return;
    qp.is_explained = true;
    if (std::exchange(is_reported, true)) return;
    report(*found, send != nullptr ? send->seen_from(scene::in(call)) : scene::in(call));
  });
}

}  // namespace soft::check::buffers
