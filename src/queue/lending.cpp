#include "async/errors.h"
#include "memory/domain.h"
#include "queue/queue_pair.h"

namespace verbena {
namespace detail {
namespace {

// Gives a lent key its memory, in its place on the send queue.
template <class Post>
class key_change final : public awaiter<key_change<Post>>, operation {
 public:
  key_change(queue_pair &through, verb kind, lent_key &lent, Post post)
      : operation(through.sends, kind, form::custom), lent_(lent), post_(post) {}
  ~key_change() { abandon(); }

  using operation::suspend;
  void await_resume() { take_length(); }

 private:
  int post_itself(ibv_qp *handle) override {
    return lent_.domain->ledger.post_for(lent_, [&] { return post_(handle, request.wr_id); });
  }

  lent_key &lent_;
  Post post_;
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

void check_loan(queue_pair const &through, access rights) {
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

}  // namespace

// The only maker of grants. Each owns its key from the start, so that whatever goes wrong revokes it.
struct lender {
  static task<grant> lend(std::shared_ptr<queue_pair> through, local_slice range, access rights);
};

task<grant> lender::lend(std::shared_ptr<queue_pair> through, local_slice range, access rights) {
  check_loan(*through, rights);
  grant made;
  if (range.length() == 0) co_return made;
  auto const &lent = made.inside_ = std::make_shared<lent_key>(inside::of(*through->domain()).shared);
  bool const is_window =
      lent->domain->ledger.open(*lent, range, rights, through->windows) == grant::kind::window;
  if (is_window) {
    auto const post = [&](ibv_qp *handle, std::uint64_t id) {
      return post_bind(handle, id, *lent, range, rights);
    };
    co_await key_change(*through, verb::bind, *lent, post);
  }
  made.remote_ = {remote_mr(range.addr(), range.length(), lent->key), is_window};
  co_return made;
}

}  // namespace detail

task<grant> qp::lend(local_slice const &range, access rights) {
  return detail::lender::lend(inside_, range, rights);
}

task<grant> qp::lend(void const *data, std::size_t length, access rights) {
  return detail::lender::lend(inside_, {const_cast<void *>(data), length, 0}, rights);
}

}  // namespace verbena
