#include "cm/switchboard.h"

#include "fabric/names.h"

namespace soft::cm {
namespace {

// So that one busy peer does not keep the lock from the program.
constexpr int messages_in_turn = 64;

// A message for a peer that has gone counts as sent: reading the socket will show that it has.
bool try_send(descriptor const &socket, message const &sent) {
  return send(socket.get(), &sent, sizeof sent, MSG_NOSIGNAL) >= 0 || errno == EPIPE || errno == ECONNRESET;
}

}  // namespace

switchboard::link::link(switchboard &owner, descriptor connected, std::optional<pid_t> process)
    : watched(owner.reactor_, std::move(connected), [this, &owner] { owner.serve(*this); }),
      callee(process) {}

switchboard::link &switchboard::add(descriptor connected, std::optional<pid_t> callee) {
  auto const added = std::make_shared<link>(*this, std::move(connected), callee);
  return *(links_[added.get()] = added);
}

switchboard::line switchboard::open_line(descriptor dialled, pid_t process) {
  auto const known = callees_.find(process);
  // Every process that our PID namespace cannot see is number 0.
  if (process != 0 && known != callees_.end() && !has_hung_up(known->second->watched.socket()))
    return {known->second, next_connection_++};
  return {callees_[process] = &add(std::move(dialled), process), next_connection_++};
}

bool switchboard::admit(descriptor const &door) {
  descriptor caller(accept4(door.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!caller) {
    require(errno == EAGAIN, errno);
    return false;
  }
  if (same_user(caller)) add(std::move(caller), std::nullopt);
  return true;
}

void switchboard::join(line const &own, party &joining) { own.carrier->parties[own.connection] = &joining; }

void switchboard::hang_up(line const &own) {
  own.carrier->parties.erase(own.connection);
  close_if_idle(*own.carrier);
}

void switchboard::send(line const &own, message sent) {
  auto &[watched, callee, parties, queued] = *own.carrier;
  sent.connection = own.connection;
  if (queued.empty() && try_send(watched.socket(), sent)) return;
  if (queued.size() == max_queued_messages) {
    shutdown(watched.socket().get(), SHUT_RDWR);
    return;
  }
  if (queued.empty()) watched.watch_for_room(true);
  queued.push_back(sent);
}

void switchboard::flush(link &ready) {
  if (ready.queued.empty()) return;
  while (!ready.queued.empty() && try_send(ready.watched.socket(), ready.queued.front()))
    ready.queued.pop_front();
  if (ready.queued.empty()) ready.watched.watch_for_room(false);
}

void switchboard::serve(link &ready) {
  // A party that hangs up may close the link.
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
bool switchboard::deliver(link &from, message const &received) {
  auto const found = from.parties.find(received.connection);
  if (received.what != message::kind::request) {
    // A party that has hung up sent its last word before it did.
    if (found != from.parties.end()) found->second->receive(received);
    return true;
  }
  if (from.callee || found != from.parties.end()) return false;
  line const offered{&from, received.connection};
  auto const reason =
      from.parties.size() < max_connections_on_link ? on_request_(offered, received) : refusal::no_resources;
  if (reason != refusal::none)
    send(offered, {.what = message::kind::reject, .reason = reason, .is_datagram = received.is_datagram});
  return true;
}

// Only the end that dialled knows that no request is on its way.
void switchboard::close_if_idle(link &used) {
  if (used.callee && used.parties.empty() && used.queued.empty()) close(used);
}

void switchboard::close(link &ended) {
  auto const removed = links_.extract(&ended);
  if (removed.empty()) return;
  if (auto const known = callees_.find(ended.callee.value_or(0));
      known != callees_.end() && known->second == &ended)
    callees_.erase(known);
  while (!ended.parties.empty()) ended.parties.begin()->second->lose_peer();
}

}  // namespace soft::cm
