#include "datapath/explain.h"

#include <verbena/completion_status.h>

#include "base/errors.h"
#include "datapath/work_queue.h"
#include "memory/grant_registry.h"

namespace verbena {
namespace detail {
namespace {

class status_category final : public std::error_category {
  char const *name() const noexcept override { return "ibv_wc_status"; }
  std::string message(int value) const override {
    return ibv_wc_status_str(static_cast<ibv_wc_status>(value));
  }
};

char const *name_of(verb what) {
  switch (what) {
    case verb::write: return "a write";
    case verb::write_with_imm: return "a write with immediate";
    case verb::send: return "a send";
    case verb::send_with_imm: return "a send with immediate";
    case verb::read: return "a read";
    case verb::compare_and_swap: return "a compare-and-swap";
    case verb::fetch_and_add: return "a fetch-and-add";
    case verb::invalidate: return "the invalidation of a memory window";
    case verb::bind: return "the binding of a memory window";
    case verb::configure: return "the configuration of a layout's indirect key";
    case verb::receive: return "a receive";
  }
  return "a raw request";
}

std::uint32_t rkey_of(request const &one_sided) {
  return is_atomic(one_sided.what) ? one_sided.wr.atomic.rkey : one_sided.wr.rdma.rkey;
}

char const *right_for(verb what) {
  if (what == verb::read) return "remote_read";
  return what == verb::write || what == verb::write_with_imm ? "remote_write" : "remote_atomic";
}

// Whether the key that the device refused is sound in a domain of this process.
bool is_of_another_domain(request const &failed, ibv_wc_status status) {
  auto const what = failed.what;
  if (status == IBV_WC_LOC_PROT_ERR && failed.num_sge == 1) {
    return domain_of_key(key_kind::local, failed.entry.lkey, failed.entry.addr, failed.entry.length,
                         what < verb::read ? access::none : access::local_write) != nullptr;
  }
  if (status != IBV_WC_REM_ACCESS_ERR || is_send(what)) return false;
  auto const right = what < verb::read ? access::remote_write
                     : is_atomic(what) ? access::remote_atomic
                                       : access::remote_read;
  return domain_of_key(key_kind::remote, rkey_of(failed), failed.wr.rdma.remote_addr, failed.length, right) !=
         nullptr;
}

// Soft-RoCE reports a short receive as a QP or remote operation error, so those name that cause too.
bool is_probe(request const &posted) {
  return posted.what == verb::write && posted.length == 0 && rkey_of(posted) == 0;
}

std::string likely_cause(request const &failed, ibv_wc_status status) {
  auto const what = failed.what;
  if (what == verb::send && failed.opcode == IBV_WR_SEND_WITH_INV &&
      (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_OP_ERR)) {
    return "The grant that it returns was revoked or returned before, or the peer's receive buffer is too "
           "short";
  }
  if (is_of_another_domain(failed, status))
    return fmt::format("The {} key {}", status == IBV_WC_LOC_PROT_ERR ? "local" : "remote",
                       of_another_domain);
  switch (status) {
    case IBV_WC_MW_BIND_ERR: return "Its region was destroyed, or its grant revoked, while it was posted";
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
      if (what != verb::receive) {
        // Soft-RoCE on Linux 6.1 takes a wrong key for a malformed request.
        return fmt::format("The request is longer than the port allows, or malformed{}",
                           status == IBV_WC_LOC_LEN_ERR ? "" : ", or its local key is wrong or stale");
      }
      return fmt::format("The receive buffer is too short for the peer's message{}{}",
                         failed.plays == request::role::piece ? " (raise message_size in the options)" : "",
                         status == IBV_WC_LOC_LEN_ERR ? "" : ", or its key is wrong");
    case IBV_WC_LOC_PROT_ERR:
      return "The local key is wrong or stale: the buffer's region was deregistered, belongs to another pd, "
             "or lacks local_write";
    case IBV_WC_REM_ACCESS_ERR:
      return fmt::format(
          "The remote key is wrong or stale (its region was deregistered, or its grant revoked), it is of "
          "another protection domain than the peer's QP, the range "
          "is out of that region's bounds, or the region does not grant {}",
          right_for(what));
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_OP_ERR:
      if (is_probe(failed))
        return "The peer's QP allows no remote write: allow it there, or set keep_alive to 0";
      return is_send(what) ? "The peer's receive buffer is too short or has a wrong key, or the two ends "
                             "disagree on the MTU"
                           : "The peer's QP does not allow this operation, an atomic is misaligned, or the "
                             "two ends disagree on the MTU";
    case IBV_WC_RETRY_EXC_ERR:
      return "The peer did not answer: its process ended, its QP failed or is not connected yet, the link is "
             "down, or the two ends disagree on GID, MTU or PSN";
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return "The peer posted no receive in time: post it earlier, or leave rnr_retries unset";
    default: return "The device gives no further reason";
  }
}

}  // namespace

std::string describe(request const &described) {
  auto const what = described.what;
  if ((what > verb::fetch_and_add && what != verb::receive) ||
      (what == verb::receive && described.length == 0))
    return name_of(what);
  if (what == verb::receive) return fmt::format("a receive into {} bytes", described.length);
  if (is_send(what)) return fmt::format("{} of {} bytes", name_of(what), described.length);
  if (is_probe(described)) return "an empty write that probes the peer";
  return fmt::format("{} of {} bytes at {:#x} with key {:#x}", name_of(what), described.length,
                     described.wr.rdma.remote_addr, rkey_of(described));
}

error explain_completion(request const &failed, std::string const &connection) {
  auto const &completion = failed.completion;
  auto const vendor =
      completion.vendor_err != 0 ? fmt::format(", vendor code {:#x}", completion.vendor_err) : "";
  return {completion_code(completion.status),
          fmt::format("{} failed ({}{}). {}. [{}]", describe(failed), ibv_wc_status_str(completion.status),
                      vendor, likely_cause(failed, completion.status), connection),
          error::effect::possible};
}

error explain_flush(std::string const &what, error const &cause, error::effect so_far) {
  return {completion_code(IBV_WC_WR_FLUSH_ERR),
          fmt::format(
              "{} {}: {}", what,
              so_far == error::effect::possible ? "was flushed, and may have taken effect" : "was not posted",
              cause.what()),
          so_far, cause.code()};
}

error explain_cancellation(request const &cancelled, error::effect so_far) {
  return explain_cancellation(describe(cancelled), static_cast<std::errc>(cancelled.cancelled), so_far);
}

error explain_cancellation(std::string const &what, std::errc reason, error::effect so_far) {
  return {std::make_error_code(reason),
          fmt::format("{} {} {}", what, cancellation_verb(reason),
                      so_far == error::effect::possible
                          ? "while posted, which fails the QP; it may have taken effect"
                          : fmt::format("before it took effect{}", unharmed)),
          so_far};
}

// The library counts the slots itself, so ENOMEM from the device has one of its other two meanings.
error explain_refused_post(request const &refused, int number, ibv_qp_cap const &granted) {
  auto const what = describe(refused);
  if (number == ECANCELED)
    return failure(errno_code(number), "{} was not posted: its region or grant ended while it waited", what);
  if (number != ENOMEM && number != EINVAL) return system_failure(number, "the device refused {}", what);
  return failure(errno_code(number),
                 "the device refused {}: {}; it may have more than {} send or {} receive entries, more than "
                 "{} inline bytes, or an opcode that this QP lacks",
                 what, errno_code(number).message(), granted.max_send_sge, granted.max_recv_sge,
                 granted.max_inline_data);
}

error work_queue::explain(request const &ended) const {
  using enum request::outcome;
  auto const so_far = ended.status == flushed ? error::effect::possible : error::effect::none;
  if (ended.status == failed) return explain_completion(ended, connection_->describe());
  if (ended.status == refused) return explain_refused_post(ended, ended.refusal, connection_->capacities());
  if (ended.status == unconnected) {
    return failure(errc::not_connected, "{} was not posted: the QP is not connected; call rtr and rts first",
                   describe(ended));
  }
  if (ended.cancelled != 0) return explain_cancellation(ended, so_far);
  return explain_flush(describe(ended), *connection_->failure(), so_far);
}

}  // namespace detail

std::error_code completion_code(ibv_wc_status status) noexcept {
  static detail::status_category const category;
  return {status, category};
}

}  // namespace verbena
