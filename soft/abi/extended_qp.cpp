#include "abi/creation.h"
#include "abi/handles.h"
#include "abi/layers.h"
#include "abi/operations.h"

using namespace soft;
using namespace soft::abi;

namespace {

work_builder &builder_of(ibv_qp_ex *qp) { return *static_cast<queue_pair &>(qp->qp_base).builder; }

// One of the calls that return nothing. On a stale QP, ibv_wr_complete reports the error.
template <bool Lives, auto Step, class... Arguments>
void build(ibv_qp_ex *qp, Arguments... arguments) try {
  if constexpr (Lives) Step(builder_of(qp), arguments...);
} catch (std::bad_alloc const &) {
  builder_of(qp).refuse(ENOMEM, "the process is out of memory");
}

namespace step {

void start(work_builder &batch) { batch.start(); }
void abort(work_builder &batch) { batch.abort(); }

template <ibv_wr_opcode Opcode>
void transfer(work_builder &batch, std::uint32_t rkey, std::uint64_t address) {
  batch.begin(Opcode).wr.rdma = {address, rkey};
}

void write_with_immediate(work_builder &batch, std::uint32_t rkey, std::uint64_t address, __be32 immediate) {
  auto &request = batch.begin(IBV_WR_RDMA_WRITE_WITH_IMM);
  request.wr.rdma = {address, rkey};
  request.imm_data = immediate;
}

void send(work_builder &batch) { batch.begin(IBV_WR_SEND); }

// The word is an immediate or a key, which share their place.
template <ibv_wr_opcode Opcode>
void with_word(work_builder &batch, std::uint32_t word) {
  batch.begin(Opcode).imm_data = word;
}

void compare_and_swap(work_builder &batch, std::uint32_t rkey, std::uint64_t address, std::uint64_t compare,
                      std::uint64_t swap) {
  batch.begin(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
}

void fetch_and_add(work_builder &batch, std::uint32_t rkey, std::uint64_t address, std::uint64_t add) {
  batch.begin(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, add, 0, rkey};
}

void atomic_write(work_builder &batch, std::uint32_t rkey, std::uint64_t address, void const *bytes) {
  auto &remote = batch.begin(IBV_WR_ATOMIC_WRITE).wr.atomic = {address, 0, 0, rkey};
  std::memcpy(&remote.swap, bytes, sizeof remote.swap);
}

void bind(work_builder &batch, ibv_mw *window, std::uint32_t rkey, ibv_mw_bind_info const *range) {
  batch.bind(window, rkey, *range);
}

void set_entry(work_builder &batch, std::uint32_t lkey, std::uint64_t address, std::uint32_t length) {
  ibv_sge const only{address, length, lkey};
  batch.set_list({&only, 1});
}

void set_list(work_builder &batch, std::size_t count, ibv_sge const *list) { batch.set_list({list, count}); }

void set_inline(work_builder &batch, void *address, std::size_t length) {
  ibv_data_buf const only{address, length};
  batch.set_inline({&only, 1});
}

void set_inline_list(work_builder &batch, std::size_t count, ibv_data_buf const *list) {
  batch.set_inline({list, count});
}

void set_destination(work_builder &batch, ibv_ah *handle, std::uint32_t number, std::uint32_t qkey) {
  batch.set_destination(handle, number, qkey);
}

constexpr auto unsupported = [](work_builder &batch, auto...) {
  batch.refuse(EOPNOTSUPP, "the device has neither TSO nor XRC");
};

}  // namespace step
template <bool Lives>
void add_steps(ibv_qp_ex &table) {
  table.wr_start = build<Lives, step::start>;
  table.wr_abort = build<Lives, step::abort>;
  table.wr_complete = [](ibv_qp_ex *qp) {
    return Lives ? builder_of(qp).complete() : context::refuse("ibv_wr_complete");
  };
  table.wr_rdma_write = build<Lives, step::transfer<IBV_WR_RDMA_WRITE>>;
  table.wr_rdma_read = build<Lives, step::transfer<IBV_WR_RDMA_READ>>;
  table.wr_rdma_write_imm = build<Lives, step::write_with_immediate>;
  table.wr_send = build<Lives, step::send>;
  table.wr_send_imm = build<Lives, step::with_word<IBV_WR_SEND_WITH_IMM>>;
  table.wr_send_inv = build<Lives, step::with_word<IBV_WR_SEND_WITH_INV>>;
  table.wr_local_inv = build<Lives, step::with_word<IBV_WR_LOCAL_INV>>;
  table.wr_atomic_cmp_swp = build<Lives, step::compare_and_swap>;
  table.wr_atomic_fetch_add = build<Lives, step::fetch_and_add>;
  table.wr_atomic_write = build<Lives, step::atomic_write>;
  table.wr_bind_mw = build<Lives, step::bind>;
  table.wr_set_sge = build<Lives, step::set_entry>;
  table.wr_set_sge_list = build<Lives, step::set_list>;
  table.wr_set_inline_data = build<Lives, step::set_inline>;
  table.wr_set_inline_data_list = build<Lives, step::set_inline_list>;
  table.wr_set_ud_addr = build<Lives, step::set_destination>;
  table.wr_send_tso = build<Lives, step::unsupported>;
  table.wr_set_xrc_srqn = build<Lives, step::unsupported>;
}

}  // namespace

void soft::abi::disable(ibv_qp &stale) { add_steps<false>(reinterpret_cast<ibv_qp_ex &>(stale)); }

void soft::abi::add_builder(queue_pair &subject, std::unique_ptr<work_builder> builder) {
  subject.builder = std::move(builder);
  auto &table = *subject.extended();
  add_steps<true>(table);
  add_layers(table);
}

void soft::abi::add_extended_qp_operations(verbs_context &table) {
  table.create_qp_ex = [](ibv_context *context, ibv_qp_init_attr_ex *asked) {
    return pointer_from("ibv_create_qp", [&]() -> ibv_qp * {
      auto &created = create_queue_pair(context, *asked);
      if ((asked->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
        add_builder(created, std::make_unique<work_builder>(*created.extended(), created.queues.sends,
                                                            created.sizes()));
      return &created;
    });
  };
}

extern "C" ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp) {
  TRACE_VERB(ibv_qp_to_qp_ex, qp);
  return pointer_from("ibv_qp_to_qp_ex", [&] {
    auto &found = find<queue_pair>(qp);
    require(found.builder != nullptr, EOPNOTSUPP, "the QP was made without IBV_QP_INIT_ATTR_SEND_OPS_FLAGS");
    return found.extended();
  });
}
