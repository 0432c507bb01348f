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
      last_(before_first()) {}

void work_builder::refuse(int error, std::string_view why) {
  if (error_ != 0) return;
  error_ = error;
  refusal_ = why;
  is_unusual_ = true;
}

// Its fields go to a request that is in no chain.
ibv_send_wr &work_builder::refuse_to_begin() {
  static thread_local ibv_send_wr nowhere;
  if (std::exchange(setters_due_, 0) != 0)
    refuse(EINVAL, "fewer setters followed a key's configuration than it announced");
  refuse(ENOMEM, "the batch has more requests than the QP's max_send_wr");
  takes_data_ = false;
  return nowhere;
}

void work_builder::add_change(key_change change, unsigned setters) {
  changes_.push_back(std::move(change));
  setters_due_ = setters;
  is_unusual_ = true;
}

void work_builder::bind(ibv_mw *window, std::uint32_t key, ibv_mw_bind_info const &range) {
  auto &request = begin(IBV_WR_BIND_MW);
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {window, key, range};
  if (auto const [error, why] = sends_.vet(request); error != 0) return refuse(error, why);
  add_change(binding::of(request), 0);
}

void work_builder::set_destination(ibv_ah *handle, std::uint32_t number, std::uint32_t qkey) {
  if (count_ == 0 || handle_.qp_base.qp_type != IBV_QPT_UD)
    return refuse(EINVAL, "ibv_wr_set_ud_addr follows no request of a UD QP");
  last_->wr.ud = {handle, number, qkey};
}

int work_builder::complete_unusually() {
  if (setters_due_ != 0) refuse_to_begin();
  int const error = error_ != 0 || count_ == 0 ? error_ : sends_.post_whole(first(), count_, changes_);
  abort();
  return error;
}

void work_builder::abort() {
  changes_.clear();
  setters_due_ = 0;
  error_ = 0;
  refusal_.clear();
  is_unusual_ = false;
  restart();
}

}  // namespace soft
