#pragma once

#include <memory>
#include <string>

#include <verbena/access.h>
#include <verbena/device.h>
#include <verbena/huge_pages.h>
#include <verbena/local_mr.h>

namespace verbena {
/// A protection domain: a region can be used only with the QPs of its own. Hold it by `std::shared_ptr`.
/// Safe to use from any thread.
class pd : public std::enable_shared_from_this<pd> {
 public:
  /// @cond
  class impl;
  /// @endcond

  explicit pd(std::shared_ptr<device> opened);
  pd(pd const &) = delete;
  ~pd();

  std::shared_ptr<device> const &device_ptr() const { return device_; }

  /// New, zeroed, registered memory, aligned to 64 bytes, or to a page from 4 KiB up. This is the fastest
  /// kind on the soft device. It is always locally writable, and a forked child shares it.
  /// Required huge pages that are not free give `ENOMEM`.
  std::shared_ptr<local_mr> allocate(std::size_t size, access rights = access::none,
                                     huge_pages pages = huge_pages::none);

  /// A whole regular file, in a shared mapping that the region owns. It is read-only unless the rights allow
  /// writing. The file must not shrink while the region lives. Where the kernel cannot pin a read-only
  /// mapping, as Linux 6.1 cannot, the region is a private copy.
  std::shared_ptr<local_mr> map_file(std::string const &path, access rights = access::none);

  /// Registers any memory, which must outlive the region. By default no peer can reach it, and it must be
  /// writable. Throws `ENOMEM` or `EPERM` at the locked-memory limit, and `EFAULT` for memory
  /// that is not mapped with those rights.
  local_mr reg_mr(void *data, std::size_t size, access rights = access::local_write);
  /// The same, with `IBV_ACCESS_*` flags.
  local_mr reg_mr(void *data, std::size_t size, int flags) {
    return reg_mr(data, size, static_cast<access>(flags));
  }

  /// Registers memory that the CPU cannot touch, such as a GPU's through peer memory. The library then never
  /// copies it or sends it inline. The region's addresses are for the device only, and differ from `data`:
  /// use its slices and `remote()`, and do not touch its `bytes()`.
  /// @warning Device memory has run only on the soft device's stand-in, never on a GPU.
  local_mr reg_device_memory(void *data, std::size_t size, access rights = access::local_write);
  /// The same for part of a dma-buf; `EOPNOTSUPP` if the device cannot. The descriptor stays the caller's.
  local_mr reg_dmabuf(int fd, std::uint64_t offset, std::size_t size, access rights);

  ibv_pd *native_handle() const;

 private:
  friend detail::impl_access;

  std::shared_ptr<device> device_;
  std::unique_ptr<impl> impl_;
};

}  // namespace verbena
