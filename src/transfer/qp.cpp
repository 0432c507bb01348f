#include <verbena/qp.h>

#include "base/impl_of.h"
#include "queue/qp_impl.h"
#include "queue/raw_post.h"
#include "queue/srq_impl.h"

namespace verbena {
namespace {

task<std::error_code> wait_until_ended(std::shared_ptr<qp::impl> pair) {
  pair->drive_here();
  if (!pair->has_failed()) {
    auto const waited = co_await as_result(pair->ended.wait());
    if (!waited) co_yield detail::fail_with(waited.error());
  }
  co_return pair->failure()->code();
}

}  // namespace

qp::qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> recv_cq, std::shared_ptr<cq> send_cq,
       std::shared_ptr<srq> shared, qp_options const &options)
    : impl_(impl::create({std::move(domain), std::move(recv_cq), std::move(send_cq), std::move(shared)},
                         options, this)),
      sends_(&impl_->sends),
      receives_(&impl_->receives) {}

qp::~qp() { impl::release(std::move(impl_)); }

void qp::rtr(std::uint16_t lid, std::uint32_t qpn, std::uint32_t psn, ibv_gid gid) {
  auto way = impl_->widest_route();
  way.peer = {lid, qpn, psn, gid};
  impl_->move_to_rtr(way);
}

void qp::rts() {
  impl_->move_to_rts();
  impl_->start_keep_alive(impl::peer_is::perhaps_ready);
}

void qp::flush() {
  for (auto *const each : {&impl_->recv_cq, &impl_->send_cq}) {
    if (each->is_owned_here()) each->post_pending();
  }
}

void qp::post_send(ibv_send_wr const &request, ibv_send_wr *&bad) {
  impl_->send_cq.call([&] { detail::post_raw(impl_->sends, &request, bad); });
}

void qp::post_recv(ibv_recv_wr const &request, ibv_recv_wr *&bad) const {
  if (auto *const shared = impl_->shared()) return shared->post_raw(&request, bad);
  impl_->recv_cq.call([&] { detail::post_raw(impl_->receives, &request, bad); });
}

qp_stats qp::stats() const {
  qp_stats total;
  impl_->send_cq.call([&] { total.send_queue = impl_->sends.stats(); });
  impl_->recv_cq.call([&] { total.recv_queue = impl_->receives.stats(); });
  if (auto *const shared = impl_->shared()) total.recv_queue = shared->stats_of(*impl_);
  return total;
}

std::string qp::peer_address() const { return impl_->peer_route().peer_address; }

task<void> qp::close() { return impl::close_and_wait(impl_); }

task<std::error_code> qp::closed() { return wait_until_ended(impl_); }

std::optional<error> qp::failure() const { return impl_->failure(); }

std::vector<std::uint8_t> qp::serialize() const {
  auto const way = impl_->peer_route();
  std::vector<std::uint8_t> bytes;
  impl_->address(way.mtu != 0 ? way.gid_index : impl_->options().gid_index.value_or(0))
      .append_to(bytes, user_data_);
  return bytes;
}

std::shared_ptr<pd> const &qp::pd_ptr() const { return impl_->domain(); }
std::shared_ptr<cq> const &qp::send_cq_ptr() const { return impl_->family().send_cq; }
std::shared_ptr<cq> const &qp::recv_cq_ptr() const { return impl_->family().recv_cq; }
loop *qp::loop_ptr() const {
  auto const *const owner = impl_->send_cq.owning_loop();
  return owner != nullptr ? &owner->face() : nullptr;
}

std::uint32_t qp::qp_num() const { return impl_->number(); }
ibv_qp_cap qp::capacities() const { return impl_->capacities(); }
bool qp::has_umr() const { return impl_->umr_entries() != 0; }
ibv_qp *qp::native_handle() const { return impl_->handle_if_open(); }

qp::path qp::peer_path() const {
  auto const way = impl_->peer_route();
  return {way.gid_index, way.mtu,         way.outgoing_reads, way.incoming_reads,
          way.peer.lid,  way.peer.number, way.peer.gid};
}

}  // namespace verbena
