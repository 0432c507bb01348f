#pragma once

#include <infiniband/verbs.h>
#include <sys/utsname.h>

#include <cerrno>
#include <optional>
#include <string_view>

#include "verbs/resources.h"

namespace verbs {

template <class T>
struct difference {
  T hardware;
  T soft_roce;
  T soft_roce_6_1 = soft_roce;

  T on(device const &nic) const {
    if (!std::string_view(ibv_get_device_name(nic.context->device)).starts_with("rxe")) return hardware;
    utsname host{};
    uname(&host);
    return std::string_view(host.release).starts_with("6.1.") ? soft_roce_6_1 : soft_roce;
  }
};

// Every known way in which Soft-RoCE (Linux 6.12) differs from the man pages or a ConnectX. Tests assert
// the second value on Soft-RoCE, and the first on every other device. A third is for Linux 6.1, where that
// differs again.
namespace differs {

// Its requester fails the QP before its completer has reported the request's own status. 6.1 reports it,
// but takes a wrong key for a malformed request.
constexpr difference<ibv_wc_status> wrong_source_key{IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR,
                                                     IBV_WC_LOC_QP_OP_ERR};
constexpr difference<ibv_wc_status> source_past_its_region{IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR,
                                                           IBV_WC_LOC_PROT_ERR};

// Its responder treats a send that does not fit, like a receive with a bad key, as a malformed request
// of its own.
constexpr difference<ibv_wc_status> short_receive_at_sender{IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR};
constexpr difference<ibv_wc_status> short_receive{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR};
constexpr difference<ibv_wc_status> wrong_receive_key{IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_QP_OP_ERR};

// Its provider checks an atomic's alignment in the post; hardware leaves that to the responder.
constexpr difference<bool> posts_misaligned_atomic{true, false};

// For too many entries or too much inline data, mlx5's provider gives the same error as for a full queue.
constexpr difference<int> oversized_request{ENOMEM, EINVAL};

// Its responder fails the QP without raising IBV_EVENT_QP_ACCESS_ERR.
constexpr difference<bool> reports_access_error{true, false};

// ibv_req_notify_cq(3) counts every unsuccessful completion as solicited; Soft-RoCE looks only at the flag,
// though 6.1 keeps the rule.
constexpr difference<bool> failure_is_solicited{true, false, true};

// ibv_req_notify_cq(3) promises an event only for a later entry. A ConnectX also gives one for those that
// wait.
constexpr difference<bool> fires_for_waiting_entries{true, false};

// Posting a receive does not enter the kernel, so nothing notices one that comes after the flush.
constexpr difference<bool> flushes_late_receive{true, false};

// mlx5's provider removes a QP's entries from its CQs; Soft-RoCE's does not.
constexpr difference<bool> erases_completions{true, false};

// It frees a slot when the request completes, whether or not anything is signalled or polled.
constexpr difference<bool> slots_wait_for_a_poll{true, false};

// It sends a request's Q_Key as it is, even one whose top bit asks for the QP's own.
constexpr difference<bool> honours_own_qkey_bit{true, false};

// It drops a datagram that exceeds the MTU and reports success.
constexpr difference<ibv_wc_status> oversized_datagram{IBV_WC_LOC_LEN_ERR, IBV_WC_SUCCESS};

// It drops a datagram that is longer than its receive, and completes nothing. 6.1 treats it like a send.
constexpr difference<std::optional<ibv_wc_status>> short_datagram_receive{IBV_WC_LOC_LEN_ERR, std::nullopt,
                                                                          IBV_WC_LOC_QP_OP_ERR};

// As with a wrong source key, its requester fails the QP before the bind's own status is reported.
constexpr difference<ibv_wc_status> failed_bind{IBV_WC_MW_BIND_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_MW_BIND_ERR};

// It takes a region that a window is bound to for a wrong argument.
constexpr difference<int> deregistering_under_a_window{EBUSY, EINVAL};

// It lets a write run past the end of a window, as long as that stays inside the region.
constexpr difference<ibv_wc_status> write_past_a_window{IBV_WC_REM_ACCESS_ERR, IBV_WC_SUCCESS};

// Its receive gives the invalidated key, but not IBV_WC_WITH_INV.
constexpr difference<unsigned> invalidation_flag{IBV_WC_WITH_INV, 0};

// 6.1 rounds a queue up to one less than a power of two, and reports the depth that was asked for.
constexpr difference<bool> reports_whole_queue{true, true, false};

// 6.1 never raises IBV_EVENT_QP_LAST_WQE_REACHED.
constexpr difference<bool> reports_last_wqe{true, true, false};

// 6.1 has no atomic write. The provider posts one all the same, and it succeeds without writing.
constexpr difference<bool> writes_atomically{true, true, false};

}  // namespace differs
}  // namespace verbs
