#pragma once

#include <verbena/pd.h>

#include <sstream>

#include "load.h"

namespace bench::verbs {

// `extended` is ibv_wr_* and an extended CQ.
enum class interface { plain, extended };

// A QP, and memory for it. The library only opens the device and allocates, so that both rivals have
// the same kind of memory.
class end {
 public:
  static constexpr std::uint32_t queue_depth = 256;
  static constexpr std::uint32_t inline_size = 64;

  // With `other`, it shares that one's domain and CQ.
  explicit end(std::size_t bytes, end const *other = nullptr, interface through = interface::plain)
      : domain_(other != nullptr ? other->domain_
                                 : std::make_shared<verbena::pd>(std::make_shared<verbena::device>())),
        memory_(domain_->allocate(bytes, verbena::access::all)),
        cq_(other != nullptr ? other->cq_ : create_cq(through)) {
    ibv_qp_init_attr_ex wanted{.send_cq = cq(),
                               .recv_cq = cq(),
                               .cap = {queue_depth, queue_depth, 1, 1, inline_size},
                               .qp_type = IBV_QPT_RC,
                               .comp_mask = IBV_QP_INIT_ATTR_PD,
                               .pd = domain_->native_handle(),
                               .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ};
    if (through == interface::extended) wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    qp_ = {created(ibv_create_qp_ex(wanted.pd->context, &wanted), "cannot create a QP"), ibv_destroy_qp};
    modify({.qp_state = IBV_QPS_INIT,
            .qp_access_flags = static_cast<unsigned>(verbena::access::all),
            .port_num = 1},
           IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  // What the other end gives to `connect`. Both are on one port.
  std::string address() const {
    return std::to_string(qp_->qp_num) + ' ' + std::to_string(entry(0, 0).addr) + ' ' +
           std::to_string(memory_->rkey());
  }

  void connect(std::string const &address) {
    std::uint32_t number = 0;
    std::istringstream(address) >> number >> remote_address >> remote_key;
    auto const &device = *domain_->device_ptr();
    modify({.qp_state = IBV_QPS_RTR,
            .path_mtu = device.port_attributes().active_mtu,
            .dest_qp_num = number,
            .ah_attr = {.grh = {.dgid = device.gid(), .hop_limit = 1},
                        .dlid = device.lid(),
                        .is_global = device.lid() == 0,
                        .port_num = 1},
            .max_dest_rd_atomic = 16,
            .min_rnr_timer = 12},
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER);
    modify({.qp_state = IBV_QPS_RTS, .max_rd_atomic = 16, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7},
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_qp *qp() const { return qp_.get(); }
  ibv_cq *cq() const { return cq_.get(); }
  verbena::local_mr const &memory() const { return *memory_; }
  ibv_sge entry(std::size_t offset, std::size_t size) const {
    return {reinterpret_cast<std::uintptr_t>(memory_->addr()) + offset, static_cast<std::uint32_t>(size),
            memory_->lkey()};
  }

  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;

 private:
  template <class T>
  static T *created(T *object, char const *what) {
    or_throw(object != nullptr ? 0 : -1, what);
    return object;
  }

  std::shared_ptr<ibv_cq> create_cq(interface through) const {
    auto *const context = domain_->device_ptr()->native_handle();
    ibv_cq_init_attr_ex wanted{.cqe = 2 * queue_depth};
    auto *const made = through == interface::extended
                           ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &wanted))
                           : ibv_create_cq(context, 2 * queue_depth, nullptr, nullptr, 0);
    return {created(made, "cannot create a CQ"), ibv_destroy_cq};
  }

  void modify(ibv_qp_attr attributes, int mask) const {
    if (int const error = ibv_modify_qp(qp(), &attributes, mask | IBV_QP_STATE))
      throw std::system_error(error, std::generic_category(), "cannot connect a QP");
  }

  std::shared_ptr<verbena::pd> domain_;
  std::shared_ptr<verbena::local_mr> memory_;
  std::shared_ptr<ibv_cq> cq_;
  std::shared_ptr<ibv_qp> qp_;
};

}  // namespace bench::verbs
