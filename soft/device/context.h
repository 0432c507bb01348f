#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <unordered_map>

#include "device/object.h"
#include "device/service.h"
#include "fabric/port.h"
#include "os/event_pipe.h"

namespace soft {

class child;

// One opening of the device, and its queue of asynchronous events.
class context : public object {
 public:
  static constexpr std::string_view noun = "ibv_context";

  context(ibv_device *device, verbs_context const &operations);
  ~context() override;

  ibv_context *native() { return &verbs_.context; }
  soft::service &service() const { return *service_; }
  soft::node &node() const { return service_->node(); }

  soft::port const port;

  void raise(child &subject, ibv_async_event event);
  void raise_port_event(ibv_event_type type);
  ibv_async_event next_event();

  // Takes back the unread events of an object, and waits until those read are acknowledged.
  void retire(child &subject);

  // Closing the device waits for no acknowledgement, as the kernel does not.
  void begin_closing() { closing_ = true; }
  bool is_closing() const { return closing_; }

  bool is_inherited() const override { return service_->is_inherited(); }
  bool belongs_to(object const & /*parent*/) const override { return false; }

  // In a forked child: makes the data-path calls of every inherited context fail.
  static void disown_all();

  // What the handles of destroyed objects point at: a context whose every call fails.
  static ibv_context *nowhere();
  // False for that one, and in a forked child for the parent's.
  static bool is_usable(ibv_context const *handle) { return handle->ops.poll_cq != refuse_poll; }

  // Gives the error of a call on such a handle.
  static int refuse(char const *verb);
  // Hears of each call on such a handle, under --check.
  static inline std::atomic<void (*)(char const *verb)> on_stale_call = nullptr;

 private:
  struct queued {
    child *subject;
    ibv_async_event event;
  };

  static void disable(ibv_context &handle);
  static int refuse_poll(ibv_cq *cq, int count, ibv_wc *into);
  void enqueue(std::uint32_t serial, queued entry);

  std::shared_ptr<soft::service> service_;
  verbs_context verbs_;
  event_pipe pipe_;
  std::atomic<bool> closing_ = false;
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, std::deque<queued>> events_;  // by their subject's serial
};

// An object made from a context.
class child : public object {
 public:
  explicit child(context &owner) : owner_(owner), node_(owner.node()) {}

  context &owner() const { return owner_; }
  soft::node &node() const { return node_; }

  soft::service &service() const { return owner_.service(); }
  bool is_inherited() const override { return owner_.is_inherited(); }
  bool belongs_to(object const &parent) const override { return &parent == &owner_; }

  unacknowledged async_events;

 private:
  context &owner_;
  soft::node &node_;
};

}  // namespace soft
