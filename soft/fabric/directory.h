#pragma once

#include <memory>
#include <unordered_map>

#include "fabric/names.h"
#include "fabric/peer.h"
#include "shm/heap.h"

namespace soft {

// Where a QP number leads.
struct route {
  std::shared_ptr<peer> host;  // null if we know of no such process
  std::uint32_t index = 0;
  bool is_awaited = false;  // it has been greeted, and may still answer
};

// Who is on the fabric. A process listens on one name for each of its blocks of QP numbers. To name a peer's
// QP it dials that block and sends a greeting, and does not wait for the answer: the peer may be stopped.
class directory {
 public:
  struct news {
    std::vector<shm::node_id> departed;
    std::vector<mapping> withdrawn;  // which our threads may still be using
  };

  directory(names const &fabric, shm::heap &segment);

  shm::node_id id() const { return segment_.head().id; }
  peer &self() const { return *self_; }
  // The number of our QP of that index. Claims a block if it needs one.
  std::uint32_t number_of(std::uint32_t index);

  // Hands our memory to the owner of that QP number, if there is one. Fails unless this process has the
  // descriptors and the address space that such a peer will need.
  void introduce(std::uint32_t number);
  // For a connection, whose ends have introduced themselves.
  route find(std::uint32_t number);
  // For a datagram, whose receiver names nobody. Neither process gets the other's memory.
  route enquire(std::uint32_t number);
  void ring_all();

  // For the service thread: sleeps until there is news or the time is up (-1 for never).
  news wait(int milliseconds);

  // Around fork: a child that held our sockets would make us look alive after our death.
  std::mutex &mutex() { return mutex_; }
  void abandon();

 private:
  using clock = std::chrono::steady_clock;

  // A link whose greeting, or whose answer to ours, we have yet to take.
  struct pending_link : names::link {
    std::uint32_t block = 0;  // if we dialled
    bool lends_memory = false;
    clock::time_point since;
    mapping room;
  };
  struct listener {
    names::lease name;
    descriptor socket;
  };

  void watch(descriptor const &socket, std::uint32_t events, shm::node_id node = 0);
  void forget(descriptor const &socket);
  std::uint32_t claim_block();
  route search(std::uint32_t number);
  pending_link *dial(std::uint32_t number, bool lends_memory);
  bool greet(descriptor const &socket, message::kind what, bool lends_memory) const;
  void fill_reserve();
  void admit();
  void take_callers();
  bool take_greeting(pending_link &link);
  void read_inbox(news &found);
  void hand_over(remote_peer &asker, message const &request) const;

  names const &fabric_;
  shm::heap &segment_;
  descriptor epoll_;
  descriptor inbox_;
  descriptor memory_;  // opened at the start, since a process that has changed its user no longer can
  std::shared_ptr<peer> self_;

  std::mutex mutex_;
  std::vector<listener> listeners_;
  std::vector<pending_link> pending_;
  std::vector<descriptor> reserve_;  // given up so that a greeting's descriptors find room
  bool is_short_ = false;            // a greeting waits for descriptors or address space
  std::unordered_map<shm::node_id, std::shared_ptr<remote_peer>> peers_;
};

}  // namespace soft
