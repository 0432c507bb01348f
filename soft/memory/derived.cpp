#include "memory/derived.h"

#include "memory/address_space.h"

namespace soft {

using shared::key_kind;

shared::key const *key_reader::find(std::uint32_t value, std::uint64_t address, std::uint64_t length) const {
  auto const &key = host.keys[shared::key::index_of(value)];
  if (value == 0 || key.value != value || key.derived_domain != domain ||
      !key.allows(rights, address, length))
    return nullptr;
  bool usable = false;
  if (key.kind == key_kind::on_demand) {
    usable = is_present(key, address, length);
  } else if (key.is_indirect()) {
    usable = for_each_piece(key, address, length, [](auto const &...) { return true; });
  } else {
    // A window is no local key. Its region is gone only if a bind raced with the deregistration.
    usable = arriving_on != 0 && (key.kind == key_kind::window_1 || key.queue_pair == arriving_on) &&
             host.keys[shared::key::index_of(key.source)].value == key.source;
  }
  return usable ? &key : nullptr;
}

// The indirect key alone decides on remote rights. Its regions need only allow the local access.
shared::key const *key_reader::find_region(std::uint32_t value, std::uint64_t address,
                                           std::uint64_t length) const {
  std::uint32_t const local_rights = writes() ? IBV_ACCESS_LOCAL_WRITE : 0;
  if (auto const *plain = host.find_key(value, domain, local_rights, address, length)) return plain;
  auto const &key = host.keys[shared::key::index_of(value)];
  if (value == 0 || key.value != value || key.kind != key_kind::on_demand) return nullptr;
  return key_reader{host, is_own, domain, local_rights}.find(value, address, length);
}

// A hole in another process fails the system call that copies. One in ours would crash us.
bool key_reader::is_present(shared::key const &key, std::uint64_t address, std::uint64_t length) const {
  return !is_own || address_space::try_touch(key.address + (address - key.start), length, writes());
}

bool gather_derived(identity const &self, key_reader const &own, std::uint32_t queue_pair,
                    std::span<ibv_sge const> list, std::vector<iovec> &into, std::size_t most) {
  auto const add = [&](shared::key const &key, std::uint64_t address, std::uint64_t size) {
    into.push_back({reinterpret_cast<void *>(key.address + (address - key.start)), size});
    return true;
  };
  return std::ranges::all_of(list, [&](ibv_sge const &entry) {
    auto const size = std::min<std::size_t>(entry.length, most);
    most -= size;
    if (size == 0) return true;
    if (auto const *plain = own.host.find_key(entry.lkey, own.domain, own.rights, entry.addr, size))
      return add(*plain, entry.addr, size);
    // Another QP may be about to change the layout.
    auto &seat = self.sit(own.host, queue_pair,
                          shared::visitor::of(self.id(), queue_pair) | shared::visitor::digest(entry.lkey));
    auto const *key = own.find(entry.lkey, entry.addr, size);
    bool const found = key != nullptr && own.for_each_piece(*key, entry.addr, size, add);
    seat.word = 0;
    return found;
  });
}

}  // namespace soft
