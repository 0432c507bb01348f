#include "memory/registration.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "memory/arena.h"
#include "memory/buffer_store.h"

namespace verbena::detail {
namespace {

std::string remedy_for(int error) {
  if (error == EFAULT) {
    return "; all of the range must be mapped, and writable if the access allows writing. Linux pins a file "
           "for writing only if it lives in memory, as on tmpfs or hugetlbfs";
  }
  if (!is_for_want_of_memory(error)) return "";
  return fmt::format(
      "; with idle pool memory freed, this process's regions, pools and grants have {} bytes pinned, and {}",
      grant_registry::pinned_everywhere(), locked_memory_advice());
}

std::size_t registrable(device::impl const &port, std::size_t size) {
  port.mark.refuse_if_inherited("a pd");
  if (size <= port.limits.max_mr_size) return size;
  throw failure(errc::too_long, "cannot register {} bytes: a region on {} holds at most {}", size, port.name,
                port.limits.max_mr_size);
}

}  // namespace

ibv_mr *register_range(native_domain const &in, void *data, std::size_t size, access rights,
                       std::uint64_t address_mark) {
  check_rights(in.port, rights);
  if (registrable(in.port, size) == 0) return nullptr;
  auto const flags = static_cast<unsigned>(rights);
  auto const address = reinterpret_cast<std::uintptr_t>(data) | address_mark;
  auto const attempt = [&] { return ibv_reg_mr_iova2(in.handle.get(), data, size, address, flags); };
  if (auto *registered = attempt()) return registered;
  if (is_for_want_of_memory(errno)) {
    buffer_store::shed_everywhere();
    if (auto *registered = attempt()) return registered;
  }
  int const number = errno;
  throw failure(errno_code(number), "cannot register {} bytes at {} with access {:#x} on {}: {}{}", size,
                data, flags, in.port.name, errno_code(number).message(), remedy_for(number));
}

void check_rights(device::impl const &port, access rights) {
  if (allows(rights, access::on_demand) && !port.capabilities.on_demand_paging) {
    throw failure(errno_code(EOPNOTSUPP),
                  "{} has no on-demand paging: leave out access::on_demand, and the memory will be pinned",
                  port.name);
  }
}

registration registration::allocate(native_domain const &in, std::size_t size, access rights,
                                    huge_pages pages) {
  registration made;
  if (registrable(in.port, size) != 0 && pages != huge_pages::none) {
    try {
      made.memory_ = map_huge_pages(size);
      made.has_huge_pages_ = true;
    } catch (error const &) {
      if (pages == huge_pages::require) throw;
    }
  }
  if (!made.has_huge_pages_) {
    made.memory_ = carve_from_arena(size);
    if (!allows(rights, access::on_demand)) collapse_to_huge_pages(made.memory_.bytes.first(size));
  }
  rights = rights | access::local_write;
  // By itself this lets no peer in, and it makes grants cheap.
  if (in.port.capabilities.type_2_windows && !allows(rights, access::on_demand))
    rights = rights | access::bind_windows;
  made.hold(in, register_range(in, made.memory_.bytes.data(), size, rights), rights);
  return made;
}

registration registration::of_range(native_domain const &in, void *data, std::size_t size, access rights) {
  registration made;
  made.hold(in, register_range(in, data, size, rights), rights);
  return made;
}

registration registration::of_file(native_domain const &in, std::string const &path, access rights) {
  for (auto kind = allows(rights, access::local_write) ? file_mapping::writable : file_mapping::read_only;;
       kind = file_mapping::copy) {
    registration made;
    made.memory_ = map_file(path, kind);
    try {
      made.hold(in, register_range(in, made.memory_.bytes.data(), made.memory_.bytes.size(), rights), rights);
      return made;
    } catch (error const &refusal) {
      // Linux 6.1 pins every page as if for writing, which a read-only mapping allows only if it is private.
      if (kind != file_mapping::read_only || refusal.code() != std::errc::bad_address)
        throw failure(refusal.code(), "{:?}: {}", path, refusal.what());
    }
  }
}

registration registration::of_device_memory(native_domain const &in, void *data, std::size_t size,
                                            access rights) {
  registration made;
  made.hold(in, register_range(in, data, size, rights, device_memory_base), rights);
  made.whole_ = {reinterpret_cast<void *>(reinterpret_cast<std::uintptr_t>(data) | device_memory_base), size,
                 made.whole_.lkey()};
  in.has_device_memory = true;
  return made;
}

registration registration::of_dmabuf(native_domain const &in, int fd, std::uint64_t offset, std::size_t size,
                                     access rights) {
  check_bounds(offset, registrable(in.port, size), device_memory_base);
  registration made;
  if (size == 0) return made;
  auto const address = device_memory_base + offset;
  auto *registered = ibv_reg_dmabuf_mr(in.handle.get(), offset, size, address, fd, static_cast<int>(rights));
  if (registered == nullptr) {
    if (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT) {
      throw failure(errno_code(EOPNOTSUPP),
                    "{} cannot register a dma-buf: that needs a driver which supports it, such as mlx5, and "
                    "Linux 5.12 or later. Copy through host memory instead",
                    in.port.name);
    }
    throw system_failure(errno, "cannot register {} bytes at offset {} of dma-buf descriptor {} on {}", size,
                         offset, fd, in.port.name);
  }
  made.hold(in, registered, rights);
  made.whole_ = {reinterpret_cast<void *>(address), size, registered->lkey};
  in.has_device_memory = true;
  return made;
}

registration registration::of_native(native_domain const &in, ibv_mr *registered, bool is_owned) {
  in.port.mark.refuse_if_inherited("a pd");
  registration made;
  made.is_owned_ = is_owned;
  made.hold(in, registered, access::none);  // An ibv_mr does not tell its rights.
  return made;
}

void registration::hold(native_domain const &in, ibv_mr *registered, access rights) {
  native_.reset(registered);
  if (registered == nullptr) return;
  whole_ = {registered->addr, registered->length, registered->lkey};
  domain_ = &in;
  in.registry.add_region(registered, rights);
}

registration::~registration() {
  if (!native_ || domain_->port.mark.is_inherited()) return;
  bool const has_no_grants = domain_->registry.remove_region(whole_.lkey(), is_owned_);
  if (!is_owned_ || (destroy_native(ibv_dereg_mr, get()) && has_no_grants)) return;
  // While the key lives, a peer could write into the memory's next user.
  if (memory_.owner) leave_alone(std::move(memory_.owner));
}

}  // namespace verbena::detail
