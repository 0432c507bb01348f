#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "fabric/greeting.h"
#include "fabric/identity.h"
#include "fabric/peer.h"
#include "os/uncancellable.h"

namespace soft {

// Wakes one process's service thread.
class doorbell {
 public:
  explicit doorbell(descriptor socket) : socket_(std::move(socket)) {}

  // A full socket has been rung already.
  void ring() const {
    uncancellable const here;
    send(socket_.get(), "", 1, MSG_NOSIGNAL);
  }
  descriptor &socket() { return socket_; }

 private:
  descriptor socket_;
};

// Where a QP number leads.
struct route {
  std::shared_ptr<peer> host;
  std::uint32_t index = 0;
};

// Where datagrams for a QP number go.
struct contact {
  std::shared_ptr<doorbell> bell;  // null if there is no such process
  std::shared_ptr<peer> host;      // null until it has answered
  std::chrono::steady_clock::time_point asked;
};

// Who is on the fabric. A process listens on one name for each of its blocks of QP numbers. When one of
// its QPs names a peer, it dials that block and sends a greeting, and expects no answer: so connecting
// never waits for a peer, which may be stopped. The link stays open as a doorbell, and ends on death.
// A datagram's receiver names nobody, so there the sender asks, and the service thread answers.
class directory {
 public:
  directory(names const &fabric, identity const &self, descriptor const &segment_file,
            shared::segment &segment);

  // The number of our QP of that index. Claims a block if it needs one.
  std::uint32_t number_of(std::uint32_t index);

  // Hands our memory to the owner of that QP number. Gives null if there is no such process.
  std::shared_ptr<doorbell> introduce(std::uint32_t number);

  // Has no host until that QP's process has introduced itself.
  route find(std::uint32_t number);

  // Asks the owner of that QP number for its segment. Neither process gets the other's memory.
  contact enquire(std::uint32_t number);

  peer &self() const { return *self_; }
  doorbell const &own_doorbell() const { return *own_doorbell_; }
  void ring_all();

  // For the service thread: sleeps until a link has news or the time is up (-1 for never), and gives the
  // processes that have left since the last call.
  std::vector<shared::node_id> wait(int milliseconds);

  // Around fork: a child that held our sockets would make us look alive after our death.
  std::mutex &mutex() { return mutex_; }
  void abandon();

 private:
  struct inlet {
    descriptor socket;
    pid_t pid;
    shared::node_id node = 0;
  };

  void watch(descriptor const &socket, std::uint32_t events);
  void forget(descriptor const &socket);
  contact *dial(std::uint32_t number, greeting::kind purpose);
  route search(std::uint32_t number);
  void admit();
  bool greet(inlet &link);
  void hear(int fd, std::vector<shared::node_id> &departed);

  names const &fabric_;
  identity const &identity_;
  descriptor const &segment_file_;
  std::shared_ptr<peer> self_;
  descriptor epoll_;
  descriptor own_inlet_;
  std::shared_ptr<doorbell> own_doorbell_;

  std::mutex mutex_;
  std::vector<descriptor> listeners_;
  std::unordered_map<int, inlet> inlets_;
  std::map<std::pair<std::uint32_t, greeting::kind>, contact> outlets_;  // by block and purpose
  std::unordered_map<shared::node_id, std::shared_ptr<peer>> peers_;
};

}  // namespace soft
