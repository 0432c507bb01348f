#pragma once

#include <rdma/rdma_cma.h>

#include <deque>
#include <map>

#include "cm/routes.h"
#include "cm/transport.h"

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
//   cm/NAMESPACE/SPACE/PORT/HOST/FAMILIES  held while it is bound, and listened on
//   cm/NAMESPACE/block/FIRST               a run of ports that this process alone chooses from, for port 0
//
// A connection from a chosen port holds no name of its own, and so costs no descriptor.
class ports {
  struct tenant {
    binding bound;
    bool is_chosen = false;
    names::lease name;
    std::optional<reactor::watched> door;
    identifier *listener = nullptr;
  };
  // A port space and a port.
  using key = std::pair<int, std::uint16_t>;

 public:
  using lease = std::multimap<key, tenant>::iterator;
  enum class purpose { any, connecting };

  ports(names const &fabric, routes &addresses, reactor &events, transport &links);

  lease bind(binding const &wanted, purpose use);
  static std::uint16_t port_of(lease held) { return held->first.second; }
  static void set_options(lease held, bool family_only, bool reusable);
  static void connect_from(lease held, host const &source);
  void listen(lease held, identifier &listener);
  void release(lease held);

  identifier *find_listener(int space, address const &destination) const;
  // Nothing, if nobody listens there. Fails with EAGAIN while too many others wait at the listener's door.
  std::optional<transport::line> dial(rdma_port_space space, address const &destination);

  void abandon();

 private:
  struct block {
    names::lease name;
    std::uint16_t in_use = 0;
  };

  lease occupy(binding const &wanted, bool among_processes);
  lease occupy_any(binding wanted, bool among_processes);
  void check_own_process(binding const &wanted, tenant const *except) const;
  names::lease check_other_processes(binding const &wanted);
  void add_block();
  void give_back(std::uint16_t port);

  names const &names_;
  routes &routes_;
  reactor &reactor_;
  transport &transport_;
  std::multimap<key, tenant> tenants_;
  std::map<std::uint16_t, block> blocks_;
  std::deque<std::uint16_t> unused_;
};

}  // namespace soft::cm
