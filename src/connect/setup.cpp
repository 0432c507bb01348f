#include "connect/setup.h"

#include <verbena/loop_thread.h>

#include <map>
#include <mutex>

#include "base/errors.h"
#include "base/impl_of.h"
#include "connect/private_data.h"
#include "connect/transport.h"
#include "queue/srq_impl.h"
#include "verbs/gid.h"

namespace verbena::detail {
namespace {

// Connections share an opened device, so that they can share a CQ. It lives while any of them does.
struct default_devices {
  std::mutex mutex;
  std::map<std::pair<std::string, std::uint16_t>, std::weak_ptr<device>> by_port;
};

std::shared_ptr<device> default_device(std::string const &name, std::uint16_t port) {
  auto &known = per_process<default_devices>();
  std::scoped_lock const lock(known.mutex);
  auto &slot = known.by_port[{name, port}];
  auto found = slot.lock();
  // A device that was removed may have come back under the same name.
  ibv_port_attr ignored{};
  if (!found || ibv_query_port(found->native_handle(), static_cast<std::uint8_t>(port), &ignored) != 0)
    slot = found = std::make_shared<device>(name, port);
  return found;
}

bool has_room_for_a_qp(cq::impl &completions, std::shared_ptr<srq> const &shared) {
  std::scoped_lock const lock(completions.srq_users_mutex);
  auto const for_srq =
      shared && !completions.srq_users.contains(&impl_of(*shared)) ? impl_of(*shared).depth() : 0;
  return completions.credits.has_room_for(2 * cq_credits::least_share + for_srq);
}

// An idle loop polls all of its CQs, so each sibling is far larger than the last.
std::shared_ptr<cq> default_cq(std::shared_ptr<device> const &opened, std::shared_ptr<srq> const &shared) {
  constexpr std::size_t largest_size = 1 << 18;
  static thread_local std::vector<std::weak_ptr<cq>> known;
  std::erase_if(known, [](auto const &each) { return each.expired(); });
  std::size_t size = std::max<std::size_t>(cq_handles::roomy_size, shared ? 4 * impl_of(*shared).depth() : 0);
  for (auto const &each : known) {
    auto found = each.lock();
    if (!found || found->device_ptr() != opened) continue;
    auto &completions = impl_of(*found);
    if (!completions.is_owned_here() || completions.breakage()) continue;
    if (has_room_for_a_qp(completions, shared)) return found;
    size = std::max(size, std::min(8 * std::size_t{completions.credits.size()}, largest_size));
  }
  auto made = std::make_shared<cq>(opened, size);
  known.push_back(made);
  return made;
}

task<std::shared_ptr<cq>> attached_default_cq(std::shared_ptr<device> opened, std::shared_ptr<srq> shared) {
  co_return on_our_account([&] {
    auto found = default_cq(opened, shared);
    found->attach();
    return found;
  });
}

std::vector<std::string> device_names(std::string const &chosen) {
  if (!chosen.empty()) return {chosen};
  device_list const devices;
  devices.at(0);  // Says why there is none.
  std::vector<std::string> names;
  for (auto *listed : devices) names.emplace_back(ibv_get_device_name(listed));
  return names;
}

}  // namespace

setup::setup(connection_options const &options)
    : via(options.via),
      user_data(options.user_data.begin(), options.user_data.end()),
      device_name(options.device),
      device_port(options.device_port),
      domain(options.pd.share()),
      completions(options.cq.share()),
      shared(options.srq.share()),
      queues(options.qp),
      timeout(options.timeout),
      backlog(options.backlog) {
  if (!domain && shared) domain = shared->pd_ptr();
}

void setup::check(purpose use) const {
  check_user_data(user_data, use);
  if (auto const given = given_device()) impl_of(*given).check_connectable();
  if (backlog == 0) throw failure(errno_code(EINVAL), "connection_options::backlog must be at least 1");
}

void setup::check_user_data(std::vector<std::uint8_t> const &given, purpose use) const {
  using enum private_data::message;
  static_assert(static_cast<std::size_t>(request) == connection_options::max_cm_request_data);
  static_assert(static_cast<std::size_t>(reply) == connection_options::max_cm_reply_data);
  if (via == via::rdma_cm) private_data{given}.encode(use == purpose::connecting ? request : reply);
  if (given.size() > connection_options::max_user_data) {
    throw failure(errc::too_long, "{} bytes of user data are too many: the limit is {}", given.size(),
                  connection_options::max_user_data);
  }
}

std::shared_ptr<device> setup::given_device() const {
  if (domain) return domain->device_ptr();
  return completions ? completions->device_ptr() : nullptr;
}

bool setup::allows(std::string const &name, std::uint16_t port) const {
  if (auto const given = given_device()) return given->name() == name && given->port_num() == port;
  return (device_name.empty() || device_name == name) && (device_port == 0 || device_port == port);
}

std::shared_ptr<device> setup::device_on(std::string const &name, std::uint16_t port) const {
  auto given = given_device();
  return given ? given : default_device(name, port);
}

std::shared_ptr<device> setup::device_for(socket_address const &local) const {
  if (auto given = given_device()) return given;

  std::shared_ptr<device> first_active;
  std::shared_ptr<device> unsupported;
  for (auto const &name : device_names(device_name)) {
    for (std::uint16_t port = std::max<std::uint16_t>(device_port, 1), last = port; port <= last; ++port) {
      auto candidate = default_device(name, port);
      if (device_port == 0) last = candidate->attributes().phys_port_cnt;
      if (candidate->port_attributes().state != IBV_PORT_ACTIVE) continue;
      if (impl_of(*candidate).obstacle_to_connections() != nullptr) {
        unsupported = std::move(candidate);
        continue;
      }
      if (matching_gid(candidate->gids(), local.as_gid())) return candidate;
      if (!first_active) first_active = std::move(candidate);
    }
  }
  if (first_active) return first_active;
  if (unsupported) impl_of(*unsupported).check_connectable();
  throw failure(errc::port_down,
                "no port of {} is active: check the cable, the link, and on InfiniBand the subnet manager",
                device_name.empty() ? "any RDMA device" : device_name);
}

// A loopback address matches no GID of a real device, and then means that device's own best address.
int setup::gid_index_for(device const &port, socket_address const &local) const {
  if (queues.gid_index) return static_cast<int>(gid_at(port, *queues.gid_index).gid_index);
  return choose_gid_index(port, local.as_gid());
}

task<std::shared_ptr<cq>> setup::cq_of_next_loop(std::shared_ptr<device> on) const {
  if (loops.empty()) co_return nullptr;
  auto &chosen = *loops[turns_++ % loops.size()];
  auto found = co_await run_on(chosen, attached_default_cq(on, shared));
  // Other handshakes may have filled it meanwhile. A new one can be short of room too, and is then used all
  // the same.
  for (int tries = 0; tries < 4 && !has_room_for_a_qp(impl_of(*found), shared); ++tries)
    found = co_await run_on(chosen, attached_default_cq(on, shared));
  co_return found;
}

std::shared_ptr<qp> setup::make_qp(std::shared_ptr<device> const &on, std::shared_ptr<cq> chosen) const {
  auto const both = chosen ? std::move(chosen) : completions ? completions : default_cq(on, shared);
  both->attach();
  return std::make_shared<qp>(domain ? domain : std::make_shared<pd>(on), both, shared, queues);
}

}  // namespace verbena::detail
