#include <random>

#include "base/errors.h"
#include "base/impl_of.h"
#include "memory/pd_impl.h"
#include "queue/keep_alive.h"
#include "queue/qp_impl.h"
#include "queue/srq_impl.h"
#include "verbs/sizes.h"

namespace verbena {

using namespace detail;

namespace {

constexpr std::uint8_t default_read_depth = 16;

qp::impl::parents checked_parents(qp::impl::parents from) {
  auto const *context = required(from.domain, "a qp's pd").device_ptr()->native_handle();
  if (from.type == IBV_QPT_RC) impl_of(*from.domain->device_ptr()).check_connectable();
  for (auto const &completions : {from.recv_cq, from.send_cq}) {
    if (required(completions, "a qp's cq").device_ptr()->native_handle() != context) {
      throw failure(errno_code(EINVAL), "a qp's pd and cq must be made from the same device object");
    }
    impl_of(*completions).mark.refuse_if_inherited("this CQ");
    if (auto const broken = impl_of(*completions).breakage()) throw error(*broken);
  }
  if (from.shared && from.shared->pd_ptr()->device_ptr()->native_handle() != context)
    throw failure(errno_code(EINVAL), "a qp's pd and srq must be made from the same device object");
  return from;
}

work_queue::shape send_shape(qp::impl const &of, device::impl const &port) {
  bool const is_datagram = of.family().type == IBV_QPT_UD;
  std::uint64_t const longest =
      is_datagram ? bytes_of(port.at_opening.active_mtu) : port.at_opening.max_msg_sz;
  return {of.capacities().max_send_wr, longest,
          std::min<std::uint64_t>(of.capacities().max_inline_data, longest), of.options().grace, is_datagram};
}

// No verb tells whether a provider copies short messages with the CPU. hns may, and so may a Mellanox card
// that this build cannot ask.
bool copies_arrivals(ibv_device_attr const &card) {
  constexpr std::uint32_t huawei = 0x19e5;
  constexpr std::uint32_t mellanox = 0x2c9;
  return card.vendor_id == huawei || (card.vendor_id == mellanox && !is_built_with_mlx5());
}

}  // namespace

// No device says how much it takes inline, so the default is lowered until it fits. bnxt_re refuses
// without setting errno.
ibv_qp *qp::impl::create_handle() {
  bool const inline_is_fixed = options_.inline_size.has_value();
  constexpr std::uint32_t inline_step = 16;
  bool const is_mlx5 = may_have_umr(port_.context->device);
  bool with_umr = is_mlx5 && parents_.type == IBV_QPT_RC &&
                  (options_.umr || impl_of(*domain()).shared->has_device_memory);
  auto *const in = domain()->native_handle();
  for (auto const wished = granted_.max_inline_data;;) {
    ibv_qp_init_attr asked{.send_cq = parents_.send_cq->native_handle(),
                           .recv_cq = parents_.recv_cq->native_handle(),
                           .srq = parents_.shared ? parents_.shared->native_handle() : nullptr,
                           .cap = granted_,
                           .qp_type = parents_.type};
    errno = EINVAL;
    if (auto *made = with_umr ? create_umr_qp(in, asked) : ibv_create_qp(in, &asked)) {
      if (!inline_is_fixed) granted_.max_inline_data = asked.cap.max_inline_data;
      scatters_to_cqe_ = !with_umr && (is_mlx5 || copies_arrivals(port_.limits));
      if (with_umr && options_.umr) umr_entries_ = entries_in_a_request(asked.cap.max_inline_data);
      return made;
    }
    int const number = errno;
    if (with_umr && number == EOPNOTSUPP) {
      with_umr = false;
    } else if ((number == EINVAL || number == ENOMEM) && !inline_is_fixed && granted_.max_inline_data != 0) {
      granted_.max_inline_data -= inline_step;
    } else {
      throw queue_failure(
          number,
          "cannot create a QP on {} for {} sends and {} receives, of {} entries and {} inline bytes{}",
          port_.name, granted_.max_send_wr, granted_.max_recv_wr, granted_.max_send_sge, wished,
          inline_is_fixed ? " (leave qp_options::inline_size unset to get what fits)" : "");
    }
  }
}

qp::impl::impl(parents from, qp_options const &options, qp *face)
    : parents_(checked_parents(std::move(from))),
      options_(checked_options(options, impl_of(*domain()->device_ptr()).at_opening)),
      port_(impl_of(*domain()->device_ptr())),
      granted_(qp_sizes(*domain()->device_ptr(), options, parents_.shared != nullptr)),
      handle_(create_handle()),
      number_(handle_->qp_num),
      psn_(std::random_device()() & number_bits),
      send_cq(impl_of(*parents_.send_cq)),
      recv_cq(impl_of(*parents_.recv_cq)),
      sends(*this, handle_.get(), send_cq, side::sends, send_shape(*this, port_)),
      receives(*this, handle_.get(), recv_cq, side::receives,
               {granted_.max_recv_wr, port_.at_opening.max_msg_sz}),
      is_buffered(parents_.shared != nullptr),
      face_(face) {
  send_cq.credits.make_spare(granted_.max_send_wr);
  recv_cq.credits.make_spare(granted_.max_recv_wr);
  sends.has_atomics = port_.capabilities.atomics;
  if (parents_.type == IBV_QPT_UD) return;
  // What a peer may do is decided by each region.
  unsigned const atomics =
      port_.limits.atomic_cap != IBV_ATOMIC_NONE ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0U;
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics,
          .pkey_index = options_.pkey_index.value_or(0),
          .port_num = port_.number},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
}

