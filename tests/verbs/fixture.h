#pragma once

#include <functional>

#include "support/process.h"
#include "verbs/resources.h"

namespace verbs {

// A send-queue request. Its remote side is an address and a key, as region::remote gives them.
struct request {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::vector<ibv_sge> local;
  ibv_sge remote{};
  std::uint64_t id = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  std::uint32_t immediate = 0;
  std::uint64_t compare_add = 1;
  std::uint64_t swap = 0;
  decltype(ibv_send_wr::wr.ud) destination{};  // of a datagram
  decltype(ibv_send_wr::bind_mw) bind{};

  ibv_send_wr native() {
    ibv_send_wr wr{id, nullptr, local.data(), static_cast<int>(local.size()), opcode, flags};
    wr.imm_data = immediate;
    wr.bind_mw = bind;
    if (destination.ah != nullptr)
      wr.wr.ud = destination;
    else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
      wr.wr.atomic = {remote.addr, compare_add, swap, remote.lkey};
    else
      wr.wr.rdma = {remote.addr, remote.lkey};
    return wr;
  }
};

inline ibv_wc next(owned<ibv_cq> const &cq) {
  ibv_wc wc{};
  if (!eventually([&] { return ibv_poll_cq(cq.get(), 1, &wc) == 1; }))
    throw std::runtime_error("no completion arrived");
  return wc;
}

inline bool quiet(owned<ibv_cq> const &cq) {
  ibv_wc wc{};
  return !eventually([&] { return ibv_poll_cq(cq.get(), 1, &wc) != 0; }, moment);
}

inline testing::AssertionResult completes(owned<ibv_cq> const &cq, ibv_wc_status status = IBV_WC_SUCCESS,
                                          std::uint64_t id = 0) {
  ibv_wc const wc = next(cq);
  if (wc.status == status && wc.wr_id == id) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "request " << wc.wr_id << " ended with "
                                     << ibv_wc_status_str(wc.status);
}

inline void post_shared(owned<ibv_srq> const &srq, ibv_sge into, std::uint64_t id) {
  ibv_recv_wr wr{id, nullptr, &into, 1};
  ibv_recv_wr *bad = nullptr;
  must(ibv_post_srq_recv(srq.get(), &wr, &bad), "ibv_post_srq_recv");
}

struct qp_options {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap cap{16, 16, 4, 4, 64};
  int cq_size = 256;
  ibv_comp_channel *channel = nullptr;
  ibv_srq *srq = nullptr;
  bool signal_all = false;
  bool one_cq = false;                                    // send_cq takes the receives too
  ibv_cq *shared_cq = nullptr;                            // takes the place of recv_cq
  std::function<ibv_qp *(ibv_qp_init_attr_ex &)> create;  // takes the place of ibv_create_qp
};

constexpr int mask_for(ibv_qp_state state) {
  switch (state) {
    case IBV_QPS_INIT: return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
      return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPS_RTS:
      return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC;
    default: return IBV_QP_STATE;
  }
}

// A QP with its own CQs and memory. A test may change `attr` before the QP moves.
struct endpoint {
  explicit endpoint(device const &owner, qp_options const &options = {})
      : memory(owner.pd.get()),
        send_cq(owner.make_cq(options.cq_size, options.channel, this)),
        recv_cq(owner.make_cq(options.cq_size, options.channel, this)) {
    ibv_qp_init_attr_ex init{this,          send_cq.get(), recv_cq.get(),      options.srq,
                             options.cap,   options.type,  options.signal_all, IBV_QP_INIT_ATTR_PD,
                             owner.pd.get()};
    if (options.one_cq) init.recv_cq = init.send_cq;
    if (options.shared_cq != nullptr) init.recv_cq = options.shared_cq;
    qp = own(options.create ? options.create(init) : ibv_create_qp_ex(owner.context.get(), &init));
    granted = init.cap;
    self = {owner.gid, owner.link.lid, qp->qp_num};
    attr.port_num = port;
    attr.qp_access_flags = remote_access;
    attr.path_mtu = IBV_MTU_1024;
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 4;
    attr.min_rnr_timer = 12;  // 0.64 ms
    attr.timeout = 16;        // 268 ms
    attr.retry_cnt = attr.rnr_retry = 7;
    attr.ah_attr = {.grh = {.sgid_index = owner.gid_index, .hop_limit = 1}, .is_global = 1, .port_num = port};
    aim(self);
  }

