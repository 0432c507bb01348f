#include "transfer/grants.h"

#include "base/errors.h"
#include "loop/aside.h"
#include "memory/pd_impl.h"
#include "transfer/layouts.h"
#include "transfer/posting.h"

namespace verbena {
namespace detail {
namespace {

// Gives a lent key its memory, in its place on the send queue.
template <class Post>
struct key_change final : request {
  key_change(qp::impl &through, verb kind, lent_key &changed, Post how)
      : request(through.sends, kind), lent(changed), post(how) {
    set_entry({});
    plays = role::custom;
    post_itself = [](request &own, ibv_qp *handle) {
      auto &self = static_cast<key_change &>(own);
      if (self.what != verb::configure && self.must_wait()) return not_yet;
      return self.lent.domain->registry.post_for(self.lent, [&] { return self.post(handle, self.wr_id); });
    };
  }

  // Soft-RoCE repeats a bind when it retries a request before it, and the second time fails the QP. Elsewhere
  // it waits only for a send that may stall, so that it can be cancelled without harm. A channel's have
  // credit.
  bool must_wait() const {
    bool const waits_for_all = lent.domain->port.is_soft_roce();
    bool found = false;
    if (!waits_for_all && lent.kind != loan_of::memory) return false;
    queue_of(*this).posted().for_each([&](request const &each) {
      found |= waits_for_all ? each.what != verb::bind : needs_receive(each.what);
    });
    return found;
  }

