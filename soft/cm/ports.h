#pragma once

#include <rdma/rdma_cma.h>

#include <deque>
#include <map>

#include "cm/adapter.h"
#include "cm/switchboard.h"
#include "fabric/names.h"

namespace soft::cm {

class identifier;

struct binding {
  rdma_port_space space;
  address where;
  bool family_only = false;
  bool reusable = false;
};

// Who has which port. Within the process a table says so. Other processes see names on the fabric:
//
//   cm/SPACE/PORT/HOST/FAMILIES a datagram socket while it is bound, and a listening one beside it
//   cm/block/FIRST              a run of ports that this process alone chooses from, for port 0
//
// A connection from a chosen port holds no name of its own, and so costs no descriptor.
class ports {
  struct tenant {
    binding bound;
    bool is_chosen = false;
    descriptor name;
    std::optional<reactor::watched> door;
    identifier *listener = nullptr;
  };
  // A port space and a port.
  using key = std::pair<int, std::uint16_t>;

 public:
  using lease = std::multimap<key, tenant>::iterator;
  enum class purpose { any, connecting };

  ports(std::string_view fabric, adapter &device, reactor &events, switchboard &links);

  lease bind(binding const &wanted, purpose use);
  static std::uint16_t port_of(lease held) { return held->first.second; }
  static void set_options(lease held, bool family_only, bool reusable);
  static void connect_from(lease held, host const &source);
  void listen(lease held, identifier &listener);
  void release(lease held);

  identifier *find_listener(int space, address const &destination) const;
  // Nothing, if nobody listens there. Fails with EAGAIN while too many others wait at the listener's door.
  std::optional<switchboard::line> dial(rdma_port_space space, address const &destination);

  void abandon();

 private:
  struct block {
    descriptor name;
    std::uint16_t in_use = 0;
  };

  lease occupy(binding const &wanted, bool among_processes);
  lease occupy_any(binding wanted, bool among_processes);
  void check_own_process(binding const &wanted, tenant const *except) const;
  descriptor check_other_processes(binding const &wanted);
  void add_block();
  void give_back(std::uint16_t port);

  names names_;
  adapter &adapter_;
  reactor &reactor_;
  switchboard &switchboard_;
  std::multimap<key, tenant> tenants_;
  std::map<std::uint16_t, block> blocks_;
  std::deque<std::uint16_t> unused_;
};

}  // namespace soft::cm
