#include "device/queue_pair.h"

#include "device/footprint.h"
#include "device/transitions.h"

namespace soft {
namespace {

// Hardware keeps only as many bits as the field has on the wire.
constexpr std::uint8_t retry_bits = 7;
constexpr std::uint8_t timer_bits = 31;

ibv_qp_cap grant(ibv_qp_init_attr_ex const &asked, std::uint32_t least_inline_size) {
  auto const &most = device_limits();
  auto sizes = asked.cap;
  sizes.max_send_sge = std::max(sizes.max_send_sge, 1U);
  sizes.max_recv_sge = std::max(sizes.max_recv_sge, 1U);
  if (asked.srq != nullptr) sizes.max_recv_wr = sizes.max_recv_sge = 0;
  auto const check = [](char const *field, std::uint32_t value, char const *limit, std::uint64_t greatest) {
    require(value <= greatest, qp_refusal(EINVAL), "cap.{} is {}, and {} {}", field, value, limit, greatest);
  };
  check("max_send_wr", sizes.max_send_wr, "max_qp_wr", most.queue_depth);
  check("max_recv_wr", sizes.max_recv_wr, "max_qp_wr", most.queue_depth);
  check("max_send_sge", sizes.max_send_sge, "max_sge", most.entries);
  check("max_recv_sge", sizes.max_recv_sge, "max_sge", most.entries);
  check("max_inline_data", sizes.max_inline_data, "the device takes", most.inline_size);
  sizes.max_inline_data = std::max(sizes.max_inline_data, least_inline_size);
  return sizes;
}

}  // namespace

queue_pair::queue_pair(parts const &from, ibv_qp_init_attr_ex &asked, options extras)
    : child(from.domain.owner()),
      extensible{{.context = from.domain.context,
                  .qp_context = asked.qp_context,
                  .pd = &from.domain,
                  .send_cq = asked.send_cq,
                  .recv_cq = asked.recv_cq,
                  .srq = asked.srq,
                  .handle = serial(),
                  .state = IBV_QPS_RESET,
                  .qp_type = asked.qp_type}},
      domain_(&from.domain, "QP"),
      send_completions_(&from.send_completions, "QP send queue"),
      receive_completions_(&from.receive_completions, "QP receive queue"),
      shared_receives_(from.shared_receives, "QP"),
      sizes_(grant(asked, extras.least_inline_size)),
      signals_all_(asked.sq_sig_all != 0),
      pinned_(service().pin(footprint::of_qp(qp_type, sizes_))),
      queues(node(), {send_completions_->queue, receive_completions_->queue,
                      shared_receives_ ? &shared_receives_->queue : nullptr, serial(), from.domain.serial(),
                      qp_type, sizes_, signals_all_, extras.scatters_to_cqe && device_limits().umr != 0,
                      extras.blocks_own_multicast, [this](ibv_event_type type) {
                        owner().raise(*this, {.element = {.qp = this}, .event_type = type});
                      }}) {
  qp_num = queues.number;
  asked.cap = sizes_;
}

std::optional<std::string> queue_pair::holders() const {
  return node().groups.is_attached(queues.index()) ? std::optional("a multicast group that it is attached to")
                                                   : std::nullopt;
}

void queue_pair::attach(ibv_gid const &group, std::uint16_t lid) {
  constexpr std::uint16_t first_multicast_lid = 0xc000;
  constexpr std::uint16_t permissive_lid = 0xffff;
  require(device_limits().multicast != 0, EOPNOTSUPP, "the device has no multicast");
  require(qp_type == IBV_QPT_UD, "only a UD QP can join a group");
  require(groups::is_multicast(group), "gid is no multicast GID");
  require(port::is_roce() || (lid >= first_multicast_lid && lid != permissive_lid),
          "lid is {:#x}, and multicast LIDs are from 0xc000 to 0xfffe", lid);
  node().groups.attach(groups::id_of(group), queues.index(), qp_num);
}

void queue_pair::modify(ibv_qp_attr const &asked, int mask) {
  std::scoped_lock const lock(modifying_);
  auto const from = queues.row.state();
  auto const to = (mask & IBV_QP_STATE) != 0 ? asked.qp_state : from;
  check_transition(owner().port, qp_type, from, asked, mask);
  if (to == IBV_QPS_RESET && !device_quirks().reset_is_error) {
    queues.reset();
    attributes_ = {};
  } else if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) {
    queues.fail();
  } else {
    apply(asked, mask, from, to);
    bool const notifies = (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && asked.en_sqd_async_notify != 0;
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD && notifies)
      owner().raise(*this, {.element = {.qp = this}, .event_type = IBV_EVENT_SQ_DRAINED});
    if (from == IBV_QPS_SQD) node().scheduler.attend(queues);
  }
  publish_state(to);
}

