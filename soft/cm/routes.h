#pragma once

#include <deque>
#include <map>

#include "cm/adapter.h"
#include "fabric/names.h"

namespace soft::cm {

// Which device, and which network namespace, has an IP address. In a fabric that spans namespaces, each
// process holds a name for each address of its own: cm/host/ADDRESS/NAMESPACE/RANDOM.
class routes {
 public:
  explicit routes(names const &fabric);

  std::deque<adapter> &devices() { return devices_; }
  // Every address that some process's device could answer on, in our namespace.
  std::vector<host> const &hosts();
  // The address that a connection to `destination` starts from, if a device can reach that.
  std::optional<host> source_for(host const &destination);
  // Nothing, if no device answers on `from`.
  std::optional<path> find_path(host const &from, host const &to);

  std::uint64_t own_namespace() const { return namespace_; }
  // Ours, unless only another has that address.
  std::uint64_t namespace_of(host const &wanted);
  // Tells the other namespaces of the addresses that ours has now.
  void publish();
  void abandon() { published_.clear(); }

 private:
  adapter *device_with(host const &wanted);
  bool is_on_host(host const &wanted);

  names const &fabric_;
  std::uint64_t const namespace_ = fabric_.spans_namespaces() ? network_namespace() : 0;
  std::deque<adapter> devices_;
  std::vector<host> hosts_;
  std::map<std::string, names::lease> published_;
};

}  // namespace soft::cm
