#include "check/trace/tables.h"

#include <fmt/format.h>

#include "check/text/words.h"
#include "device/queue_pair.h"

namespace soft::trace {
namespace {

using operations = ibv_context_ops;

// A refused request's count of entries may be the very thing that is wrong with it.
std::span<ibv_sge const> sane_list(auto const &request) {
  if (request.sg_list == nullptr || static_cast<unsigned>(request.num_sge) > shm::max_entries) return {};
  return {request.sg_list, static_cast<std::size_t>(request.num_sge)};
}

std::string request_line(ibv_qp const *qp, ibv_send_wr const &request) {
  auto const list = is_local(request) ? std::span<ibv_sge const>() : sane_list(request);
  return fmt::format("qp_num={} {}", qp->qp_num, text::describe_send(request, list, qp->qp_type));
}

std::string request_line(ibv_qp const *qp, ibv_recv_wr const &request) {
  return fmt::format("qp_num={} {}", qp->qp_num, text::describe_receive(request.wr_id, sane_list(request)));
}

std::string request_line(ibv_srq *srq, ibv_recv_wr const &request) {
  return fmt::format("srq={} {}", show(srq), text::describe_receive(request.wr_id, sane_list(request)));
}

// Requests print first, so that none comes after its own completion.
template <auto Member>
void cover_post(operations &table, char const *verb, char const *queue_name) {
  static auto const label = std::pair(verb, queue_name);
  traced<Member>::replace(table, [](auto *queue, auto *first, auto **bad) {
    for (auto const *request = first; request != nullptr; request = request->next)
      print("  request " + request_line(queue, *request));
    int const error = traced<Member>::beneath()(queue, first, bad);
    print_call(label.first, label.second, {show(queue)},
               error == 0 ? "0" : fmt::format("{} at wr_id={}", status_text(error, error), (*bad)->wr_id));
    return error;
  });
}

void print_completion(ibv_wc const &completion) { print("  completion " + text::describe(completion)); }

// Programs spin on polls, so one that finds nothing prints nothing.
int poll_aloud(ibv_cq *cq, int most, ibv_wc *into) {
  int const count = traced<&operations::poll_cq>::beneath()(cq, most, into);
  if (count != 0) print_call("ibv_poll_cq", "cq, num_entries", {show(cq), show(most)}, show(count));
  for (int index = 0; index < count; ++index) print_completion(into[index]);
  return count;
}

int print_step(char const *verb, ibv_cq_ex *cq, int error) {
  if (error != ENOENT) print_call(verb, "cq", {show(cq)}, status_text(error, error));
  if (error == 0) print_completion(static_cast<cq_handle *>(ibv_cq_ex_to_cq(cq))->cursor.entry);
  return error;
}

int complete_aloud(ibv_qp_ex *qp) {
  auto &subject = static_cast<queue_pair &>(qp->qp_base);
  if (context::is_usable(subject.context)) {
    for (auto const *request = subject.builder->first(); request != nullptr; request = request->next)
      print("  request " + request_line(&subject, *request));
  }
  int const error = traced<&ibv_qp_ex::wr_complete>::beneath()(qp);
  print_call("ibv_wr_complete", "qp", {show(qp)}, status_text(error, error));
  return error;
}

}  // namespace

void print_transition(ibv_qp_attr const &attributes, int mask) {
  print("  attributes " + text::attribute_values(attributes, mask));
}

void cover(verbs_context &table) {
  cover<&verbs_context::query_port>(table, "ibv_query_port", "context, port_num, port_attr, size");
  cover<&verbs_context::query_device_ex>(table, "ibv_query_device_ex", "context, input, attr, size");
  cover<&verbs_context::query_rt_values>(table, "ibv_query_rt_values_ex", "context, values");
  cover<&verbs_context::advise_mr>(table, "ibv_advise_mr", "pd, advice, flags, sg_list, num_sge");
  cover<&verbs_context::create_cq_ex>(table, "ibv_create_cq_ex", "context, cq_attr");
  cover<&verbs_context::create_qp_ex>(table, "ibv_create_qp_ex", "context, qp_init_attr");
  auto &plain = table.context.ops;
  cover<&operations::alloc_mw>(plain, "ibv_alloc_mw", "pd, type");
  cover<&operations::dealloc_mw>(plain, "ibv_dealloc_mw", "mw");
  cover<&operations::bind_mw>(plain, "ibv_bind_mw", "qp, mw, mw_bind");
  cover<&operations::req_notify_cq>(plain, "ibv_req_notify_cq", "cq, solicited_only");
  cover_post<&operations::post_send>(plain, "ibv_post_send", "qp");
  cover_post<&operations::post_recv>(plain, "ibv_post_recv", "qp");
  cover_post<&operations::post_srq_recv>(plain, "ibv_post_srq_recv", "srq");
  traced<&operations::poll_cq>::replace(plain, poll_aloud);
}

void cover(ibv_qp_ex &table) {
  using qp = ibv_qp_ex;
  cover<&qp::wr_start>(table, "ibv_wr_start", "qp");
  cover<&qp::wr_abort>(table, "ibv_wr_abort", "qp");
  cover<&qp::wr_rdma_write>(table, "ibv_wr_rdma_write", "qp, rkey, remote_addr");
  cover<&qp::wr_rdma_read>(table, "ibv_wr_rdma_read", "qp, rkey, remote_addr");
  cover<&qp::wr_rdma_write_imm>(table, "ibv_wr_rdma_write_imm", "qp, rkey, remote_addr, imm_data");
  cover<&qp::wr_send>(table, "ibv_wr_send", "qp");
  cover<&qp::wr_send_imm>(table, "ibv_wr_send_imm", "qp, imm_data");
  cover<&qp::wr_send_inv>(table, "ibv_wr_send_inv", "qp, invalidate_rkey");
  cover<&qp::wr_send_tso>(table, "ibv_wr_send_tso", "qp, hdr, hdr_sz, mss");
  cover<&qp::wr_local_inv>(table, "ibv_wr_local_inv", "qp, invalidate_rkey");
  cover<&qp::wr_atomic_cmp_swp>(table, "ibv_wr_atomic_cmp_swp", "qp, rkey, remote_addr, compare, swap");
  cover<&qp::wr_atomic_fetch_add>(table, "ibv_wr_atomic_fetch_add", "qp, rkey, remote_addr, add");
  cover<&qp::wr_atomic_write>(table, "ibv_wr_atomic_write", "qp, rkey, remote_addr, atomic_wr");
  cover<&qp::wr_bind_mw>(table, "ibv_wr_bind_mw", "qp, mw, rkey, bind_info");
  cover<&qp::wr_set_sge>(table, "ibv_wr_set_sge", "qp, lkey, addr, length");
  cover<&qp::wr_set_sge_list>(table, "ibv_wr_set_sge_list", "qp, num_sge, sg_list");
  cover<&qp::wr_set_inline_data>(table, "ibv_wr_set_inline_data", "qp, addr, length");
  cover<&qp::wr_set_inline_data_list>(table, "ibv_wr_set_inline_data_list", "qp, num_buf, buf_list");
  cover<&qp::wr_set_ud_addr>(table, "ibv_wr_set_ud_addr", "qp, ah, remote_qpn, remote_qkey");
  cover<&qp::wr_set_xrc_srqn>(table, "ibv_wr_set_xrc_srqn", "qp, remote_srqn");
  traced<&qp::wr_complete>::replace(table, complete_aloud);
}

void cover(ibv_cq_ex &table) {
  using cq = ibv_cq_ex;
  traced<&cq::start_poll>::replace(table, [](cq *polled, ibv_poll_cq_attr *asked) {
    return print_step("ibv_start_poll", polled, traced<&cq::start_poll>::beneath()(polled, asked));
  });
  traced<&cq::next_poll>::replace(table, [](cq *polled) {
    return print_step("ibv_next_poll", polled, traced<&cq::next_poll>::beneath()(polled));
  });
  cover<&cq::end_poll>(table, "ibv_end_poll", "cq");
  cover<&cq::read_opcode>(table, "ibv_wc_read_opcode", "cq");
  cover<&cq::read_vendor_err>(table, "ibv_wc_read_vendor_err", "cq");
  cover<&cq::read_byte_len>(table, "ibv_wc_read_byte_len", "cq");
  cover<&cq::read_imm_data>(table, "ibv_wc_read_imm_data", "cq");
  cover<&cq::read_qp_num>(table, "ibv_wc_read_qp_num", "cq");
  cover<&cq::read_src_qp>(table, "ibv_wc_read_src_qp", "cq");
  cover<&cq::read_wc_flags>(table, "ibv_wc_read_wc_flags", "cq");
  cover<&cq::read_slid>(table, "ibv_wc_read_slid", "cq");
  cover<&cq::read_sl>(table, "ibv_wc_read_sl", "cq");
  cover<&cq::read_dlid_path_bits>(table, "ibv_wc_read_dlid_path_bits", "cq");
  cover<&cq::read_completion_ts>(table, "ibv_wc_read_completion_ts", "cq");
  cover<&cq::read_completion_wallclock_ns>(table, "ibv_wc_read_completion_wallclock_ns", "cq");
}

}  // namespace soft::trace
