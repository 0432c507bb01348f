#include "cm/routes.h"

#include <ifaddrs.h>

#include <charconv>
#include <memory>

#include "os/random.h"

namespace soft::cm {
namespace {

std::vector<host> interface_addresses() {
  ifaddrs *first = nullptr;
  checked(getifaddrs(&first), "getifaddrs");
  std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> const list(first, freeifaddrs);
  std::vector<host> found;
  for (auto const *each = first; each != nullptr; each = each->ifa_next) {
    auto const family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6) found.push_back(address::from(each->ifa_addr).host);
  }
  return found;
}

host own_address(std::size_t device) {
  return host(in_addr{own_ipv4_address(static_cast<device_index>(device))});
}

std::string prefix_of(host const &address) { return fmt::format("cm/host/{}/", address.text()); }

}  // namespace

routes::routes(names const &fabric) : fabric_(fabric) {
  std::unique_ptr<ibv_device *, decltype(&ibv_free_device_list)> const list(
      verb(ibv_get_device_list(nullptr)), ibv_free_device_list);
  for (auto *const *each = list.get(); *each != nullptr; ++each) devices_.emplace_back(*each);
  publish();
}

std::vector<host> const &routes::hosts() {
  hosts_ = interface_addresses();
  auto const add = [&](host const &found) {
    if (std::ranges::count(hosts_, found) == 0) hosts_.push_back(found);
  };
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    if (index != 0) add(own_address(index));
    if (!devices_[index].is_ethernet()) continue;
    for (auto const &entry : devices_[index].gids()) add(host(entry.gid));
  }
  return hosts_;
}

bool routes::is_on_host(host const &wanted) {
  // Listing the interfaces takes longer than making a connection, so the last list is tried first.
  return std::ranges::count(hosts_, wanted) != 0 || std::ranges::count(hosts(), wanted) != 0;
}

adapter *routes::device_with(host const &wanted) {
  auto &first = devices_.front();
  if (wanted.is_loopback()) return &first;
  if (first.is_ethernet()) {
    auto const found =
        std::ranges::find_if(devices_, [&](adapter const &each) { return each.nearest(wanted) == wanted; });
    return found != devices_.end() ? &*found : nullptr;
  }
  for (std::size_t index = 1; index < devices_.size(); ++index) {
    if (wanted == own_address(index)) return &devices_[index];
  }
  return is_on_host(wanted) ? &first : nullptr;
}

std::optional<host> routes::source_for(host const &destination) {
  if (device_with(destination) != nullptr) return destination;
  if (destination.is_multicast() || namespace_of(destination) != namespace_) {
    auto const all = hosts();
    auto const routable = std::ranges::find_if(all, [&](host const &own) {
      return own.is_v4() == destination.is_v4() && !own.is_loopback() && !own.is_link_local() &&
             device_with(own) == &devices_.front();
    });
    return routable != all.end() ? *routable : destination.loopback();
  }
  // A GID table that was arranged may lack an address that another process's has.
  return is_on_host(destination) ? devices_.front().nearest(destination) : std::nullopt;
}

std::optional<path> routes::find_path(host const &from, host const &to) {
  auto *const near = device_with(from);
  if (near == nullptr) return std::nullopt;
  auto const *const far = to == from ? near : devices_.size() > 1 ? device_with(to) : nullptr;
  return near->find_path(from, to, far != nullptr ? *far : devices_.front());
}

std::uint64_t routes::namespace_of(host const &wanted) {
  auto found = namespace_;
  if (!fabric_.spans_namespaces() || wanted.is_loopback() || is_on_host(wanted)) return found;
  for (auto const &rest : fabric_.list(prefix_of(wanted)))
    std::from_chars(rest.data(), rest.data() + rest.size(), found);
  return found;
}

void routes::publish() {
  if (!fabric_.spans_namespaces()) return;
  auto before = std::exchange(published_, {});
  for (auto const &each : hosts()) {
    if (each.is_loopback()) continue;
    auto &name = published_[each.text()];
    if (!name) name = std::move(before[each.text()]);
    while (!name) name = fabric_.claim(fmt::format("{}{}/{:x}", prefix_of(each), namespace_, random_word()));
  }
}

}  // namespace soft::cm
