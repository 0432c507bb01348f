#include "device/context.h"

#include <unordered_set>

#include "device/attributes.h"
#include "engine/send_queue.h"

namespace soft {
namespace {

// Guarded by the control mutex.
std::unordered_set<context *> &open_contexts() {
  static auto *const only = new std::unordered_set<context *>;
  return *only;
}

template <class Queue, class Request>
int refuse_post(Queue * /*queue*/, Request *request, Request **bad) {
  *bad = request;
  if (std::is_same_v<Queue, ibv_srq>) return context::refuse("ibv_post_srq_recv");
  return context::refuse(std::is_same_v<Request, ibv_send_wr> ? "ibv_post_send" : "ibv_post_recv");
}

}  // namespace

context::context(ibv_device *device, verbs_context const &operations)
    : port{index_of(device)}, service_(service::acquire()), verbs_(operations) {
  send_queue::is_stale = [](ibv_context const *handle) { return !is_usable(handle); };
  verbs_.sz = sizeof verbs_;
  verbs_.context.device = device;
  verbs_.context.cmd_fd = -1;
  verbs_.context.async_fd = pipe_.program_end();
  verbs_.context.num_comp_vectors = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  verbs_.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  service_->contexts.add(serial(), *this);
  std::scoped_lock const lock(control_mutex());
  open_contexts().insert(this);
}

context::~context() {
  service_->contexts.remove(serial());
  std::scoped_lock const lock(control_mutex());
  open_contexts().erase(this);
}

void context::disown_all() {
  for (auto *inherited : open_contexts()) disable(*inherited->native());
}

int context::refuse(char const *verb) {
  if (auto *const hear = on_stale_call.load()) hear(verb);
  return EINVAL;
}

int context::refuse_poll(ibv_cq * /*cq*/, int /*count*/, ibv_wc * /*into*/) { return -refuse("ibv_poll_cq"); }

void context::disable(ibv_context &handle) {
  auto &operations = handle.ops;
  operations.post_send = refuse_post;
  operations.post_recv = refuse_post;
  operations.post_srq_recv = refuse_post;
  operations.poll_cq = refuse_poll;
  operations.req_notify_cq = [](ibv_cq *, int) { return refuse("ibv_req_notify_cq"); };
  operations.bind_mw = [](ibv_qp *, ibv_mw *, ibv_mw_bind *) { return refuse("ibv_bind_mw"); };
  operations.alloc_mw = [](ibv_pd *, ibv_mw_type) -> ibv_mw * {
    errno = refuse("ibv_alloc_mw");
    return nullptr;
  };
}

ibv_context *context::nowhere() {
  static ibv_context only = [] {
    ibv_context made{.device = &device_at(0), .cmd_fd = -1, .async_fd = -1};
    disable(made);
    made.ops.dealloc_mw = [](ibv_mw *) { return refuse("ibv_dealloc_mw"); };
    return made;
  }();
  return &only;
}

void context::enqueue(std::uint32_t serial, queued entry) {
  std::scoped_lock const lock(mutex_);
  if (event_pipe::push(pipe_.device_end(), {serial})) events_[serial].push_back(entry);
}

void context::raise(child &subject, ibv_async_event event) { enqueue(subject.serial(), {&subject, event}); }

void context::raise_port_event(ibv_event_type type) {
  enqueue(serial(), {nullptr, {.element = {.port_num = port::number}, .event_type = type}});
}

ibv_async_event context::next_event() {
  while (true) {
    auto const serial = pipe_.pop().serial;
    std::scoped_lock const lock(mutex_);
    auto const found = events_.find(serial);
    if (found == events_.end()) continue;
    auto const [subject, event] = found->second.front();
    found->second.pop_front();
    if (found->second.empty()) events_.erase(found);
    if (subject != nullptr) subject->async_events.add();
    return event;
  }
}

void context::retire(child &subject) {
  {
    std::scoped_lock const lock(mutex_);
    if (events_.erase(subject.serial()) != 0) pipe_.erase(subject.serial());
  }
  if (!closing_) subject.async_events.wait_for_none();
}

}  // namespace soft
