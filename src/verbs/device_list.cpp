#include <unistd.h>
#include <verbena/device.h>

#include <filesystem>

#include "base/errors.h"

namespace verbena {
namespace {

std::filesystem::path first_in(char const *folder, std::string_view prefix) {
  std::error_code ignored;
  for (auto const &entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) return entry.path().filename();
  }
  return {};
}

// libibverbs lists a device only if every layer below it is in place, and does not say which is not.
std::string why_no_device() {
  auto const hardware = first_in("/sys/class/infiniband", "");
  if (hardware.empty()) return "the kernel has none (no RDMA NIC, or its driver is not loaded)";
  auto const interface = first_in("/sys/class/infiniband_verbs", "uverbs");
  if (interface.empty())
    return fmt::format("the kernel has {}, but its ib_uverbs module is not loaded; run `modprobe ib_uverbs`",
                       hardware.string());
  auto const node = "/dev/infiniband" / interface;
  if (::access(node.c_str(), R_OK | W_OK) != 0) {
    return fmt::format(
        "the kernel has {}, but {} cannot be opened ({}); give this user or container access to it",
        hardware.string(), node.string(), detail::errno_code(errno).message());
  }
  return fmt::format("the kernel has {}, but libibverbs has no provider for it; install ibverbs-providers",
                     hardware.string());
}

}  // namespace

device_list::device_list() {
  int count = 0;
  auto **listed = ibv_get_device_list(&count);
  // ENOSYS means a kernel without RDMA, which is one way to have no device.
  if (listed == nullptr && errno != ENOSYS)
    throw detail::system_failure(errno, "cannot list the RDMA devices");
  if (listed != nullptr) devices_ = {listed, static_cast<std::size_t>(count)};
}

device_list::~device_list() {
  if (devices_.data() != nullptr) ibv_free_device_list(devices_.data());
}

ibv_device *device_list::at(std::size_t index) const {
  if (index < size()) return devices_[index];
  if (!devices_.empty())
    throw detail::failure(errc::no_device, "there is no RDMA device {}: they are numbered 0 to {}", index,
                          size() - 1);
  throw detail::failure(errc::no_device,
                        "no RDMA device: {}. To use the soft device, start this program with `verbena run`",
                        why_no_device());
}

}  // namespace verbena
