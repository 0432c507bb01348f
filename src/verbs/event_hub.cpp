#include "verbs/event_hub.h"

#include <fcntl.h>

#include "base/errors.h"

namespace verbena::detail {
namespace {

device_event copy_of(ibv_async_event const &event) {
  switch (event.event_type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
    case IBV_EVENT_GID_CHANGE: return {.type = event.event_type, .port = event.element.port_num};
    case IBV_EVENT_DEVICE_FATAL: return {.type = event.event_type};
    default:
      return {.type = event.event_type, .subject = event.element.qp};  // or a CQ or SRQ, in the same place
  }
}

bool concerns_many(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
         type == IBV_EVENT_SRQ_ERR;
}

}  // namespace

event_hub::event_hub(ibv_context *context) : context_(context) {
  checked(fcntl(fd(), F_SETFL, fcntl(fd(), F_GETFL) | O_NONBLOCK),
          "make the device's event descriptor non-blocking");
}

void event_hub::add_owner(void const *subject, std::weak_ptr<event_listener> listener) {
  std::scoped_lock const lock(mutex_);
  owners_[subject] = std::move(listener);
}

void event_hub::remove_owner(void const *subject) {
  std::scoped_lock const lock(mutex_);
  owners_.erase(subject);
}

void event_hub::add_observer(std::weak_ptr<event_listener> listener) {
  std::scoped_lock const lock(mutex_);
  std::erase_if(observers_, [](auto const &each) { return each.expired(); });
  observers_.push_back(std::move(listener));
}

std::vector<std::shared_ptr<event_listener>> event_hub::audience_of(device_event const &event) {
  std::vector<std::shared_ptr<event_listener>> audience;
  auto const invite = [&](std::weak_ptr<event_listener> const &listener) {
    if (auto alive = listener.lock()) audience.push_back(std::move(alive));
  };
  if (concerns_many(event.type)) {
    for (auto const &[subject, owner] : owners_) invite(owner);
  } else if (auto const found = owners_.find(event.subject); found != owners_.end()) {
    invite(found->second);
  }
  for (auto const &observer : observers_) invite(observer);
  return audience;
}

void event_hub::drain() {
  while (true) {
    std::unique_lock lock(mutex_);
    ibv_async_event native{};
    if (ibv_get_async_event(context_, &native) != 0) return;
    auto const event = copy_of(native);
    // Until the acknowledgement its subject cannot be destroyed, so the address still means that object.
    auto const audience = audience_of(event);
    ibv_ack_async_event(&native);
    lock.unlock();
    for (auto const &listener : audience) listener->on_event(event);
  }
}

void event_hub::announce(device_event const &event) {
  std::unique_lock lock(mutex_);
  auto const audience = audience_of(event);
  lock.unlock();
  for (auto const &listener : audience) listener->on_event(event);
}

}  // namespace verbena::detail
