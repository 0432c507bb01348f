#pragma once

#include <infiniband/verbs.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace verbena {
namespace detail {

struct impl_access;

}  // namespace detail

/// The RDMA devices that this process can see. May be empty.
class device_list {
 public:
  device_list();
  device_list(device_list const &) = delete;
  device_list &operator=(device_list const &) = delete;
  ~device_list();

  std::size_t size() const { return devices_.size(); }
  /// Throws `errc::no_device`, with the likely cause, if there are not that many.
  ibv_device *at(std::size_t index) const;
  auto begin() const { return devices_.begin(); }
  auto end() const { return devices_.end(); }

 private:
  std::span<ibv_device *> devices_;
};

/// The optional features that a device has.
struct device_capabilities {
  bool atomics = false;           ///< Fetch-and-add and compare-and-swap.
  bool type_2_windows = false;    ///< Memory windows that are bound and invalidated through a QP.
  bool on_demand_paging = false;  ///< `access::on_demand`.
};

/// One port of an open device. Safe to use from any thread.
class device {
 public:
  /// @cond
  class impl;
  /// @endcond

  /// By its place in a `device_list`. Ports count from 1. Throws `errc::no_device`, with the likely cause.
  explicit device(std::uint16_t index = 0, std::uint16_t port = 1);
  /// By a name such as `mlx5_0`.
  explicit device(std::string const &name, std::uint16_t port = 1);
  /// By an entry of a `device_list`. It is a template so that `device(0)` means the index.
  template <std::same_as<ibv_device> Listed>
  explicit device(Listed *listed, std::uint16_t port = 1) : device(not_null(listed), port) {}
  device(device const &) = delete;
  ~device();

  std::string const &name() const;
  std::uint16_t port_num() const;
  /// As it was when the device was opened; 0 on RoCE.
  std::uint16_t lid() const;

  /// The GID that QPs connected by hand use: index 0. `connect` and `listen` choose their own.
  ibv_gid gid() const { return gid(gid_index()); }
  int gid_index() const { return 0; }
  /// Throws for an index beyond the port's table. An entry that is not in use is all zeros.
  ibv_gid gid(int index) const;
  /// The entries of the port's GID table that are in use now.
  std::vector<ibv_gid_entry> gids() const;
  /// The one that `connect` and `listen` choose when none is the connection's own address: RoCE v2 before v1,
  /// IPv4 before IPv6, link-local last. Nothing if the table is empty.
  std::optional<ibv_gid_entry> preferred_gid() const;

  device_capabilities capabilities() const;
  bool is_fetch_and_add_supported() const { return capabilities().atomics; }
  bool is_compare_and_swap_supported() const { return is_fetch_and_add_supported(); }

  /// As they were when the device was opened.
  ibv_device_attr const &attributes() const;
  /// As they are now.
  ibv_port_attr port_attributes() const;

  /// Sixteen colon-separated bytes.
  static std::string gid_hex_string(ibv_gid const &gid);

  /// Do not read its asynchronous events: use `device_events`.
  ibv_context *native_handle() const;

 private:
  friend detail::impl_access;
  static ibv_device &not_null(ibv_device *listed);
  device(ibv_device &listed, std::uint16_t port);

  std::unique_ptr<impl> impl_;
};

}  // namespace verbena
