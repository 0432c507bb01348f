#include <random>

#include "base/errors.h"
#include "base/inside.h"
#include "memory/domain.h"
#include "queue/keep_alive.h"
#include "queue/queue_pair.h"
#include "queue/shared_queue.h"
#include "queue/sizes.h"
#include "verbs/gid.h"

namespace verbena::detail {
namespace {

constexpr std::uint32_t number_bits = 0xffffff;  // of a QP number or a PSN
constexpr std::uint8_t default_read_depth = 16;
constexpr std::uint8_t endless_rnr_retries = 7;

// The smallest code whose time, 4.096 µs times two to its power, is long enough. 0 means for ever.
std::uint8_t timeout_code(std::chrono::microseconds timeout) {
  if (timeout <= timeout.zero()) return 0;
  std::uint8_t code = 1;
  while (code < 31 && std::chrono::floor<std::chrono::microseconds>(
                          std::chrono::nanoseconds(std::int64_t{4096} << code)) < timeout)
    ++code;
  return code;
}

// Codes 1 to 31 mean 10, 20, 30, 40, 60, 80, 120 µs and so on, and 0 is the longest.
std::uint8_t rnr_code(std::chrono::microseconds delay) {
  for (std::uint8_t code = 1; code < 32; ++code) {
    if (std::chrono::microseconds((code % 2 == 1 && code > 1 ? 15 : 10) << code / 2) >= delay) return code;
  }
  return 0;
}

queue_pair::parents checked_parents(queue_pair::parents from) {
  auto const *context = required(from.domain, "a qp's pd").device_ptr()->native_handle();
  for (auto const &completions : {from.recv_cq, from.send_cq}) {
    if (required(completions, "a qp's cq").device_ptr()->native_handle() != context) {
      throw failure(errno_code(EINVAL), "a qp's pd and cq must be made from the same device object");
    }
    if (auto const broken = inside::of(*completions).breakage()) throw error(*broken);
  }
  if (from.shared && from.shared->pd_ptr()->device_ptr()->native_handle() != context)
    throw failure(errno_code(EINVAL), "a qp's pd and srq must be made from the same device object");
  return from;
}

qp_options checked_options(qp_options const &options) {
  if (options.retries > 7)
    throw failure(errno_code(EINVAL), "qp_options::retries is {}, and can be 0 to 7", options.retries);
  if (options.rnr_retries >= endless_rnr_retries) {
    throw failure(errno_code(EINVAL),
                  "qp_options::rnr_retries is {}, and can be 0 to 6, or unset for no limit",
                  *options.rnr_retries);
  }
  if (options.gid_index && (*options.gid_index < 0 || *options.gid_index > UINT8_MAX)) {
    throw failure(errno_code(EINVAL), "qp_options::gid_index is {}, and can be 0 to 255", *options.gid_index);
  }
  if (options.mtu && !is_mtu(*options.mtu)) {
    throw failure(errno_code(EINVAL), "qp_options::mtu is {}, and can be 256, 512, 1024, 2048 or 4096",
                  *options.mtu);
  }
  return options;
}

// A transition fails with a bare errno, so work out which attribute the device disliked.
std::string diagnose(device const &port, ibv_qp_attr const &asked, int mask, ibv_qp_state from) {
  if (from + 1 != asked.qp_state) return "the transitions are rtr and then rts, once each";
  if ((mask & IBV_QP_AV) == 0) return "the device does not accept the read depth or the timers";
  auto const table = port.gids();
  auto const &header = asked.ah_attr.grh;
  auto const own = std::ranges::find(table, header.sgid_index, &ibv_gid_entry::gid_index);
  if (own == table.end()) return fmt::format("GID index {} is empty on this port", header.sgid_index);
  if (asked.dest_qp_num > number_bits)
    return fmt::format("the peer's QP number {:#x} has more than 24 bits", asked.dest_qp_num);
  if (asked.path_mtu > port.port_attributes().active_mtu) return "the MTU is above the port's";
  return fmt::format(
      "the peer's GID {} cannot be reached from {} (index {}): choose another with qp_options::gid_index",
      gid_text(header.dgid), gid_text(own->gid), header.sgid_index);
}

}  // namespace

// No device says how much it takes inline, so the default is halved until it fits.
ibv_qp *queue_pair::create_handle() {
  bool const inline_is_fixed = options_.inline_size.has_value();
  bool with_umr = options_.umr && may_have_umr(port_.context->device);
  auto *const in = domain()->native_handle();
  for (auto const wished = granted_.max_inline_data;;) {
    ibv_qp_init_attr asked{.send_cq = parents_.send_cq->native_handle(),
                           .recv_cq = parents_.recv_cq->native_handle(),
                           .srq = parents_.shared ? parents_.shared->native_handle() : nullptr,
                           .cap = granted_,
                           .qp_type = parents_.type};
    asked.cap.max_send_wr += marker_slots;
    if (auto *made = with_umr ? create_umr_qp(in, asked) : ibv_create_qp(in, &asked)) {
      if (!inline_is_fixed) granted_.max_inline_data = asked.cap.max_inline_data;
      if (with_umr) umr_entries_ = entries_in_a_request(asked.cap.max_inline_data);
      return made;
    }
    int const number = errno;
    if (with_umr && number == EOPNOTSUPP) {
      with_umr = false;
    } else if ((number == EINVAL || number == ENOMEM) && !inline_is_fixed && granted_.max_inline_data != 0) {
      granted_.max_inline_data /= 2;
    } else {
      throw system_failure(
          number,
          "cannot create a QP on {} for {} sends and {} receives, of {} entries and {} inline bytes{}",
          port_.name, granted_.max_send_wr, granted_.max_recv_wr, granted_.max_send_sge, wished,
          inline_is_fixed ? " (leave qp_options::inline_size unset to get what fits)" : "");
    }
  }
}

queue_pair::queue_pair(parents from, qp_options const &options, qp *face)
    : parents_(checked_parents(std::move(from))),
      options_(checked_options(options)),
      port_(inside::of(*domain()->device_ptr())),
      granted_(qp_sizes(*domain()->device_ptr(), options, parents_.shared != nullptr)),
      handle_(create_handle()),
      number_(handle_->qp_num),
      psn_(std::random_device()() & number_bits),
      sends(*this, inside::of(*parents_.send_cq), granted_, port_),
      receives(*this, inside::of(*parents_.recv_cq),
               parents_.shared ? &inside::of(*parents_.shared) : nullptr, granted_, port_),
      face_(face) {
  if (parents_.type == IBV_QPT_UD) return;
  // What a peer may do is decided by each region.
  unsigned const atomics =
      port_.limits.atomic_cap != IBV_ATOMIC_NONE ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0U;
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics,
          .port_num = port_.number},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
}

