#include "cm/manager.h"

#include "check/layer.h"

namespace soft::cm {
namespace {

// What the ids in an event become once it is acknowledged, under --check. librdmacm frees the event then.
rdma_cm_id of_freed_event{};

template <class Table, class Handle>
auto const &look_up(Table const &table, Handle const *handle, char const *noun) {
  auto const found = table.find(handle);
  if (found == table.end())
    fail_for_misuse(EINVAL, "its {}, {}, is gone, is a parent process's, or never was one", noun,
                    fmt::ptr(handle));
  return found->second;
}

}  // namespace

manager::manager(fabric_name const &fabric)
    : names(fabric),
      routes(names),
      transport(names, reactor,
                [this](auto const &offered, auto const &request) { return route(offered, request); }),
      ports(names, routes, reactor, transport) {
  start_thread();
}

identifier &manager::find(rdma_cm_id const *handle) const {
  if (handle == &of_freed_event)
    fail_for_misuse(EINVAL, "its id was read from an event after rdma_ack_cm_event, which frees that");
  return *look_up(identifiers_, handle, "id");
}

std::shared_ptr<channel> const &manager::find(rdma_event_channel const *handle) const {
  return look_up(channels_, handle, "channel");
}

channel &manager::create_channel() {
  // make_shared would bypass the quarantine.
  std::shared_ptr<channel> const created = std::make_unique<channel>();
  return *(channels_[created.get()] = created);
}

// In the kernel, the ids that are left on a channel end with it.
void manager::destroy_channel(rdma_event_channel const *handle) {
  auto const &members = find(handle)->members;
  while (!members.empty()) (*members.begin())->close();
  channels_.erase(handle);
}

identifier &manager::create(void *context, rdma_port_space space, ibv_qp_type type) {
  auto created = std::make_unique<identifier>(*this, context, space, type);
  auto &place = identifiers_[created.get()];
  return *(place = std::move(created));
}

void manager::assign(identifier &moved, channel *target) {
  auto const *own = moved.is_synchronous ? moved.channel : nullptr;
  if (own != nullptr && own == target) return;
  moved.report_to(target != nullptr ? target : &create_channel());
  moved.is_synchronous = target == nullptr;
  if (own != nullptr) destroy_channel(own);
}

void manager::close(identifier &closed) {
  if (closed.is_synchronous && closed.channel != nullptr) return destroy_channel(closed.channel);
  closed.close();
}

void manager::discard(identifier &unwanted) {
  close(unwanted);
  identifiers_.erase(&unwanted);
}

rdma_cm_event *manager::lend(std::unique_ptr<notice> taken) {
  taken->owner->unacknowledged.insert(taken->serial);
  lent_serials_.insert(taken->serial);
  auto &place = lent_[taken.get()];
  return (place = std::move(taken)).get();
}

void manager::acknowledge(rdma_cm_event const *handle) {
  auto const &returned = *look_up(lent_, handle, "event");
  returned.owner->unacknowledged.erase(returned.serial);
  lent_serials_.erase(returned.serial);
  auto *const memory = const_cast<rdma_cm_event *>(handle);
  lent_.erase(handle);
  if (check::is_on() && quarantined<notice>::holds_memory_back)
    memory->id = memory->listen_id = &of_freed_event;
  acknowledged_.notify_all();
}

refusal manager::route(transport::line const &offered, message const &request) {
  auto *const listener = ports.find_listener(request.port_space, request.destination);
  if (listener == nullptr) return request.nobody_listens();
  try {
    return listener->take_request(offered, request);
  } catch (failure const &) {
    return refusal::no_resources;
  }
}

}  // namespace soft::cm
