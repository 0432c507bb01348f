#include "queue/staging.h"

#include <algorithm>

#include "base/errors.h"
#include "memory/domain.h"
#include "queue/explain.h"
#include "queue/operation_queue.h"

namespace verbena::detail {
namespace {

// Any failure of a piece fails the QP, and so the operation behind it.
class piece final : public own_request {
 public:
  piece(operation_queue &on, verb kind, remote_mr const &target, local_slice const &part)
      : own_request(on, kind, target, part) {
    memory = form::piece;
  }
  void end(ibv_wc const & /*completion*/) override {}
};

}  // namespace

void check_form(operation const &checked) {
  if (checked.memory == form::unregistered && !checked.is_in_host_memory()) {
    throw failure(errno_code(EINVAL), "{} has an address in a dma-buf and no key: pass a local_slice",
                  describe(checked));
  }
  if ((checked.memory == form::region || checked.memory == form::unregistered) &&
      checked.length > UINT32_MAX) {
    throw failure(
        errc::too_long,
        "{} is too long for a form that counts in 32 bits: pass a local_slice, as from local_mr::slice()",
        describe(checked));
  }
}

error explain_uncopyable(operation const &receive) {
  return failure(errno_code(EOPNOTSUPP),
                 "{} cannot fill a dma-buf: with an SRQ, or after receive(), messages are copied from the "
                 "library's buffers",
                 describe(receive));
}

void stage(operation &staged, std::shared_ptr<pd> const &domain) {
  if (staged.memory != form::unregistered || staged.length == 0) return;
  bool const is_source = staged.what < verb::read;
  auto const bytes = staged.bytes();
  auto &kept = staged.more();
  if (bytes.size() > staging_pool::copy_limit) {
    kept.region = std::make_shared<local_mr>(
        domain->reg_mr(bytes.data(), bytes.size(), is_source ? access::none : access::local_write));
    staged.aim_at(kept.region->slice());
    return;
  }
  kept.staging = borrow(domain, bytes.size());
  staged.aim_at(kept.staging.slice().slice(0, bytes.size()));
  if (is_source) {
    std::ranges::copy(bytes, kept.staging.slice().bytes().begin());
  } else {
    kept.staged_for = bytes;
  }
}

void split(operation &whole, std::uint64_t longest) {
  local_slice const single(whole.bytes().data(), whole.length, whole.entry.lkey);
  auto &remote = whole.request.wr.rdma;
  auto const what = whole.what == verb::read ? verb::read : verb::write;
  auto &kept = whole.more();
  local_slice latest;
  for (auto const &part : whole.memory == form::list ? whole.list() : std::span(&single, 1)) {
    for (std::size_t offset = 0; offset < part.length(); offset += latest.length()) {
      if (latest.length() != 0) {
        remote_mr const target(reinterpret_cast<void *>(remote.remote_addr + kept.bytes_in_pieces),
                               latest.length(), remote.rkey);
        kept.pieces.push_back(std::make_unique<piece>(*whole.queue, what, target, latest));
        if ((whole.request.send_flags & IBV_SEND_INLINE) == 0) kept.pieces.back()->forbid_inline();
        kept.bytes_in_pieces += latest.length();
      }
      latest = part.slice(offset, std::min<std::size_t>(longest, part.length() - offset));
    }
  }
  remote.remote_addr += kept.bytes_in_pieces;
  whole.memory = form::slice;
  whole.aim_at(latest);
}

}  // namespace verbena::detail