std::shared_ptr<queue_pair> queue_pair::create(parents from, qp_options const &options, qp *face) {
  auto made = std::make_shared<queue_pair>(std::move(from), options, face);
  if (made->parents_.shared) {
    auto &shared = inside::of(*made->parents_.shared);
    auto &completions = made->receives.completions();
    completions.call([&] { completions.reserve_for(&shared, shared.depth()); });
    shared.join(*made);
  }
  made->port_.events.add_owner(made->handle(), made);
  return made;
}

qp_address queue_pair::address(int gid_index) const {
  return {port_.at_opening.lid, number_, psn_, domain()->device_ptr()->gid(gid_index)};
}

route queue_pair::widest_route() const {
  auto const reads = [&](int most) {
    return static_cast<std::uint8_t>(std::min<int>(options_.read_depth.value_or(default_read_depth), most));
  };
  return {.gid_index = options_.gid_index.value_or(0),
          .mtu = std::min(options_.mtu.value_or(4096), bytes_of(port_.query_port().active_mtu)),
          .outgoing_reads = reads(port_.limits.max_qp_init_rd_atom),
          .incoming_reads = reads(port_.limits.max_qp_rd_atom)};
}

route queue_pair::peer_route() const {
  std::scoped_lock const lock(mutex_);
  return route_;
}

