#include <verbena/cq.h>
#include <verbena/cq_poller.h>

#include "base/errors.h"
#include "base/inside.h"
#include "queue/completion_queue.h"

namespace verbena {

cq::cq(std::shared_ptr<device> opened, cq_options const &options)
    : inside_(std::make_shared<detail::completion_queue>(std::move(opened), options)) {}

cq::~cq() {
  if (inside_->is_inherited()) {
    detail::leave_alone(std::move(inside_));
  } else {
    inside_->retire();
  }
}

std::shared_ptr<device> const &cq::device_ptr() const { return inside_->device_ptr(); }
ibv_cq *cq::native_handle() const { return inside_->native_handle(); }

void cq::attach() {
  detail::reactor::required();
  inside_->attach_to_current_loop();
}

std::size_t cq::poll(std::span<ibv_wc> into) {
  auto const kept = inside_;  // What this resumes may drop the CQ.
  return kept->take_raw(into);
}

void cq::on_completion(std::function<void(ibv_wc const &)> callback) {
  inside_->set_callback(std::move(callback));
}

cq_poller::cq_poller(std::shared_ptr<cq> driven, loop_options options,
                     std::function<void(std::coroutine_handle<>)> resume)
    : cq_(std::move(driven)), thread_(options) {
  auto &completions = detail::inside::of(detail::required(cq_, "a cq_poller's cq"));
  std::packaged_task<bool()> attach([&] { return completions.attach_to_poller(std::move(resume)); });
  auto attached = attach.get_future();
  detail::inside::of(thread_.loop()).post(detail::make_job(std::move(attach)));
  if (!attached.get())
    throw detail::failure(detail::errno_code(EBUSY), "a loop or another poller drives this CQ already");
}

}  // namespace verbena
