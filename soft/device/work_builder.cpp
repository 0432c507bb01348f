#include "device/work_builder.h"

namespace soft {

work_builder::work_builder(ibv_qp_ex const &handle, send_queue &sends, ibv_qp_cap const &sizes)
    : handle_(handle),
      sizes_(sizes),
      sends_(sends),
      stride_(sizeof(ibv_send_wr) +
              sizeof(ibv_sge) *
                  std::max<std::size_t>(sizes.max_send_sge, 2 + sizes.max_inline_data / sizeof(ibv_sge))),
      room_(std::make_unique_for_overwrite<std::byte[]>((sizes.max_send_wr + 1) * stride_)),
      last_(before_first()),
      first_(place_of(1)),
      limit_(place_of(sizes.max_send_wr)) {}

void work_builder::add_change(key_change change, unsigned setters) {
  changes_.push_back(std::move(change));
  expect_setters(setters);
  lone_ = nullptr;
}

void work_builder::expect_setters(unsigned count) {
  setters_due_ = count;
  limit_ = count != 0 ? last_ : place_of(sizes_.max_send_wr);
}

void work_builder::bind(ibv_mw *window, std::uint32_t key, ibv_mw_bind_info const &range) {
  auto &request = begin(IBV_WR_BIND_MW);
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {window, key, range};
  if (auto const [error, why] = sends_.vet(request); error != 0) return refuse(error, why);
  add_change(binding::of(request), 0);
}

void work_builder::set_destination(ibv_ah *handle, std::uint32_t number, std::uint32_t qkey) {
  if (first() == nullptr || handle_.qp_base.qp_type != IBV_QPT_UD)
    return refuse(EINVAL, "ibv_wr_set_ud_addr follows no request of a UD QP");
  last_->wr.ud = {handle, number, qkey};
}

int work_builder::complete_chain() {
  if (setters_due_ != 0) refuse_to_begin();
  auto const count = static_cast<std::uint32_t>(
      static_cast<std::size_t>(reinterpret_cast<std::byte *>(last_) - room_.get()) / stride_);
  int const error = error_ != 0 || count == 0 ? error_ : sends_.post_whole(first_, count, changes_);
  abort();
  return error;
}

void work_builder::abort() {
  changes_.clear();
  expect_setters(0);
  error_ = 0;
  refusal_ = nullptr;
  lone_ = first_;
  restart();
}

}  // namespace soft
