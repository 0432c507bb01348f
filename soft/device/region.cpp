#include "device/region.h"

#include <verbena_soft.h>

namespace soft {
namespace {

constexpr unsigned remote_writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned known_rights = IBV_ACCESS_LOCAL_WRITE | remote_writes | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                                  IBV_ACCESS_ON_DEMAND | IBV_ACCESS_OPTIONAL_RANGE;

bool is_on_demand(region::description const &asked) { return (asked.access & IBV_ACCESS_ON_DEMAND) != 0; }

region::description validated(region::description const &asked) {
  auto const access = asked.access;
  require(!is_on_demand(asked) || device_limits().on_demand != 0, EOPNOTSUPP,
          "the device has no on-demand paging");
  require(!is_on_demand(asked) || (access & IBV_ACCESS_MW_BIND) == 0, EOPNOTSUPP,
          "access has IBV_ACCESS_MW_BIND, which an on-demand region cannot");
  require((access & ~known_rights) == 0, "access has the unknown flags {:#x}", access & ~known_rights);
  require((access & remote_writes) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0,
          "access has a remote write or atomic, which needs IBV_ACCESS_LOCAL_WRITE too");
  require(asked.size != 0, "length is 0");
  require(asked.size <= device_limits().region_size, "length is {}, and max_mr_size {}", asked.size,
          device_limits().region_size);
  require(asked.size <= ~reinterpret_cast<std::uintptr_t>(asked.address) && asked.size - 1 <= ~asked.start,
          "length is {}, which goes past the last address", asked.size);
  return asked;
}

}  // namespace

region::memory::memory(description const &asked, std::size_t credit)
    : described(validated(asked)), domain(asked.domain, "region") {
  // The program may map something else there at any time, so peers must go by address.
  if (is_on_demand(asked)) return;
  auto &host = domain->node();
  auto const first = reinterpret_cast<std::uint64_t>(asked.address);
  bool const writes = (asked.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0;
  if (asked.dmabuf) {
    on_device = device_memory::in_file(*asked.dmabuf, first, asked.size);
    require(on_device.has_value(), EOPNOTSUPP, "fd is no memfd named {}, the only kind of dma-buf here",
            VERBENA_SOFT_DEVICE_MEMORY);
  } else if (!address_space::try_touch(first, 1, false)) {
    on_device = device_memory::at(host.backings.space(), first, asked.size);
    require(on_device.has_value(), EFAULT, "nothing readable is mapped at addr {:#x}", first);
  } else {
    pinned = domain->service().pin(first % page_size() + asked.size, credit);
    require(address_space::try_touch(first, asked.size, writes), EFAULT,
            "not all of the {} bytes at {:#x} are mapped{}", asked.size, first,
            writes ? " and writable, as their access needs" : "");
  }
  if (!writes && device_quirks().pins_files_for_writing) {
    auto const around = host.backings.space().shared_mapping_at(address());
    require(!around || around->writable, EFAULT,
            "the mapping at {:#x} is shared and read-only, which this card cannot pin", first);
  }
  // Local write is all that a receive buffer needs, and peers fill those too.
  if (writes || (asked.access & IBV_ACCESS_REMOTE_READ) != 0)
    backing = host.backings.find(address(), asked.size);
  // Since Linux 6.5, such pages cannot be pinned for writing: the file system would not learn of the writes.
  require(!writes || !backing.in || !backing.in->is_on_disk, EFAULT,
          "the mapping at {:#x} is of a file on a disk, which cannot be pinned for writing", first);
}

region::region(description const &asked)
    : child(asked.domain->owner()),
      ibv_mr{.context = asked.domain->context, .handle = serial()},
      memory_(std::make_unique<memory>(asked, 0)) {
  lkey = rkey = node().keys.open();
  publish();
}

region::~region() {
  node().unload_waiting(lkey);
  node().keys.close(lkey);
  node().wait_for_own_threads();
}

void region::replace(description const &wanted) {
  require(device_limits().rereg != 0 && !wanted.dmabuf, EOPNOTSUPP, "the device cannot register {} again",
          wanted.dmabuf ? "a dma-buf" : "a region");
  require(wanted.domain->belongs_to(owner()), "pd is of another context");
  auto next = std::make_unique<memory>(wanted, memory_->pinned.amount());
  node().unload_waiting(lkey);
  // The key comes back, so a window that was bound meanwhile would go on leading to the old memory.
  require(node().keys.withdraw_unless_bound(lkey), EBUSY, "a window is bound to the region");
  node().keys.withdraw(lkey);
  node().wait_for_own_threads();
  memory_ = std::move(next);
  publish();
}

void region::publish() {
  auto const &now = memory_->described;
  pd = now.domain;
  addr = now.address;
  length = now.size;

  node().keys.publish(lkey, {.start = (now.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : now.start,
                             .length = now.size,
                             .address = memory_->address(),
                             .file_offset = memory_->backing.offset,
                             .domain = now.domain->serial(),
                             .file = memory_->backing.index(),
                             .access = static_cast<std::uint8_t>(now.access),
                             .kind = is_on_demand(now) ? shm::key_kind::on_demand : shm::key_kind::region,
                             .is_device_memory = memory_->on_device.has_value()});
}

void protection_domain::prefetch(ibv_advise_mr_advice advice, std::span<ibv_sge const> ranges) const {
  require(device_limits().on_demand != 0, EOPNOTSUPP, "the device has no on-demand paging");
  require(advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, EOPNOTSUPP, "advice is unknown");
  bool const for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  for (auto const &[address, length, value] : ranges) {
    auto const key = node().segment.find_key(value);
    require(key.has_value(), ENOENT, "lkey {:#x} names no memory", value);
    require(key->kind == shm::key_kind::on_demand, "lkey {:#x} is of no on-demand region", value);
    require(key->domain == serial(), EPERM, "lkey {:#x} is of another PD", value);
    require(!for_writing || (key->access & IBV_ACCESS_LOCAL_WRITE) != 0, EPERM,
            "lkey {:#x} lacks IBV_ACCESS_LOCAL_WRITE", value);
    require(key->covers(address, length), EFAULT, "{} bytes at {:#x} are not within lkey {:#x}", length,
            address, value);
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
    require(address_space::try_touch(key->address + (address - key->start), length, for_writing), EFAULT,
            "not all of the {} bytes at {:#x} are mapped for that", length, address);
  }
}

}  // namespace soft
