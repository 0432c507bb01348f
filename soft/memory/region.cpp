#include "memory/region.h"

#include "device/hostility.h"

namespace soft {
namespace {

constexpr unsigned remote_writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned known_rights = IBV_ACCESS_LOCAL_WRITE | remote_writes | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                                  IBV_ACCESS_ON_DEMAND | IBV_ACCESS_OPTIONAL_RANGE;

bool is_on_demand(region::description const &asked) { return (asked.access & IBV_ACCESS_ON_DEMAND) != 0; }

region::description validated(region::description const &asked) {
  auto const access = asked.access;
  require(!is_on_demand(asked) || (device_limits().on_demand != 0 && (access & IBV_ACCESS_MW_BIND) == 0),
          EOPNOTSUPP);
  require((access & ~known_rights) == 0);
  require((access & remote_writes) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  require(asked.size != 0 && asked.size <= device_limits().region_size &&
          asked.size <= ~reinterpret_cast<std::uintptr_t>(asked.address) && asked.size - 1 <= ~asked.start);
  return asked;
}

}  // namespace

region::memory::memory(description const &asked, std::size_t credit)
    : described(validated(asked)), domain(asked.domain) {
  // The program may map something else there at any time, so peers must go by address.
  if (is_on_demand(asked)) return;
  auto &host = domain->node();
  auto const first = reinterpret_cast<std::uint64_t>(asked.address);
  bool const writes = (asked.access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0;
  if (asked.dmabuf) {
    on_device = device_memory::in_file(*asked.dmabuf, first, asked.size);
    require(on_device.has_value(), EOPNOTSUPP);
  } else if (!address_space::try_touch(first, 1, false)) {
    on_device = device_memory::at(host.backings.space(), first, asked.size);
    require(on_device.has_value(), EFAULT);
  } else {
    pinned = host.pin(first % page_size() + asked.size, credit);
    require(address_space::try_touch(first, asked.size, writes), EFAULT);
  }
  if (!writes && device_quirks().pins_files_for_writing) {
    auto const around = host.backings.space().shared_mapping_at(address());
    require(!around || around->writable, EFAULT);
  }
  // Local write is all that a receive buffer needs, and peers fill those too.
  if (writes || (asked.access & IBV_ACCESS_REMOTE_READ) != 0)
    backing = host.backings.find(address(), asked.size);
  // Since Linux 6.5, such pages cannot be pinned for writing: the file system would not learn of the writes.
  require(!writes || !backing.in || !backing.in->is_on_disk, EFAULT);
}

region::region(description const &asked)
    : child(asked.domain->owner()),
      ibv_mr{.context = asked.domain->context, .handle = serial()},
      memory_(std::make_unique<memory>(asked, 0)) {
  lkey = rkey = node().take_key();
  publish();
}

region::~region() {
  node().withdraw_region_key(lkey);
  node().give_back_key(lkey);
}

void region::replace(description const &wanted) {
  require(device_limits().rereg != 0 && !wanted.dmabuf, EOPNOTSUPP);
  require(wanted.domain->belongs_to(owner()));
  auto next = std::make_unique<memory>(wanted, memory_->pinned.amount());
  // The key comes back, so a window that was bound meanwhile would go on leading to the old memory.
  require(node().binder.withdraw_unless_bound(lkey), EBUSY);
  node().withdraw_region_key(lkey);
  memory_ = std::move(next);
  publish();
}

void region::publish() {
  auto const &now = memory_->described;
  pd = now.domain;
  addr = now.address;
  length = now.size;

  bool const derived = is_on_demand(now);
  auto &key = node().segment.keys[shared::key::index_of(lkey)];
  key.kind = derived ? shared::key_kind::on_demand : shared::key_kind::region;
  key.domain = derived ? 0 : now.domain->serial();
  key.derived_domain = derived ? now.domain->serial() : 0;
  key.access = static_cast<std::uint8_t>(now.access);
  key.file = memory_->backing.index();
  key.start = (now.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : now.start;
  key.length = now.size;
  key.address = memory_->address();
  key.is_device_memory = memory_->on_device.has_value();
  key.file_offset = memory_->backing.offset;
  key.value = lkey;
}

void protection_domain::prefetch(ibv_advise_mr_advice advice, std::span<ibv_sge const> ranges) const {
  require(device_limits().on_demand != 0 && advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, EOPNOTSUPP);
  bool const for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  for (auto const &range : ranges) {
    auto const &key = node().segment.keys[shared::key::index_of(range.lkey)];
    require(range.lkey != 0 && key.value == range.lkey, ENOENT);
    require(key.kind == shared::key_kind::on_demand);
    require(key.derived_domain == serial() && (!for_writing || (key.access & IBV_ACCESS_LOCAL_WRITE) != 0),
            EPERM);
    require(key.allows(0, range.addr, range.length), EFAULT);
    if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) continue;
    require(address_space::try_touch(key.address + (range.addr - key.start), range.length, for_writing),
            EFAULT);
  }
}

}  // namespace soft