std::shared_ptr<qp::impl> qp::impl::create(parents from, qp_options const &options, qp *face) {
  auto made = std::make_shared<qp::impl>(std::move(from), options, face);
  if (auto *const shared = made->shared()) shared->join(*made);
  made->port_.events.add_owner(made->handle_.get(), made);
  return made;
}

srq::impl *qp::impl::shared() const { return parents_.shared ? &impl_of(*parents_.shared) : nullptr; }

std::uint32_t qp::impl::entries_for(verb what) const {
  if (what == verb::receive) return granted_.max_recv_sge;
  auto const for_reads = static_cast<std::uint32_t>(std::max(port_.limits.max_sge_rd, 1));
  return what == verb::read ? std::min(granted_.max_send_sge, for_reads) : granted_.max_send_sge;
}

std::shared_ptr<qp> qp::impl::loopback() {
  std::scoped_lock const lock(loopback_mutex_);
  if (loopback_ && !loopback_->failure()) return loopback_;
  auto const way = peer_route();
  auto const preferred = domain()->device_ptr()->preferred_gid();
  qp_options const own{.entries = granted_.max_recv_sge,
                       .gid_index = preferred ? static_cast<int>(preferred->gid_index) : 0,
                       .pkey_index = options_.pkey_index.value_or(way.pkey_index)};
  auto made = std::make_shared<qp>(domain(), parents_.recv_cq, nullptr, own);
  auto const self = impl_of(*made).address(*own.gid_index);
  made->rtr(self.lid, self.number, self.psn, self.gid);
  made->rts();
  return loopback_ = made;
}

qp_address qp::impl::address(int gid_index) const {
  return {port_.at_opening.lid, number_, psn_, domain()->device_ptr()->gid(gid_index)};
}

route qp::impl::widest_route() const {
  auto const reads = [&](int most) {
    return static_cast<std::uint8_t>(std::min<int>(options_.read_depth.value_or(default_read_depth), most));
  };
  return {.gid_index = options_.gid_index.value_or(0),
          .mtu = std::min(options_.mtu.value_or(4096), bytes_of(port_.query_port().active_mtu)),
          .outgoing_reads = reads(port_.limits.max_qp_init_rd_atom),
          .incoming_reads = reads(port_.limits.max_qp_rd_atom)};
}

route qp::impl::peer_route() const {
  std::scoped_lock const lock(mutex_);
  return route_;
}

void qp::impl::modify(ibv_qp_attr attributes, int mask, char const *state) {
  mark.refuse_if_inherited("this QP");
  std::scoped_lock const lock(mutex_);
  if (failure_)
    throw detail::failure(failure_->code(), "cannot move QP {:#x} to {}: {}", number_, state,
                          failure_->what());
  auto const from = handle_->state;
  int const number = ibv_modify_qp(handle_.get(), &attributes, mask | IBV_QP_STATE);
  if (number == 0) return;
  auto const refusal = system_failure(number, "cannot move QP {:#x} on {} to {}", number_, port_.name, state);
  if (number == EMFILE || number == ENOMEM)
    throw detail::failure(refusal.code(), "{}; see `ulimit -{}`", refusal.what(),
                          number == EMFILE ? 'n' : 'v');
  bool const is_bare = number == EINVAL || number == ENODATA || number == ETIMEDOUT || number == ENETUNREACH;
  throw is_bare ? detail::failure(refusal.code(), "{}; {}", refusal.what(),
                                  diagnose(*domain()->device_ptr(), attributes, mask, from))
                : refusal;
}

void qp::impl::open_for_datagrams(std::uint32_t qkey) {
  // The ring would have nobody to tell that it cannot register a buffer.
  borrow(domain(), options_.message_size);
  modify({.qp_state = IBV_QPS_INIT,
          .qkey = qkey,
          .pkey_index = options_.pkey_index.value_or(0),
          .port_num = port_.number},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, "INIT");
  recv_cq.call([this] {
    qp_ring::of(*this).wake_and_refill();
    receives.post_now();
  });
  modify({.qp_state = IBV_QPS_RTR}, 0, "RTR");
  modify({.qp_state = IBV_QPS_RTS, .sq_psn = psn_}, IBV_QP_SQ_PSN, "RTS");
  auto before = phase::created;
  phase_.compare_exchange_strong(before, phase::connected);
}

void qp::impl::move_to_rtr(route const &way) {
  modify(for_rtr(way, options_, port_.number), rtr_mask, "RTR");
  std::scoped_lock const lock(mutex_);
  route_ = way;
}

void qp::impl::move_to_rts() {
  modify(for_rts(peer_route(), options_, psn_), rts_mask, "RTS");
  auto before = phase::created;
  phase_.compare_exchange_strong(before, phase::connected);
}

void qp::impl::start_keep_alive(peer_is known) {
  using namespace std::chrono_literals;
  auto const interval = options_.keep_alive.value_or(1s);
  if (interval <= 0s) return;
  // About as long as the kernel's CM waits for the other end of a handshake.
  constexpr int spans_of_retries = 16;
  auto const span = std::min<std::chrono::microseconds>(options_.ack_timeout, 1h) * (options_.retries + 1);
  bool const waits = known == peer_is::perhaps_ready && !options_.keep_alive;
  host(std::make_unique<keep_alive>(*this, interval, clock::now() + (waits ? spans_of_retries * span : 0s)));
}

void qp::impl::host(std::unique_ptr<loop_hook> hook) {
  send_cq.post_to_driver([self = shared_from_this(), hook = std::move(hook)]() mutable {
    if (auto const cause = self->failure()) return hook->part(cause->code());
    self->send_cq.add_hook(*self->hooks_.emplace_back(std::move(hook)));
  });
}

}  // namespace verbena
