#include "cm/transport.h"

namespace soft::cm {
namespace {

// So that one busy peer does not keep the lock from the program.
constexpr int messages_in_turn = 64;

// A message for a peer that has gone counts as sent: reading the socket will show that it has.
bool try_send(descriptor const &socket, message const &sent) {
  return send(socket.get(), &sent, sizeof sent, MSG_NOSIGNAL) >= 0 || errno == EPIPE || errno == ECONNRESET;
}

}  // namespace

transport::link::link(transport &owner, descriptor connected, std::optional<std::uint64_t> process)
    : watched(owner.reactor_, std::move(connected), [this, &owner] { owner.serve(*this); }),
      callee(process) {}

transport::link &transport::add(descriptor connected, std::optional<std::uint64_t> callee) {
  auto const added = std::make_shared<link>(*this, std::move(connected), callee);
  return *(links_[added.get()] = added);
}

transport::line transport::open_line(names::link dialled) {
  auto const process = dialled.process;
  auto const known = callees_.find(process);
  // Every process that our PID namespace cannot see is number 0.
  if (process != 0 && known != callees_.end() && !has_hung_up(known->second->watched.socket()))
    return {known->second, next_connection_++};
  return {callees_[process] = &add(std::move(dialled.socket), process), next_connection_++};
}

bool transport::admit(descriptor const &door) {
  auto caller = fabric_.accept(door);
  if (caller) add(std::move(caller->socket), std::nullopt);
  return caller.has_value();
}

void transport::join(line const &own, endpoint &joining) {
  own.carrier->endpoints[own.connection] = &joining;
}

void transport::hang_up(line const &own) {
  own.carrier->endpoints.erase(own.connection);
  close_if_idle(*own.carrier);
}

void transport::send(line const &own, message sent) {
  auto &[watched, callee, endpoints, queued] = *own.carrier;
  sent.connection = own.connection;
  if (queued.empty() && try_send(watched.socket(), sent)) return;
  if (queued.size() == max_queued_messages) {
    shutdown(watched.socket().get(), SHUT_RDWR);
    return;
  }
  if (queued.empty()) watched.watch_for_room(true);
  queued.push_back(sent);
}

void transport::flush(link &ready) {
  if (ready.queued.empty()) return;
  while (!ready.queued.empty() && try_send(ready.watched.socket(), ready.queued.front()))
    ready.queued.pop_front();
  if (ready.queued.empty()) ready.watched.watch_for_room(false);
}

void transport::serve(link &ready) {
  // An endpoint that hangs up may close the link.
  auto const kept = links_.at(&ready);
  flush(ready);
  for (int count = 0; count < messages_in_turn; ++count) {
    message received;
    auto const size = recv(ready.watched.socket().get(), &received, sizeof received, MSG_TRUNC);
    if (size < 0 && errno == EAGAIN) break;
    // A reset is reported ahead of the messages that the peer sent before it closed.
    if (size < 0 && errno == ECONNRESET) continue;
    if (size != sizeof received || !received.is_valid() || !deliver(ready, received)) return close(ready);
  }
  close_if_idle(ready);
}

// Tells whether the message kept to the protocol.
bool transport::deliver(link &from, message const &received) {
  auto const found = from.endpoints.find(received.connection);
  if (received.what != message::kind::request) {
    // An endpoint that has hung up sent its last word before it did.
    if (found != from.endpoints.end()) found->second->receive(received);
    return true;
  }
  if (from.callee || found != from.endpoints.end()) return false;
  line const offered{&from, received.connection};
  auto const reason = from.endpoints.size() < max_connections_on_link ? on_request_(offered, received)
                                                                      : refusal::no_resources;
  if (reason != refusal::none)
    send(offered, {.what = message::kind::reject, .reason = reason, .is_datagram = received.is_datagram});
  return true;
}

// Only the end that dialled knows that no request is on its way.
void transport::close_if_idle(link &used) {
  if (used.callee && used.endpoints.empty() && used.queued.empty()) close(used);
}

void transport::close(link &ended) {
  auto const removed = links_.extract(&ended);
  if (removed.empty()) return;
  if (auto const known = callees_.find(ended.callee.value_or(0));
      known != callees_.end() && known->second == &ended)
    callees_.erase(known);
  while (!ended.endpoints.empty()) ended.endpoints.begin()->second->lose_peer();
}

}  // namespace soft::cm