void queue_pair::modify(ibv_qp_attr attributes, int mask, char const *state) {
  std::scoped_lock const lock(mutex_);
  if (failure_)
    throw detail::failure(failure_->code(), "cannot move QP {:#x} to {}: {}", number_, state,
                          failure_->what());
  auto const from = handle_->state;
  int const number = ibv_modify_qp(handle(), &attributes, mask | IBV_QP_STATE);
  if (number == 0) return;
  auto const refusal = system_failure(number, "cannot move QP {:#x} on {} to {}", number_, port_.name, state);
  bool const is_bare = number == EINVAL || number == ENODATA || number == ETIMEDOUT || number == ENETUNREACH;
  throw is_bare ? detail::failure(refusal.code(), "{}; {}", refusal.what(),
                                  diagnose(*domain()->device_ptr(), attributes, mask, from))
                : refusal;
}

void queue_pair::open_for_datagrams(std::uint32_t qkey) {
  // The mailbox would have nobody to tell that it cannot register a buffer.
  borrow(domain(), options_.message_size);
  modify({.qp_state = IBV_QPS_INIT, .qkey = qkey, .port_num = port_.number},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, "INIT");
  receives.completions().call([this] {
    receives.open_mailbox();
    receives.flush();
  });
  modify({.qp_state = IBV_QPS_RTR}, 0, "RTR");
  modify({.qp_state = IBV_QPS_RTS, .sq_psn = psn_}, IBV_QP_SQ_PSN, "RTS");
  auto before = phase::created;
  phase_.compare_exchange_strong(before, phase::connected);
}

ibv_ah_attr queue_pair::vector_to(route const &way) const {
  constexpr std::uint8_t hops = 64;
  ibv_ah_attr const direct{.grh = {.dgid = way.peer.gid,
                                   .sgid_index = static_cast<std::uint8_t>(way.gid_index),
                                   .hop_limit = hops},
                           .dlid = way.peer.lid,
                           .is_global = static_cast<std::uint8_t>(way.routing_header),
                           .port_num = port_.number};
  return way.vector.value_or(direct);
}

void queue_pair::move_to_rtr(route const &way) {
  modify({.qp_state = IBV_QPS_RTR,
          .path_mtu = mtu_of(way.mtu),
          .rq_psn = way.peer.psn & number_bits,
          .dest_qp_num = way.peer.number,
          .ah_attr = vector_to(way),
          .max_dest_rd_atomic = way.incoming_reads,
          .min_rnr_timer = rnr_code(options_.rnr_delay)},
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "RTR");
  std::scoped_lock const lock(mutex_);
  route_ = way;
}

void queue_pair::move_to_rts() {
  auto const way = peer_route();
  modify({.qp_state = IBV_QPS_RTS,
          .sq_psn = way.first_psn.value_or(psn_),
          .max_rd_atomic = way.outgoing_reads,
          .timeout = timeout_code(options_.ack_timeout),
          .retry_cnt = options_.retries,
          .rnr_retry = options_.rnr_retries.value_or(endless_rnr_retries)},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
         "RTS");
  auto before = phase::created;
  phase_.compare_exchange_strong(before, phase::connected);
}

void queue_pair::start_keep_alive(std::chrono::milliseconds otherwise) {
  if (auto const interval = options_.keep_alive.value_or(otherwise); interval > interval.zero()) {
    host(std::make_unique<keep_alive>(sends, interval));
  }
}

void queue_pair::host(std::unique_ptr<resident> guest) {
  sends.completions().later([self = shared_from_this(), guest = std::move(guest)]() mutable {
    if (auto const cause = self->failure()) return guest->part(cause->code());
    self->sends.completions().settle(*self->guests_.emplace_back(std::move(guest)));
  });
}

}  // namespace verbena::detail
