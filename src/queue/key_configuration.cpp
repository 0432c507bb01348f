#include "queue/key_configuration.h"

#include "memory/domain.h"
#include "queue/queue_pair.h"

namespace verbena::detail {
namespace {

// Nobody awaits it, so the operation that needs it can be cancelled like any other. If it fails, so does the
// QP, and with it that operation.
class key_configuration final : public own_request {
 public:
  key_configuration(queue_pair &through, std::shared_ptr<layout_body> body,
                    std::shared_ptr<configured_key> key, bool holds_receives)
      : own_request(through.sends, verb::configure, form::custom),
        through_(through),
        body_(std::move(body)),
        key_(std::move(key)),
        holds_receives_(holds_receives) {}

  int post_itself(ibv_qp *handle) override {
    return post_configuration(handle, request.wr_id, key_->key, body_->shape, access::local_write);
  }

  void end(ibv_wc const &completion) override {
    std::unique_ptr<key_configuration> const owned(this);
    using state = configured_key::state;
    key_->now = completion.status == IBV_WC_SUCCESS ? state::ready : state::failed;
    if (holds_receives_)
      through_.receives.completions().later(
          [pair = through_.shared_from_this()] { pair->receives.release(); });
    // This may be the last reference to the queue that is calling us.
    if (auto *const kept = find_extras(); kept != nullptr && kept->queue)
      through_.sends.completions().defer(make_job([alive = std::move(kept->queue)] {}));
  }

 private:
  queue_pair &through_;
  std::shared_ptr<layout_body> body_;
  std::shared_ptr<configured_key> key_;
  bool holds_receives_;
};

}  // namespace

char const *obstacle_to_umr(queue_pair const &through, pattern const &shape) {
  if (!through.options().umr) return "the QP was made without qp_options::umr";
  if (through.umr_entries() == 0)
    return "only an mlx5 device has UMR, and only if Verbena was built with libmlx5";
  if (!fits_a_key(shape, through.umr_entries())) {
    return "it does not fit one key: each 16 bytes of qp_options::inline_size hold one piece of under 2 GiB, "
           "or one strand with a stride of under 64 KiB";
  }
  return nullptr;
}

std::shared_ptr<configured_key> configure_key(queue_pair &through, std::shared_ptr<layout_body> const &body,
                                              bool for_receive) {
  auto const &domain = inside::of(*through.domain()).shared;
  auto taken = domain->indirect_keys.take(domain->handle.get(), through.umr_entries());
  if (!taken) return nullptr;
  auto key = std::make_shared<configured_key>(domain, std::move(*taken));
  auto request = std::make_unique<key_configuration>(through, body, key, for_receive);
  if (for_receive) through.receives.completions().call([&] { through.receives.hold(); });
  through.sends.submit(*request.release());
  // From another thread it may still be in the mail, and the loop's own requests would pass it.
  if (through.sends.completions().is_owned_here()) key->queued_on = &through.sends;
  body->offer(key);
  return key;
}

}  // namespace verbena::detail
