#include <bit>

#include "device/gids.h"
#include "queue/queue_pair.h"
#include "queue/transitions.h"

namespace soft {
namespace {

// Hardware keeps only as many bits as the field has on the wire.
constexpr std::uint8_t retry_bits = 7;
constexpr std::uint8_t timer_bits = 31;

}  // namespace

void queue_pair::modify(ibv_qp_attr const &asked, int mask) {
  std::scoped_lock const lock(modifying_);
  auto from = shared_.state.load();
  auto const to = (mask & IBV_QP_STATE) != 0 ? asked.qp_state : from;
  auto const move = find_transition(qp_type, from, to);
  require(move && (mask & move->required) == move->required &&
          (mask & ~(move->required | move->optional | IBV_QP_STATE)) == 0 && are_in_range(asked, mask));
  require((mask & IBV_QP_CUR_STATE) == 0 || asked.cur_qp_state == from);
  require(from != IBV_QPS_SQD || (mask & IBV_QP_AV) == 0, EOPNOTSUPP);

  if (to == IBV_QPS_RESET && !device_quirks().reset_is_error) {
    reset();
  } else if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) {
    shared_.fail();
    node().scheduler.attend(*this);
  } else {
    if (to == IBV_QPS_RTR && qp_type != IBV_QPT_UD) connect(asked);
    apply(asked, mask);
    // An initiator may have failed the QP meanwhile, and that stands.
    shared_.state.compare_exchange_strong(from, to);
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD)
      drain((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && asked.en_sqd_async_notify != 0);
    if (from == IBV_QPS_SQD) node().scheduler.attend(*this);
  }
  publish_state(to);
}

void queue_pair::publish_state(ibv_qp_state now) {
  state = now;
  is_known_failed_ = now == IBV_QPS_ERR;
}

// A request runs whole under the lock or has not begun, so the queue has drained once we get the lock.
void queue_pair::drain(bool notify) {
  {
    std::scoped_lock const lock(send_completions_->guard);
    sends_.forget_retries();
  }
  if (notify) raise(IBV_EVENT_SQ_DRAINED);
}

void queue_pair::connect(ibv_qp_attr const &asked) {
  auto const bell =
      port::is_addressed_by(asked.ah_attr) ? node().directory.introduce(asked.dest_qp_num) : nullptr;
  auto const mtu = port::bytes_of(asked.path_mtu);
  // With a wrong address our acknowledgements would be lost, so no initiator gets an answer.
  shared_.peer_number = bell ? asked.dest_qp_num : 0;
  shared_.mtu = mtu;
  shared_.expected_psn = asked.rq_psn & psn_bits;
  {
    std::scoped_lock const lock(receive_completions_->guard);
    initiator_ = bell;
  }
  std::scoped_lock const lock(send_completions_->guard);
  sends_.link = {
      .bell = bell, .own_number = qp_num, .target_number = asked.dest_qp_num, .mtu = mtu, .type = qp_type};
}

void queue_pair::apply(ibv_qp_attr const &asked, int mask) {
  auto const keep = [&](int attribute, auto field) {
    if ((mask & attribute) != 0) attributes_.*field = asked.*field;
  };
  keep(IBV_QP_PORT, &ibv_qp_attr::port_num);
  keep(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  keep(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  keep(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  keep(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  keep(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  keep(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  keep(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  keep(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  keep(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  keep(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  attributes_.min_rnr_timer &= timer_bits;
  attributes_.retry_cnt &= retry_bits;
  attributes_.rnr_retry &= retry_bits;

  // As in mlx5's driver: depths are powers of two, and a responder without any has only the right to write.
  bool const answers_reads = attributes_.max_dest_rd_atomic != 0;
  shared_.read_depth = answers_reads ? std::bit_ceil(attributes_.max_dest_rd_atomic) : std::uint8_t{0};
  shared_.access = attributes_.qp_access_flags & (answers_reads ? ~0U : unsigned{IBV_ACCESS_REMOTE_WRITE});
  shared_.qkey = attributes_.qkey;
  shared_.pkey = port::pkey(attributes_.pkey_index);
  shared_.rnr_timer = attributes_.min_rnr_timer;
  std::scoped_lock const lock(send_completions_->guard);
  sends_.link.pkey = shared_.pkey;
  sends_.link.read_depth = std::bit_ceil(attributes_.max_rd_atomic);
  sends_.retrying = {attributes_.timeout, attributes_.retry_cnt, attributes_.rnr_retry};
  if ((mask & IBV_QP_SQ_PSN) != 0) sends_.link.next_psn = asked.sq_psn & psn_bits;
}

// A NIC would have sent them long ago. Here they wait for their target's first answer, a second at most.
void queue_pair::send_waiting_datagrams() {
  for (backoff waiting; shared_.state == IBV_QPS_RTS; waiting.pause()) {
    std::scoped_lock const lock(send_completions_->guard);
    if (sends_.advance(prompter::timer)) return;
  }
}

void queue_pair::reset() {
  if (qp_type == IBV_QPT_UD) send_waiting_datagrams();
  shared_.state = IBV_QPS_RESET;
  node().wait_for_visitors(index());
  receive_completions_->wait_for_writers();
  node().scheduler.exclusively([&] {
    {
      std::scoped_lock const lock(send_completions_->guard);
      sends_.clear();
      send_completions_->erase(*this);
    }
    std::scoped_lock const lock(receive_completions_->guard);
    receive_completions_->erase(*this);
    while (auto const left = abandoned_receive(node().segment, index())) {
      settle_receive(node().segment, shared_, left->ticket);
      receives_.release(left->slot);
    }
    if (shared_receives_ && receive_completions_->has_overrun()) receives_.release_claims(index());
    initiator_ = nullptr;
    flushed_ = are_receives_stranded_ = false;
  });
  shared_.events = 0;
  shared_.claim = 0;
  shared_.established = false;
  shared_.regular = 0;
  attributes_ = {};
}

void queue_pair::query(ibv_qp_attr &attributes, ibv_qp_init_attr &created) {
  std::scoped_lock const lock(modifying_, send_completions_->guard);
  attributes = attributes_;
  publish_state(attributes.qp_state = attributes.cur_qp_state = shared_.state);
  attributes.rq_psn = shared_.expected_psn & psn_bits;
  attributes.sq_psn = sends_.link.next_psn & psn_bits;
  attributes.cap = sizes_;
  created = {qp_context, send_cq, recv_cq, srq, sizes_, qp_type, signal_all_ ? 1 : 0};
}

}  // namespace soft
