#include <fcntl.h>
#include <verbena/cq_poller.h>

#include <future>

#include "base/errors.h"
#include "base/impl_of.h"
#include "queue/cq_impl.h"
#include "queue/raw_post.h"

namespace verbena {
namespace detail {
namespace {

ibv_comp_channel *create_channel(device const &port) {
  auto *channel = ibv_create_comp_channel(port.native_handle());
  if (channel == nullptr)
    throw system_failure(errno, "cannot create a completion channel on {}", port.name());
  fcntl(channel->fd, F_SETFL, fcntl(channel->fd, F_GETFL) | O_NONBLOCK);
  return channel;
}

cq_credits::limits cq_sizes(device const &port, std::size_t entries) {
  // bnxt_re frees the live ring when a resize is refused, so none is tried.
  constexpr std::uint32_t broadcom = 0x14e4;
  auto const most = static_cast<std::uint32_t>(port.attributes().max_cqe);
  auto const size =
      static_cast<std::uint32_t>(std::min<std::size_t>(std::max<std::size_t>(entries, 4), most));
  return {size, port.attributes().vendor_id == broadcom ? size : most};
}

ibv_cq *create_cq(device const &port, ibv_comp_channel *channel, std::uint32_t size) {
  if (auto *made = ibv_create_cq(port.native_handle(), static_cast<int>(size), nullptr, channel, 0))
    return made;
  throw queue_failure(errno, "cannot create a CQ of {} entries on {}", size, port.name());
}

}  // namespace

cq_handles::cq_handles(std::shared_ptr<device> parent, std::size_t entries)
    : opened(std::move(parent)),
      channel(create_channel(required(opened, "a cq's device"))),
      sizes(cq_sizes(*opened, entries)),
      handle(create_cq(*opened, channel.get(), sizes.size)) {
  // One that will not grow starts large. A device that can resize does nothing for the same size.
  auto const roomy = cq_sizes(*opened, roomy_size).size;
  if (sizes.size >= roomy ||
      (sizes.most != sizes.size && ibv_resize_cq(handle.get(), static_cast<int>(sizes.size)) == 0))
    return;
  handle.reset(create_cq(*opened, channel.get(), roomy));
  sizes = {roomy, roomy};
}

}  // namespace detail

cq::impl::impl(std::shared_ptr<device> parent, cq_options const &options)
    : cq_handles(std::move(parent), options.entries),
      completion_queue(*handle, sizes),
      events_(detail::impl_of(*opened).events) {
  counts_senders = options.wake == wake_on::solicited;
}

// Each QP hears of it as a device event, and aborts.
void cq::impl::give_up(char const *doing, int number) {
  mark_broken(detail::system_failure(number, "cannot {} a CQ on {}", doing, opened->name()));
  events_.announce({.type = IBV_EVENT_CQ_ERR, .subject = handle.get()});
}

void cq::impl::mark_broken(error const &why) {
  {
    std::scoped_lock const lock(inbox_mutex_);
    if (breakage_) return;
    breakage_ = why;
  }
  post([self = shared_from_this()] { self->stop_polling(); });
}

std::optional<error> cq::impl::breakage() const {
  std::scoped_lock const lock(inbox_mutex_);
  return breakage_;
}

void cq::impl::deliver_raw(ibv_wc const &completion) {
  std::unique_lock lock(inbox_mutex_);
  auto const callback = callback_;
  if (!callback) raw_.push_back(completion);
  lock.unlock();
  if (callback) defer(detail::make_job([callback, completion] { (*callback)(completion); }));
}

void cq::impl::set_callback(std::function<void(ibv_wc const &)> callback) {
  auto shared = callback ? std::make_shared<decltype(callback) const>(std::move(callback)) : nullptr;
  std::unique_lock lock(inbox_mutex_);
  callback_.swap(shared);
  auto const earlier = std::exchange(raw_, {});
  lock.unlock();
  for (auto const &completion : earlier) deliver_raw(completion);
}

std::size_t cq::impl::take_raw(std::span<ibv_wc> into) {
  mark.refuse_if_inherited("this CQ");
  if (owner_on_this_thread() != nullptr) {
    // The caller may be a task, so the loop's other tasks must wait for its turn.
    call([this] {
      post_pending();
      poll_all();
      detail::end_raw_requests(*this);
    });
  } else if (driver_ == nullptr) {
    poll_undriven();
  }
  std::scoped_lock const lock(inbox_mutex_);
  auto const count = std::min(into.size(), raw_.size());
  for (auto &completion : into.first(count)) {
    completion = raw_.front();
    raw_.pop_front();
  }
  return count;
}

cq::cq(std::shared_ptr<device> opened, cq_options const &options)
    : impl_(std::make_shared<impl>(std::move(opened), options)) {}

cq::~cq() {
  if (impl_->mark.is_inherited()) {
    detail::leave_alone(std::move(impl_));
  } else {
    impl_->retire();
  }
}

std::shared_ptr<device> const &cq::device_ptr() const { return impl_->opened; }
ibv_cq *cq::native_handle() const { return impl_->handle.get(); }

void cq::attach() {
  detail::reactor::required();
  impl_->attach_to_current_loop();
}

std::size_t cq::poll(std::span<ibv_wc> into) {
  auto const kept = impl_;  // What this resumes may drop the CQ.
  return kept->take_raw(into);
}

void cq::on_completion(std::function<void(ibv_wc const &)> callback) {
  impl_->set_callback(std::move(callback));
}

cq_poller::cq_poller(std::shared_ptr<cq> driven, loop_options options,
                     std::function<void(std::coroutine_handle<>)> resume)
    : cq_(std::move(driven)), thread_(options) {
  auto &completions = detail::impl_of(detail::required(cq_, "a cq_poller's cq"));
  completions.mark.refuse_if_inherited("this CQ");
  std::packaged_task<bool()> attach([&] { return completions.attach_to_poller(std::move(resume)); });
  auto attached = attach.get_future();
  detail::impl_of(thread_.loop()).post(detail::make_job(std::move(attach)));
  if (!attached.get())
    throw detail::failure(detail::errno_code(EBUSY), "a loop or another poller drives this CQ already");
}

}  // namespace verbena
