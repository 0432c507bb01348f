#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "cm/message.h"
#include "cm/reactor.h"
#include "fabric/names.h"

namespace soft::cm {

// One end of a connection, as the transport sees it.
class endpoint {
 public:
  virtual ~endpoint() = default;
  virtual void receive(message const &received) = 0;
  // The other process has ended, or broke the protocol. The endpoint must hang up.
  virtual void lose_peer() = 0;
};

// The sockets to other processes. One carries all the connections that a process makes to another, and
// closes with the last of them. Nothing here waits: what a socket has no room for is queued.
class transport {
  struct link;

 public:
  // As many as there are ports to connect from. A request beyond them is rejected.
  static constexpr std::size_t max_connections_on_link = 1 << 16;
  // A side sends at most four messages for a connection. A peer that leaves more unread is dropped.
  static constexpr std::size_t max_queued_messages = 4 * max_connections_on_link;

  // One connection's share of a link.
  struct line {
    link *carrier;
    std::uint64_t connection;
  };

  // It either joins an endpoint to the line, or gives the reason for not doing so.
  using request_handler = std::function<refusal(line, message const &)>;

  transport(names const &fabric, reactor &events, request_handler on_request)
      : fabric_(fabric), reactor_(events), on_request_(std::move(on_request)) {}

  // Takes a socket that is connected to a listener, and keeps it unless that process has a link already.
  line open_line(names::link dialled);
  // Takes one caller from a listening socket, and tells whether there was one.
  bool admit(descriptor const &door);

  static void join(line const &own, endpoint &joining);
  static void send(line const &own, message sent);
  void hang_up(line const &own);

  void abandon() { links_.clear(); }

 private:
  struct link {
    link(transport &owner, descriptor connected, std::optional<std::uint64_t> process);

    reactor::watched watched;
    // Known only at the end that dialled.
    std::optional<std::uint64_t> callee;
    std::unordered_map<std::uint64_t, endpoint *> endpoints;
    std::deque<message> queued;
  };

  link &add(descriptor connected, std::optional<std::uint64_t> callee);
  void serve(link &ready);
  bool deliver(link &from, message const &received);
  static void flush(link &ready);
  void close_if_idle(link &used);
  void close(link &ended);

  names const &fabric_;
  reactor &reactor_;
  request_handler on_request_;
  std::unordered_map<link *, std::shared_ptr<link>> links_;
  std::unordered_map<std::uint64_t, link *> callees_;
  std::uint64_t next_connection_ = 0;
};

}  // namespace soft::cm
