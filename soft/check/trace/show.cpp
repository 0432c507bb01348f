#include "check/trace/show.h"

#include <fmt/format.h>

#include "check/text/words.h"

namespace soft::trace {
namespace {

std::string show_queues(auto const *asked) {
  if (asked == nullptr) return show_address(asked);
  auto const &[sends, receives, send_entries, receive_entries, inline_size] = asked->cap;
  return fmt::format(
      "{{{} send_cq={} recv_cq={} srq={} max_send_wr={} max_recv_wr={} max_send_sge={} max_recv_sge={} "
      "max_inline_data={} sq_sig_all={}}}",
      text::name_of(asked->qp_type), show(asked->send_cq), show(asked->recv_cq), show(asked->srq), sends,
      receives, send_entries, receive_entries, inline_size, asked->sq_sig_all);
}

}  // namespace

std::string show_address(void const *address) {
  return address == nullptr ? "NULL" : fmt::format("{}", address);
}

std::string show(char const *text) {
  constexpr std::size_t longest = 256;
  return text == nullptr ? show_address(text)
                         : fmt::format("{:?}", std::string_view(text).substr(0, longest));
}

std::string show(ibv_ah_attr *path) { return path == nullptr ? show_address(path) : text::describe(*path); }
std::string show(ibv_qp_init_attr *asked) { return show_queues(asked); }
std::string show(ibv_qp_init_attr_ex *asked) { return show_queues(asked); }

std::string show_output(ibv_async_event *event) {
  return fmt::format("{{{}}}", ibv_event_type_str(event->event_type));
}

std::string show_created(ibv_qp *qp) { return fmt::format("{} {{qp_num={}}}", show(qp), qp->qp_num); }
std::string show_created(ibv_mw *window) {
  return fmt::format("{} {{rkey={:#x}}}", show(window), window->rkey);
}
std::string show_created(ibv_cq *cq) { return fmt::format("{} {{cqe={}}}", show(cq), cq->cqe); }

std::string show_created(ibv_mr *region) {
  return fmt::format("{} {{lkey={:#x} rkey={:#x}}}", show(region), region->lkey, region->rkey);
}

}  // namespace soft::trace
