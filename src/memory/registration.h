#pragma once

#include <verbena/access.h>
#include <verbena/huge_pages.h>
#include <verbena/local_slice.h>

#include "memory/mapped_file.h"
#include "memory/native_domain.h"

namespace verbena::detail {

// Throws if they ask for something that the device lacks.
void check_rights(device::impl const &port, access rights);
// Null for an empty range. The caller deregisters it.
ibv_mr *register_range(native_domain const &in, void *data, std::size_t size, access rights,
                       std::uint64_t address_mark = 0);

// An ibv_mr, and its memory if that is ours. Its domain must outlive it. An empty range needs no ibv_mr, and
// gets none.
class registration {
 public:
  static registration allocate(native_domain const &in, std::size_t size, access rights, huge_pages pages);
  static registration of_range(native_domain const &in, void *data, std::size_t size, access rights);
  static registration of_file(native_domain const &in, std::string const &path, access rights);
  static registration of_device_memory(native_domain const &in, void *data, std::size_t size, access rights);
  static registration of_dmabuf(native_domain const &in, int fd, std::uint64_t offset, std::size_t size,
                                access rights);
  static registration of_native(native_domain const &in, ibv_mr *registered, bool is_owned);

  registration(registration &&other) noexcept = default;
  ~registration();

  ibv_mr *get() const { return native_.get(); }
  local_slice whole() const { return whole_; }
  bool owns_memory() const { return memory_.owner != nullptr; }
  bool has_huge_pages() const { return has_huge_pages_; }

 private:
  // The destructor deregisters, since it must know whether that worked.
  struct keep {
    void operator()(ibv_mr * /*registered*/) const {}
  };

  registration() = default;
  void hold(native_domain const &in, ibv_mr *registered, access rights);

  owned_memory memory_;
  std::unique_ptr<ibv_mr, keep> native_;
  native_domain const *domain_ = nullptr;
  local_slice whole_;
  bool is_owned_ = true;
  bool has_huge_pages_ = false;
};

}  // namespace verbena::detail
