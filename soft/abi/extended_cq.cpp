#include "abi/creation.h"
#include "abi/handles.h"
#include "abi/layers.h"
#include "abi/operations.h"
#include "device/queues.h"
#include "engine/polling.h"
#include "os/clock.h"

using namespace soft;
using namespace soft::abi;

namespace {

cq_handle &queue_of(ibv_cq_ex *cq) { return static_cast<cq_handle &>(*ibv_cq_ex_to_cq(cq)); }

// A poll that has begun holds the cursor until ibv_end_poll, and one that fails to begin lets go of it.
template <bool Begins>
[[gnu::always_inline]] inline int show(ibv_cq_ex *cq, int count) {
  auto &cursor = queue_of(cq).cursor;
  if (count <= 0) {
    if (Begins) cursor.held.unlock();
    return count == 0 ? ENOENT : -count;
  }
  cq->status = cursor.entry.status;
  cq->wr_id = cursor.entry.wr_id;
  return 0;
}

template <bool Begins>
[[gnu::noinline]] int step_slowly(ibv_cq_ex *cq) {
  auto &polled = queue_of(cq);
  return show<Begins>(cq, polled.queue.poll_all(1, &polled.cursor.entry));
}

template <bool Begins>
[[gnu::always_inline]] inline int poll_step(ibv_cq_ex *cq) {
  return queue_of(cq).queue.poll(
      1, &queue_of(cq).cursor.entry, [=](int count) { return show<Begins>(cq, count); },
      [=] { return step_slowly<Begins>(cq); });
}

[[gnu::noinline]] int start_contended(ibv_cq_ex *cq) {
  queue_of(cq).cursor.held.lock();
  return step_slowly<true>(cq);
}

int start_poll(ibv_cq_ex *cq, ibv_poll_cq_attr *asked) {
  if (asked->comp_mask != 0) [[unlikely]]
    return EINVAL;
  return queue_of(cq).cursor.held.try_lock() ? poll_step<true>(cq) : start_contended(cq);
}

template <auto Field, class Result>
Result read_field(ibv_cq_ex *cq) {
  return queue_of(cq).cursor.entry.*Field;
}

void add_readers(ibv_cq_ex &table) {
  table.start_poll = start_poll;
  table.next_poll = [](ibv_cq_ex *cq) { return poll_step<false>(cq); };
  table.end_poll = [](ibv_cq_ex *cq) { queue_of(cq).cursor.held.unlock(); };
  table.read_opcode = read_field<&ibv_wc::opcode>;
  table.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  table.read_byte_len = read_field<&ibv_wc::byte_len>;
  table.read_imm_data = [](ibv_cq_ex *cq) { return queue_of(cq).cursor.entry.imm_data; };
  table.read_qp_num = read_field<&ibv_wc::qp_num>;
  table.read_src_qp = read_field<&ibv_wc::src_qp>;
  table.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  table.read_slid = read_field<&ibv_wc::slid>;
  table.read_sl = read_field<&ibv_wc::sl>;
  table.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  table.read_completion_ts = [](ibv_cq_ex *cq) { return queue_of(cq).queue.last_time; };
  table.read_completion_wallclock_ns = [](ibv_cq_ex *cq) {
    return device_clock::as_wall_time(queue_of(cq).queue.last_time);
  };
}

}  // namespace

void soft::abi::disable(ibv_cq &stale) {
  auto &table = reinterpret_cast<ibv_cq_ex &>(stale);
  table.start_poll = [](ibv_cq_ex *, ibv_poll_cq_attr *) { return context::refuse("ibv_start_poll"); };
  table.next_poll = [](ibv_cq_ex *) { return context::refuse("ibv_next_poll"); };
}

void soft::abi::add_extended_cq_operations(verbs_context &table) {
  table.create_cq_ex = [](ibv_context *context, ibv_cq_init_attr_ex *asked) {
    return pointer_from("ibv_create_cq", [&] {
      require(device_limits().extended_cq != 0, EOPNOTSUPP, "the device has no extended CQs");
      auto *created = create_completion_queue(context, *asked).extended();
      add_readers(*created);
      add_layers(*created);
      return created;
    });
  };
  table.query_rt_values = [](ibv_context *context, ibv_values_ex *values) {
    return status_of("ibv_query_rt_values_ex", [&] {
      find<soft::context>(context);
      require(values->comp_mask <= IBV_VALUES_MASK_RAW_CLOCK,
              "comp_mask is {:#x}, and only the raw clock is known", values->comp_mask);
      // As with mlx5, this is a count of cycles and no timespec.
      if (values->comp_mask != 0) values->raw_clock = {0, static_cast<long>(device_clock::now())};
    });
  };
}