  void aim(address const &peer) {
    attr.ah_attr.grh.dgid = peer.gid;
    attr.ah_attr.dlid = peer.lid;
    attr.dest_qp_num = peer.qpn;
  }
  // Gives up on a silent peer after some tens of milliseconds.
  void be_impatient() {
    attr.timeout = 11;
    attr.retry_cnt = 2;
  }

  int try_move(ibv_qp_state state, int mask) {
    attr.qp_state = state;
    return ibv_modify_qp(qp.get(), &attr, mask);
  }
  void move(ibv_qp_state state) {
    constexpr int reliability = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT |
                                IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    must(try_move(state, mask_for(state) & (qp->qp_type == IBV_QPT_UC ? ~reliability : ~0)), "ibv_modify_qp");
  }
  void advance(ibv_qp_state last) {
    for (auto step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
      if (step > state() && step <= last) move(step);
  }
  void connect(address const &peer) {
    aim(peer);
    advance(IBV_QPS_RTS);
  }

  ibv_qp_attr query(int mask) const {
    ibv_qp_attr now{};
    ibv_qp_init_attr init{};
    must(ibv_query_qp(qp.get(), &now, mask, &init), "ibv_query_qp");
    return now;
  }
  ibv_qp_state state() const { return query(IBV_QP_STATE).qp_state; }
  bool reaches(ibv_qp_state wanted) const {
    return eventually([&] { return state() == wanted; });
  }

  int try_post(request work) const {
    ibv_send_wr wr = work.native();
    ibv_send_wr *bad = nullptr;
    return ibv_post_send(qp.get(), &wr, &bad);
  }
  int try_receive(std::vector<ibv_sge> into = {}, std::uint64_t id = 0) const {
    ibv_recv_wr wr{id, nullptr, into.data(), static_cast<int>(into.size())};
    ibv_recv_wr *bad = nullptr;
    return ibv_post_recv(qp.get(), &wr, &bad);
  }
  void post(request const &work) const { must(try_post(work), "ibv_post_send"); }
  void receive(std::vector<ibv_sge> const &into = {}, std::uint64_t id = 0) const {
    must(try_receive(into, id), "ibv_post_recv");
  }
  ibv_wc_status run(request const &work) const {
    post(work);
    return next(send_cq).status;
  }

  buffer memory;
  owned<ibv_cq> send_cq;
  owned<ibv_cq> recv_cq;
  owned<ibv_qp> qp;
  ibv_qp_cap granted{};
  ibv_qp_attr attr{};
  address self{};
};

// Posts the requests as one chain, and gives the error and the index of the first that was not accepted.
inline std::pair<int, std::size_t> post_chain(endpoint const &from, std::vector<request> requests) {
  std::vector<ibv_send_wr> chain(requests.size());
  for (std::size_t i = 0; i < chain.size(); ++i) {
    chain[i] = requests[i].native();
    if (i > 0) chain[i - 1].next = &chain[i];
  }
  ibv_send_wr *bad = nullptr;
  int const error = ibv_post_send(from.qp.get(), chain.data(), &bad);
  return {error, error ? static_cast<std::size_t>(bad - chain.data()) : chain.size()};
}

inline void join(endpoint &one, endpoint &other) {
  one.connect(other.self);
  other.connect(one.self);
}

// Connects to an endpoint in another process, which does the same.
inline void meet(endpoint &self, support::line const &peer) {
  peer.put(self.self);
  self.connect(peer.get<address>());
  peer.signal();
  peer.wait();
}

// What a child does to be a target: it meets its parent, gives it its memory, and waits.
inline void lend_memory_to(support::line const &parent) {
  device const nic;
  endpoint lender(nic);
  meet(lender, parent);
  parent.put(lender.memory.remote());
  parent.wait();
}

// Two endpoints, not yet connected. By convention `a` initiates and `b` responds.
struct two_ends : testing::Test {
  request operation(ibv_wr_opcode opcode, std::uint32_t length = 8, std::uint64_t id = 0) const {
    return {opcode, {a.memory.local(0, length)}, b.memory.remote(), id};
  }
  void expect_untouched() const {
    EXPECT_TRUE(a.memory.untouched());
    EXPECT_TRUE(b.memory.untouched());
  }

  device nic;
  endpoint a{nic};
  endpoint b{nic};
};

struct connected : two_ends {
  connected() { join(a, b); }
};

}  // namespace verbs
