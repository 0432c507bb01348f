#include <verbena/srq.h>

#include "base/errors.h"
#include "queue/shared_queue.h"
#include "queue/sizes.h"

namespace verbena {
namespace {

srq_options with_depth(std::shared_ptr<pd> const &domain, std::size_t depth) {
  auto const most = detail::deepest_srq(*detail::required(domain, "an srq's pd").device_ptr());
  return {.depth = static_cast<std::uint32_t>(std::min<std::size_t>(depth, most))};
}

}  // namespace

srq::srq(std::shared_ptr<pd> domain, std::size_t max_wr) : srq(domain, with_depth(domain, max_wr)) {}

srq::srq(std::shared_ptr<pd> domain, srq_options const &options)
    : inside_(std::make_shared<detail::shared_queue>(std::move(domain), options)) {}

srq::~srq() {
  if (inside_->is_inherited()) {
    detail::leave_alone(std::move(inside_));
  } else {
    inside_->close();
  }
}

std::shared_ptr<pd> const &srq::pd_ptr() const { return inside_->domain(); }
ibv_srq *srq::native_handle() const { return inside_->handle(); }
detail::message_operation srq::receive() { return detail::message_operation(*inside_); }

void srq::set_limit(std::uint32_t receives) {
  ibv_srq_attr attributes{.srq_limit = receives};
  if (int const error = ibv_modify_srq(native_handle(), &attributes, IBV_SRQ_LIMIT); error != 0) {
    throw detail::system_failure(error, "cannot set a limit of {} on an SRQ of {} receives", receives,
                                 inside_->depth());
  }
}

}  // namespace verbena
