// How an operation on a layout chooses its way.
#include "transfer/layouts.h"

#include "base/errors.h"
#include "datapath/explain.h"
#include "memory/pd_impl.h"
#include "transfer/staging.h"
#include "verbs/sizes.h"

namespace verbena::detail {
namespace {

using way = layout::way;
using key_state = configured_key::state;

static_assert(layout::impl::most_gathered >= most_entries_in_a_request);

// From this size on, a request for each piece costs less than copying it.
constexpr std::size_t shortest_chained_piece = 2048;

// Nobody awaits it, so the operation that needs it can be cancelled like any other. If it fails, so does the
// QP, and with it that operation.
struct key_configuration final : request {
  key_configuration(qp::impl &through, std::shared_ptr<layout::impl> of,
                    std::shared_ptr<configured_key> taken)
      : request(through.sends, verb::configure), body(std::move(of)), key(std::move(taken)) {
    set_entry({});
    plays = role::vital;
    call_at_end<end>();
    post_itself = [](request &own, ibv_qp *handle) {
      auto &self = static_cast<key_configuration &>(own);
      return post_configuration(handle, self.wr_id, self.key->key, self.body->shape, access::local_write);
    };
  }

  static void end(request &own) {
    std::unique_ptr<key_configuration> const self(static_cast<key_configuration *>(&own));
    self->key->now = self->status == outcome::ok ? key_state::ready : key_state::failed;
    // A receive may be waiting for it.
    pair_of(own).recv_cq.post([pair = pair_of(own).shared_from_this()] {
      if (!pair->receives.pending().empty()) pair->recv_cq.mark_dirty(pair->receives);
    });
  }

  std::shared_ptr<layout::impl> body;
  std::shared_ptr<configured_key> key;
};

// Takes a key, and queues its configuration ahead of whatever the QP sends next. Null if the device has no
// more.
std::shared_ptr<configured_key> configure_key(qp::impl &through, std::shared_ptr<layout::impl> const &body) {
  auto const &domain = impl_of(*through.domain()).shared;
  auto taken = domain->indirect_keys.take(domain->handle.get(), through.umr_entries());
  if (!taken) return nullptr;
  auto key = std::make_shared<configured_key>(domain, std::move(*taken));
  // From another thread it may still be in the inbox, and the owner's own requests would pass it.
  if (through.send_cq.is_owned_here()) key->queued_on = &through.sends;
  through.send_cq.post([pair = through.shared_from_this(), body, key] {
    if (pair->sends.is_drained()) return key->now.store(key_state::failed);
    pair->sends.enqueue(*new key_configuration(*pair, body, key));
  });
  body->offer(key);
  return key;
}

// Whether this thread owns both sides, and a request that it starts now would not wait for any peer.
bool would_post_unhindered(qp::impl &pair) {
  if (!pair.send_cq.is_owned_here() || !pair.recv_cq.is_owned_here()) return false;
  bool is_clear = true;
  for (auto const *requests : {&pair.sends.posted(), &pair.sends.pending()})
    requests->for_each([&](request const &each) { is_clear &= each.posts_itself(); });
  return is_clear;
}

}  // namespace

char const *obstacle_to_umr(qp::impl const &through, pattern const &shape) {
  if (!through.options().umr) return "the QP was made without qp_options::umr";
  if (through.umr_entries() == 0)
    return "only an mlx5 device has UMR, and only if Verbena was built with libmlx5";
  if (!fits_a_key(shape, through.umr_entries())) {
    return "it does not fit one key: each 16 bytes of qp_options::inline_size hold one piece of under 2 GiB, "
           "or one strand with a stride of under 64 KiB";
  }
  return nullptr;
}

error explain_way(request const &refused, layout const &scattered, way tried, char const *obstacle) {
  return failure(errno_code(EOPNOTSUPP), "{} cannot take its layout of {} pieces by {}: {}",
                 describe(refused), impl_of(scattered).shape.piece_count(), to_string(tried), obstacle);
}

void staging::use_layout(layout const &scattered) {
  auto &body = impl_of(layout_.emplace(scattered));
  auto const required = scattered.way_required();
  auto const choose = [&] {
    if (length_ == 0) {
      single.aim_at({});
      return required != way::none ? required : way::gather;
    }
    if (required == way::none) {
      bool const chain_pays = length_ / body.shape.piece_count() >= shortest_chained_piece;
      for (auto const tried : {way::gather, way::umr, chain_pays ? way::chain : way::staging, way::chain}) {
        if (try_way(tried) == nullptr) return tried;
      }
    }
    auto const last = required != way::none ? required : way::staging;
    if (auto const *const obstacle = try_way(last)) throw explain_way(single, scattered, last, obstacle);
    return last;
  };
  body.taken = choose();
}

char const *staging::try_way(way tried) {
  if (tried == way::staging) return try_staging();
  if (tried == way::gather) return try_gather();
  if (tried == way::umr) return try_umr();
  if (single.what != verb::read && single.what != verb::write) return "a message is one request";
  split(impl_of(*layout_).shape.pieces());
  return nullptr;
}

char const *staging::try_gather() {
  auto const &body = impl_of(*layout_);
  if (body.shape.piece_count() > pair_.entries_for(single.what))
    return "a request has fewer entries; see qp_options::entries";
  if (single.what != verb::receive && length_ > pair_.sends.limits.longest)
    return "it is longer than the port's messages";
  gather(body.gather_list);
  return nullptr;
}

char const *staging::try_umr() {
  auto const &body = impl_access::pointer_of(*layout_);
  if (auto const *const obstacle = obstacle_to_umr(pair_, body->shape)) return obstacle;
  bool const is_receive = single.what == verb::receive;
  key_ = body->key_for(*impl_of(*pair_.domain()).shared,
                       !is_receive || would_post_unhindered(pair_) ? &pair_.sends : nullptr);
  if (!key_) {
    if (!pair_.can_send() && !pair_.has_failed()) return "the QP is not connected yet";
    is_receive ? pair_.drive_here() : pair_.send_cq.attach_to_current_loop();
    // If two peers each held a receive back behind a send to the other, neither would ever go on.
    if (is_receive && layout_->way_required() == way::none && !would_post_unhindered(pair_))
      return "the send queue is busy";
    key_ = configure_key(pair_, body);
    if (!key_) return "the device has no more indirect keys";
  }
  single.send_flags &= ~unsigned{IBV_SEND_INLINE};
  use_slice({nullptr, length_, key_->key.lkey});
  if (!is_receive) return nullptr;
  single.plays = request::role::custom;
  single.context = key_.get();
  single.post_itself = [](request &own, ibv_qp * /*handle*/) {
    return static_cast<configured_key *>(own.context)->now == key_state::ready ? request::as_usual
                                                                               : request::not_yet;
  };
  return nullptr;
}

char const *staging::try_staging() {
  auto const &shape = impl_of(*layout_).shape;
  if (!shape.is_host_memory()) return "device memory cannot be copied; use fewer pieces, or UMR";
  // No message fills more of a receive.
  auto const size = single.what == verb::receive ? std::min(length_, pair_.receives.limits.longest) : length_;
  if (size > impl_of(*pair_.domain()).port.limits.max_mr_size)
    return "it is longer than the device's regions";
  buffer_ = borrow(pair_.domain(), size);
  use_slice(buffer_.slice().slice(0, size));
  return nullptr;
}

}  // namespace verbena::detail
