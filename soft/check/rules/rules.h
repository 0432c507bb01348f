#pragma once

#include "check/shadow.h"

// The rules, a file for each family. A function that takes a shadow needs its lock held. Those that give a
// finding leave the report to their caller, which knows the call.
namespace soft::check {

namespace keys {
// A local list, before the device looks at it. Keys that a queued request may yet configure pass.
std::optional<finding> judge_list(node &own, std::uint32_t domain, unsigned rights,
                                  std::span<ibv_sge const> list);
// The far side of a request that has failed.
std::optional<finding> judge_remote(qp_shadow const &qp, posted_send const &send, far_end const &far);
// A request that failed with `status`, when nothing more exact can be said.
std::optional<finding> judge_status(qp_shadow const &qp, posted_send const &send, ibv_wc_status status);
std::optional<finding> judge_receive(qp_shadow const &qp, posted_receive const &receive);
}  // namespace keys

namespace buffers {
std::optional<std::size_t> digest(qp_shadow const &qp, posted_send const &send);
std::optional<finding> judge_completed(qp_shadow const &qp, posted_send const &send);
void on_changed_bytes(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type);
// Before a region loses its memory.
void check_withdrawal(region const &doomed, char const *call);
}  // namespace buffers

namespace pages {
void watch(region const &made);
void forget(region const &doomed);
// Before a request uses a range of one of this process's keys.
void check_use(node &own, ibv_sge const &used, std::function<std::string()> const &describe,
               char const *call);
}  // namespace pages

namespace requests {
// Of the request at that place among the QP's.
std::optional<finding> judge_fence(qp_shadow const &qp, std::size_t index);
std::optional<finding> judge_flags(qp_shadow const &qp, posted_send const &send);
}  // namespace requests

namespace causes {
// Where no rule has more to say than the device.
finding failed(qp_shadow const &qp, posted_send const &send, ibv_wc_status status);
// A request that is retried without end.
finding lost(qp_shadow const &qp, posted_send const &send);
finding flushed(qp_shadow const &qp);
void on_drop(std::uint32_t qp_number, ibv_send_wr const &request, ibv_qp_type type, outcome result);
void on_missing_receive(std::uint32_t qp_number, std::chrono::microseconds delay);
}  // namespace causes

namespace room {
finding missing_receive(qp_shadow const &qp, posted_send const &send, bool has_failed);
finding short_receive(std::string values);
// After a post of `wanted` more requests found no room.
std::optional<finding> judge_full_queue(qp_shadow const &qp, std::size_t wanted);
void check_overrun(cq_handle const &queue, char const *call);
}  // namespace room

namespace states {
// After the device refused a post, or a transition.
std::optional<finding> judge_send(qp_shadow const &qp, ibv_qp_state state);
std::optional<finding> judge_receive(qp_shadow const &qp);
std::optional<finding> judge_transition(qp_shadow const &qp, ibv_qp_state from, ibv_qp_attr const &asked,
                                        int mask, failure const &refusal);
}  // namespace states

namespace peers {
std::optional<finding> judge_mtu(qp_shadow const &qp, far_end const &far);
std::optional<finding> judge_read_depth(qp_shadow const &qp, far_end const &far);
std::optional<finding> judge_psn(qp_shadow const &qp, far_end const &far);
// Keeps a peer in this process from reporting the same mistake from its side.
void excuse(qp_shadow const &qp, far_end const &far);
}  // namespace peers

namespace events {
// Before an object is destroyed.
void check_acknowledged(child &doomed);
void watch(ibv_cq const &made);
void forget(ibv_cq const &doomed);
void note_armed(ibv_cq const *queue);
// Its event was read.
void note_disarmed(ibv_cq const *queue);
// A completion was taken from it.
void note_polled(ibv_cq const &queue);
void begin_sleep(completion_channel &channel);
void end_sleep();
void forget(completion_channel const &doomed);
void patrol();
}  // namespace events

namespace umr {
// Before a batch is posted, with no shadow's lock. Gives the keys to forget if the batch does not run.
std::vector<std::uint32_t> note_configured(std::list<key_change> const &changes);
void forget(std::span<std::uint32_t const> keys);
void note_uses(ibv_send_wr const &request, std::span<ibv_sge const> list);
void note_uses(std::span<ibv_sge const> list);
// Before a QP forgets what has arrived on it.
void note_arrivals(qp_shadow &qp);
void check_used(std::uint32_t key);
void check_all_used();
}  // namespace umr

namespace leftovers {
void add(object const &created);
void remove(object const &doomed);
struct object_kind {
  char const *noun;
  char const *destroyer;
};
object_kind kind_of(object const &subject);
stack origin_of(object const &created);
void note_at_exit();
}  // namespace leftovers

}  // namespace soft::check
