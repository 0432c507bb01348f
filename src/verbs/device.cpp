#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <verbena/device.h>

#include "base/errors.h"
#include "verbs/device_impl.h"
#include "verbs/gid.h"

namespace verbena {
namespace {

using detail::failure;
using detail::system_failure;

ibv_context *open_context(ibv_device &listed) {
  if (auto *context = ibv_open_device(&listed)) return context;
  int const number = errno;
  // libibverbs goes on to other paths after a refusal, and reports the last one's ENOENT.
  auto const node = fmt::format("/dev/infiniband/{}", listed.dev_name);
  if (::access(node.c_str(), R_OK | W_OK) != 0 && errno == EACCES) {
    throw failure(detail::errno_code(EACCES),
                  "cannot open RDMA device {}: this user has no permission to read and write {}",
                  ibv_get_device_name(&listed), node);
  }
  throw system_failure(number, "cannot open RDMA device {}", ibv_get_device_name(&listed));
}

ibv_device_attr query_limits(ibv_context *context) {
  ibv_device_attr limits{};
  if (int const error = ibv_query_device(context, &limits); error != 0) {
    throw system_failure(error, "cannot query device {}", ibv_get_device_name(context->device));
  }
  return limits;
}

// bnxt_re advertises windows that it cannot make.
bool refuses_windows(ibv_context *context) {
  detail::native<ibv_pd, ibv_dealloc_pd> const domain(ibv_alloc_pd(context));
  if (!domain) return false;
  detail::native<ibv_mw, ibv_dealloc_mw> const window(ibv_alloc_mw(domain.get(), IBV_MW_TYPE_2));
  return !window && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL);
}

device_capabilities query_capabilities(ibv_context *context) {
  ibv_device_attr_ex all{};
  if (int const error = ibv_query_device_ex(context, nullptr, &all); error != 0) {
    throw system_failure(error, "cannot query device {}", ibv_get_device_name(context->device));
  }
  constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  return {.atomics = all.orig_attr.atomic_cap != IBV_ATOMIC_NONE,
          .type_2_windows = (all.orig_attr.device_cap_flags & type_2) != 0 && !refuses_windows(context),
          .on_demand_paging = (all.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0};
}

std::uint8_t checked_port(std::string const &name, std::uint16_t port, ibv_device_attr const &limits) {
  if (port == 0 || port > limits.phys_port_cnt) {
    throw failure(errc::no_device, "{} has no port {}: its ports are 1 to {}", name, port,
                  limits.phys_port_cnt);
  }
  return static_cast<std::uint8_t>(port);
}

ibv_device &named(device_list const &devices, std::string const &name) {
  std::vector<std::string_view> names;
  for (auto *listed : devices) {
    if (name == names.emplace_back(ibv_get_device_name(listed))) return *listed;
  }
  devices.at(0);  // Says why there is none at all.
  throw failure(errc::no_device, "no RDMA device is named {:?}; the devices are {}", name,
                fmt::join(names, ", "));
}

}  // namespace

device::impl::impl(ibv_device &listed, std::uint16_t port)
    : owned_(open_context(listed)),
      context(owned_.get()),
      name(ibv_get_device_name(&listed)),
      limits(query_limits(context)),
      capabilities(query_capabilities(context)),
      number(checked_port(name, port, limits)),
      at_opening(query_port()),
      events(context) {}

ibv_port_attr device::impl::query_port() const {
  ibv_port_attr attributes{};
  if (int const error = ibv_query_port(context, number, &attributes); error != 0) {
    throw system_failure(error, "cannot query port {} of {}", number, name);
  }
  return attributes;
}

char const *device::impl::obstacle_to_connections() const {
  if (context->device->transport_type == IBV_TRANSPORT_IB) return nullptr;
  return context->device->transport_type == IBV_TRANSPORT_IWARP
             ? "it is an iWARP device, which has no immediates and does not wait for a receive"
             : "like EFA, it has no reliable connections";
}

void device::impl::check_connectable() const {
  if (auto const *const obstacle = obstacle_to_connections())
    throw failure(detail::errno_code(EOPNOTSUPP), "{} is not supported: {}. Use InfiniBand or RoCE", name,
                  obstacle);
}

ibv_device &device::not_null(ibv_device *listed) { return detail::required(listed, "a device's ibv_device"); }

device::device(ibv_device &listed, std::uint16_t port) : impl_(std::make_unique<impl>(listed, port)) {}
device::device(std::uint16_t index, std::uint16_t port) : device(*device_list().at(index), port) {}
device::device(std::string const &name, std::uint16_t port) : device(named(device_list(), name), port) {}
device::~device() = default;

std::string const &device::name() const { return impl_->name; }
std::uint16_t device::port_num() const { return impl_->number; }
std::uint16_t device::lid() const { return impl_->at_opening.lid; }
ibv_device_attr const &device::attributes() const { return impl_->limits; }
device_capabilities device::capabilities() const { return impl_->capabilities; }
ibv_port_attr device::port_attributes() const { return impl_->query_port(); }
ibv_context *device::native_handle() const { return impl_->context; }

ibv_gid device::gid(int index) const {
  ibv_gid found{};
  if (ibv_query_gid(impl_->context, impl_->number, index, &found) != 0) {
    throw system_failure(errno, "cannot read GID {} of {}, whose table has {} entries", index, impl_->name,
                         impl_->at_opening.gid_tbl_len);
  }
  return found;
}

std::vector<ibv_gid_entry> device::gids() const {
  std::vector<ibv_gid_entry> table(static_cast<std::size_t>(port_attributes().gid_tbl_len) *
                                   attributes().phys_port_cnt);
  auto const count = ibv_query_gid_table(native_handle(), table.data(), table.size(), 0);
  if (count < 0) throw system_failure(static_cast<int>(-count), "cannot read the GID table of {}", name());
  table.resize(static_cast<std::size_t>(count));
  std::erase_if(table, [&](ibv_gid_entry const &entry) { return entry.port_num != port_num(); });
  return table;
}

std::optional<ibv_gid_entry> device::preferred_gid() const { return detail::best_gid(gids(), true); }

std::string device::gid_hex_string(ibv_gid const &gid) {
  return fmt::format("{:02x}", fmt::join(gid.raw, ":"));
}

}  // namespace verbena