  lent_key &lent;
  Post post;
};

int post_bind(ibv_qp *handle, std::uint64_t id, lent_key const &lent, local_slice const &range,
              access rights) {
  ibv_send_wr bind{.wr_id = id, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
  bind.bind_mw = {lent.window,
                  lent.key,
                  {lent.beneath, reinterpret_cast<std::uintptr_t>(range.addr()), range.length(),
                   static_cast<unsigned>(rights) & ~unsigned{IBV_ACCESS_LOCAL_WRITE}}};
  ibv_send_wr *bad = nullptr;
  int const number = ibv_post_send(handle, &bind, &bad);
  // The next bind names the window by this key, and verbs leave it to us to note that.
  if (number == 0) lent.window->rkey = lent.key;
  return number;
}

void check_loan(qp::impl const &through, access rights) {
  through.mark.refuse_if_inherited("this QP");
  if (!allows(access::all, rights) || allows(access::local_write, rights)) {
    throw failure(errno_code(EINVAL),
                  "cannot lend memory with access {:#x}: give remote_read, remote_write or remote_atomic",
                  static_cast<unsigned>(rights));
  }
  if (auto const cause = through.failure()) {
    throw error(completion_code(IBV_WC_WR_FLUSH_ERR), fmt::format("nothing was lent: {}", cause->what()),
                error::effect::none, cause->code());
  }
  if (!through.can_send())
    throw failure(errc::not_connected, "nothing was lent: the QP is not connected; call rtr and rts first");
}

void check_layout_loan(qp::impl const &through, layout const &scattered, access rights) {
  check_loan(through, rights);
  auto &body = impl_of(scattered);
  if (allows(rights, access::local_write)) body.check_writable();
  if (auto const *const obstacle = obstacle_to_umr(through, body.shape)) {
    throw failure(errno_code(EOPNOTSUPP),
                  "a layout of {} pieces can be lent as one region only by UMR, and {}. Lend its slices one "
                  "by one, or send it",
                  body.shape.piece_count(), obstacle);
  }
}

}  // namespace

task<grant> lender::lend(std::shared_ptr<qp::impl> through, local_slice range, access rights, loan_of kind) {
  check_loan(*through, rights);
  grant made;
  if (range.length() == 0) co_return made;
  auto const &lent = made.impl_ = std::make_shared<lent_key>(impl_of(*through->domain()).shared);
  lent->kind = kind;
  bool const is_window =
      lent->domain->registry.open(*lent, range, rights, through->windows) == grant::kind::window;
  if (is_window) {
    auto const post = [&](ibv_qp *handle, std::uint64_t id) {
      return post_bind(handle, id, *lent, range, rights);
    };
    key_change bind(*through, verb::bind, *lent, post);
    auto const bound = co_await as_result(post_and_wait(bind));
    if (!bound) co_yield fail_with(bound.error());
  }
  made.remote_ = {remote_mr(range.addr(), range.length(), lent->key), is_window};
  co_return made;
}

task<grant> lender::lend(std::shared_ptr<qp::impl> through, layout scattered, access rights) {
  auto &body = impl_of(scattered);
  bool const may_be_plain =
      scattered.way_required() != layout::way::umr && obstacle_to_umr(*through, body.shape) != nullptr;
  if (scattered.length() == 0 || (body.shape.piece_count() == 1 && may_be_plain)) {
    auto const range = body.gather_list.empty() ? local_slice() : body.gather_list.front();
    body.taken = layout::way::gather;
    co_return co_await lend(through, range, rights);
  }
  check_layout_loan(*through, scattered, rights);
  auto const &domain = impl_of(*through->domain()).shared;
  // A new one, since only destroying it revokes it at once.
  auto key = create_indirect_key(domain->handle.get(), through->umr_entries());
  if (!key) throw system_failure(errno, "cannot create an indirect key on {}", domain->port.name);
  grant made;
  auto &lent = *(made.impl_ = std::make_shared<lent_key>(domain));
  lent.key = key->rkey;
  lent.indirect = std::move(*key);
  lent.rights = rights;
  co_await reconfigure(through, made, scattered);
  co_return made;
}

task<void> lender::take_back(std::shared_ptr<qp::impl> through, grant &lent) {
  if (lent.made_of() != grant::kind::window) co_return;
  auto const post = [key = lent.remote().rkey()](ibv_qp *handle, std::uint64_t id) {
    ibv_send_wr invalidate{.wr_id = id, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED};
    invalidate.invalidate_rkey = key;
    ibv_send_wr *bad = nullptr;
    return ibv_post_send(handle, &invalidate, &bad);
  };
  key_change invalidation(*through, verb::invalidate, *lent.impl_, post);
  auto const ended = co_await as_result(post_and_wait(invalidation));
  if (ended) lent.revoke_after(lent.remote().rkey());
}

task<void> lender::revoke_aside(grant &lent) {
  if (auto *const key = lent.impl_.get()) co_await aside([key] { key->domain->registry.revoke(*key); });
}

task<void> lender::reconfigure(std::shared_ptr<qp::impl> through, grant &changed, layout scattered) {
  auto const lent = changed.impl_;
  auto &body = impl_of(scattered);
  if (changed.made_of() != grant::kind::indirect_key || lent->domain != impl_of(*through->domain()).shared ||
      scattered.length() == 0) {
    throw failure(errno_code(EINVAL),
                  "only a live indirect key of this QP's pd can be reconfigured, and only for a layout that "
                  "is not empty");
  }
  check_layout_loan(*through, scattered, lent->rights);
  if (!fits_a_key(body.shape, lent->indirect->capacity)) {
    throw failure(errc::too_long, "a key of {} entries cannot take this layout: lend it anew",
                  lent->indirect->capacity);
  }
  auto const post = [&](ibv_qp *handle, std::uint64_t id) {
    return post_configuration(handle, id, *lent->indirect, body.shape, lent->rights);
  };
  // If this is cancelled, nobody can tell which of the two patterns the key has.
  lent->domain->registry.rest_on(*lent, body.shape, true);
  key_change configuration(*through, verb::configure, *lent, post);
  co_await post_and_wait(configuration);
  lent->domain->registry.rest_on(*lent, body.shape, false);
  changed.remote_ = {remote_mr(nullptr, scattered.length(), lent->key), false};
  body.taken = layout::way::umr;
}

}  // namespace detail

task<grant> qp::lend(local_slice const &range, access rights) {
  return detail::lender::lend(impl_, range, rights);
}

task<grant> qp::lend(layout const &scattered, access rights) {
  return detail::lender::lend(impl_, scattered, rights);
}

task<void> qp::reconfigure(grant &lent, layout const &scattered) {
  return detail::lender::reconfigure(impl_, lent, scattered);
}

task<grant> qp::lend(void const *data, std::size_t length, access rights) {
  return detail::lender::lend(impl_, {const_cast<void *>(data), length, 0}, rights);
}

}  // namespace verbena