void queue_pair::publish_state(ibv_qp_state now) {
  state = now;
  queues.is_known_failed = now == IBV_QPS_ERR;
}

void queue_pair::apply(ibv_qp_attr const &asked, int mask, ibv_qp_state from, ibv_qp_state to) {
  bool const connects = (mask & IBV_QP_AV) != 0;
  auto const peer_address = connects ? owner().port.resolve(asked.ah_attr) : shm::destination();
  if (peer_address.leads_to != shm::destination::kind::nowhere) node().directory.introduce(asked.dest_qp_num);

  auto &kept = attributes_;
  auto const keep = [&](int attribute, auto field) {
    if ((mask & attribute) != 0) kept.*field = asked.*field;
  };
  keep(IBV_QP_PORT, &ibv_qp_attr::port_num);
  keep(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  keep(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  keep(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  keep(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  keep(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  keep(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  keep(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  keep(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  keep(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  keep(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  keep(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  kept.min_rnr_timer &= timer_bits;
  kept.retry_cnt &= retry_bits;
  kept.rnr_retry &= retry_bits;
  auto const pkey = port::pkey(kept.pkey_index);

  queues.modify(from, to, [&](shm::connection_attributes &shown, send_queue &sends) {
    if (connects) shown.peer_address = peer_address;
    shown.peer_number = kept.dest_qp_num;
    shown.first_psn = kept.rq_psn & psn_bits;
    shown.mtu = static_cast<std::uint16_t>(port::bytes_of(kept.path_mtu));
    shown.qkey = kept.qkey;
    shown.pkey = pkey;
    shown.rnr_timer = kept.min_rnr_timer;
    // As in mlx5's driver: depths are powers of two, and a responder without any has only the right to write.
    bool const answers_reads = kept.max_dest_rd_atomic != 0;
    shown.read_depth = answers_reads ? std::bit_ceil(kept.max_dest_rd_atomic) : std::uint8_t{0};
    shown.access = static_cast<std::uint8_t>(kept.qp_access_flags &
                                             (answers_reads ? ~0U : unsigned{IBV_ACCESS_REMOTE_WRITE}));

    std::uint32_t rights = IBV_ACCESS_REMOTE_WRITE;
    if (qp_type == IBV_QPT_RC)
      rights |= IBV_ACCESS_REMOTE_READ | (device_limits().atomics != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    sends.responder.adjust({shown.peer_address, qp_num,
                            qp_type == IBV_QPT_UD ? sends.responder.link().target_number : shown.peer_number,
                            shown.mtu, rights, qp_type, pkey, std::bit_ceil(kept.max_rd_atomic),
                            owner().port.device});
    sends.retrying = {kept.timeout, kept.retry_cnt, kept.rnr_retry};
    if ((mask & IBV_QP_SQ_PSN) != 0) sends.responder.set_next_psn(asked.sq_psn & psn_bits);
    if (from == IBV_QPS_SQD) sends.forget_retries();
  });
}

void queue_pair::query(ibv_qp_attr &attributes, ibv_qp_init_attr &created) {
  std::scoped_lock const lock(modifying_, queues.send_completions.guard);
  attributes = attributes_;
  publish_state(attributes.qp_state = attributes.cur_qp_state = queues.row.state());
  attributes.rq_psn = queues.row.expected_psn & psn_bits;
  attributes.sq_psn = queues.sends.responder.next_psn() & psn_bits;
  attributes.cap = sizes_;
  created = {qp_context, send_cq, recv_cq, srq, sizes_, qp_type, signals_all_ ? 1 : 0};
}

}  // namespace soft
