#include "cm/ports.h"

#include <fmt/format.h>

#include <random>

namespace soft::cm {
namespace {

constexpr std::uint16_t first_unprivileged_port = 1024;
constexpr std::uint16_t first_chosen_port = 32768;
constexpr char const *taken = "another process on the fabric has port {}";
constexpr std::uint16_t block_size = 64;
constexpr unsigned block_count = (65536 - first_chosen_port) / block_size;

std::uint16_t block_of(std::uint16_t port) { return static_cast<std::uint16_t>(port - port % block_size); }

std::string name_of(std::uint64_t network, binding const &bound) {
  auto const &own = bound.where.host;
  auto const port = bound.where.port;
  return fmt::format("cm/{:x}/{:x}/{}/{}/{}", network, static_cast<int>(bound.space), port,
                     (own.is_wildcard() ? own.any() : own).text(), bound.family_only ? "only" : "both");
}

// The kernel's rule for two bindings of one port: the error that the later one gets, or 0.
int conflict(binding const &one, binding const &other) {
  auto const &first = one.where.host;
  auto const &second = other.where.host;
  if (one.reusable && other.reusable) return 0;
  if (one.family_only && other.family_only && first.is_v4() != second.is_v4()) return 0;
  if (first.is_wildcard() || second.is_wildcard()) return EADDRNOTAVAIL;
  return first == second ? EADDRINUSE : 0;
}

bool serves(binding const &bound, host const &destination) {
  auto const &own = bound.where.host;
  return own.is_wildcard() ? !bound.family_only || own.is_v4() == destination.is_v4() : own == destination;
}

// Every binding of a port to the wildcards or to these hosts. Names cannot be listed, only tried.
std::vector<binding> possible_bindings(rdma_port_space space, std::uint16_t port, std::vector<host> hosts) {
  std::erase_if(hosts, [](host const &each) { return each.is_wildcard(); });
  hosts.insert(hosts.end(), {host::any_v4(), host::any_v6()});
  std::vector<binding> all;
  for (auto const &each : hosts) {
    for (bool const family_only : {each.is_v4(), !each.is_v4()})
      all.push_back({space, {each, port}, family_only});
  }
  return all;
}

}  // namespace

ports::ports(names const &fabric, routes &addresses, reactor &events, transport &links)
    : names_(fabric), routes_(addresses), reactor_(events), transport_(links) {}

ports::lease ports::bind(binding const &wanted, purpose use) {
  if (wanted.where.port == 0) return occupy_any(wanted, use == purpose::any);
  require(wanted.where.port >= first_unprivileged_port || geteuid() == 0, EACCES,
          "only root may bind port {}", wanted.where.port);
  return occupy(wanted, true);
}

ports::lease ports::occupy(binding const &wanted, bool among_processes) {
  check_own_process(wanted, nullptr);
  auto name = among_processes ? check_other_processes(wanted) : names::lease();
  auto const held =
      tenants_.emplace(std::piecewise_construct, std::tuple(wanted.space, wanted.where.port), std::tuple());
  held->second.bound = wanted;
  // A name has one holder, so those who share a port take it only when they listen.
  if (!wanted.reusable) held->second.name = std::move(name);
  return held;
}

ports::lease ports::occupy_any(binding wanted, bool among_processes) {
  for (std::size_t tried = 0;; ++tried) {
    if (tried == unused_.size()) add_block();
    wanted.where.port = unused_[tried];
    try {
      auto const held = occupy(wanted, among_processes);
      held->second.is_chosen = true;
      ++blocks_[block_of(wanted.where.port)].in_use;
      unused_.erase(unused_.begin() + static_cast<std::ptrdiff_t>(tried));
      return held;
    } catch (failure const &failed) {
      if (failed.code != EADDRINUSE && failed.code != EADDRNOTAVAIL) throw;
    }
  }
}

void ports::check_own_process(binding const &wanted, tenant const *except) const {
  auto const [first, last] = tenants_.equal_range({wanted.space, wanted.where.port});
  for (auto other = first; other != last; ++other) {
    int const error = &other->second == except ? 0 : conflict(wanted, other->second.bound);
    require(error == 0, error, "another id of this process has port {}", wanted.where.port);
  }
}

// Takes the name before looking for rivals, so that of two processes in a race at most one succeeds.
names::lease ports::check_other_processes(binding const &wanted) {
  bool const is_wildcard = wanted.where.host.is_wildcard();
  auto const own = name_of(routes_.own_namespace(), wanted);
  auto name = names_.claim(own);
  require(bool{name}, is_wildcard ? EADDRNOTAVAIL : EADDRINUSE, taken, wanted.where.port);
  auto const hosts = is_wildcard ? routes_.hosts() : std::vector{wanted.where.host};
  for (auto const &rival : possible_bindings(wanted.space, wanted.where.port, hosts)) {
    int const error = conflict(wanted, rival);
    auto const theirs = name_of(routes_.own_namespace(), rival);
    require(error == 0 || theirs == own || !names_.is_claimed(theirs), error, taken, wanted.where.port);
  }
  return name;
}

void ports::add_block() {
  auto const start = std::random_device()() % block_count;
  for (unsigned step = 0; step < block_count; ++step) {
    auto const first =
        static_cast<std::uint16_t>(first_chosen_port + (start + step) % block_count * block_size);
    if (auto name = names_.claim(fmt::format("cm/{:x}/block/{}", routes_.own_namespace(), first))) {
      blocks_[first].name = std::move(name);
      for (int offset = 0; offset < block_size; ++offset)
        unused_.push_back(static_cast<std::uint16_t>(first + offset));
      return;
    }
  }
  fail(EADDRNOTAVAIL, "all the ports from {} up are taken", first_chosen_port);
}

void ports::give_back(std::uint16_t port) {
  unused_.push_back(port);
  auto const first = block_of(port);
  if (--blocks_[first].in_use != 0 || blocks_.size() == 1) return;
  std::erase_if(unused_, [&](std::uint16_t other) { return block_of(other) == first; });
  blocks_.erase(first);
}

void ports::set_options(lease held, bool family_only, bool reusable) {
  auto &own = held->second;
  // The name no longer describes the binding. Listening takes the right one.
  if (reusable || family_only != own.bound.family_only) own.name = names::lease();
  own.bound.family_only = family_only;
  own.bound.reusable = reusable;
}

void ports::connect_from(lease held, host const &source) {
  held->second.bound.where.host = source;
  if (held->second.is_chosen) held->second.name = names::lease();
}

void ports::listen(lease held, identifier &listener) {
  auto &own = held->second;
  auto alone = own.bound;
  alone.reusable = false;
  if (own.bound.reusable) check_own_process(alone, &own);
  if (!own.name) own.name = check_other_processes(alone);
  routes_.publish();
  auto door = names_.listen(own.name);
  require(bool{door}, EADDRINUSE, taken, alone.where.port);
  own.door.emplace(reactor_, std::move(door), [this, &own] { transport_.admit(own.door->socket()); });
  own.bound = alone;
  own.listener = &listener;
}

void ports::release(lease held) {
  if (auto const &door = held->second.door) {
    // A caller that still waits here may be using the same socket for our other listeners.
    shutdown(door->socket().get(), SHUT_RDWR);
    try {
      while (transport_.admit(door->socket())) continue;
    } catch (failure const &) {  // NOLINT(bugprone-empty-catch): those left see their socket close.
    }
  }
  if (held->second.is_chosen) give_back(port_of(held));
  tenants_.erase(held);
}

identifier *ports::find_listener(int space, address const &destination) const {
  auto const [first, last] = tenants_.equal_range({space, destination.port});
  auto const found = std::find_if(first, last, [&](auto const &entry) {
    return entry.second.listener != nullptr && serves(entry.second.bound, destination.host);
  });
  return found == last ? nullptr : found->second.listener;
}

std::optional<transport::line> ports::dial(rdma_port_space space, address const &destination) {
  auto const network = routes_.namespace_of(destination.host);
  for (auto const &each : possible_bindings(space, destination.port, {destination.host})) {
    if (!serves(each, destination.host)) continue;
    if (auto link = names_.dial(name_of(network, each))) return transport_.open_line(std::move(*link));
  }
  return std::nullopt;
}

void ports::abandon() {
  tenants_.clear();
  blocks_.clear();
}

}  // namespace soft::cm
