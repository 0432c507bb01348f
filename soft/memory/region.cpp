#include "memory/region.h"

#include "device/hostility.h"

namespace soft {
namespace {

constexpr unsigned remote_writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned known_rights = IBV_ACCESS_LOCAL_WRITE | remote_writes | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                                  IBV_ACCESS_OPTIONAL_RANGE;

std::size_t checked_size(void const *address, std::size_t size, unsigned access) {
  require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
  require((access & ~known_rights) == 0);
  require((access & remote_writes) == 0 || (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  require(size != 0 && size <= device_limits().region_size &&
          size <= ~reinterpret_cast<std::uintptr_t>(address));
  return size;
}

}  // namespace

region::pinning::pinning(std::atomic<std::uint64_t> &total, std::size_t size) : total_(total), size_(size) {
  if (total_.fetch_add(size) + size <= device_limits().pinned_bytes) return;
  total_ -= size;
  fail(ENOMEM);
}

region::pinning::~pinning() { total_ -= size_; }

region::region(protection_domain &domain, void *address, std::size_t size, std::uint64_t start,
               unsigned access)
    : child(domain.owner()),
      ibv_mr{.context = domain.context, .pd = &domain, .addr = address, .length = size, .handle = serial()},
      domain_(domain),
      pinned_(node().pinned_bytes, checked_size(address, size, access)) {
  auto const first = reinterpret_cast<std::uint64_t>(address);
  address_space::touch(first, size, (access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)) != 0);
  // Local write is all that a receive buffer needs, and peers fill those too.
  if ((access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)) != 0) {
    backing_ = node().backings.find(first, size);
  }

  lkey = rkey = node().take_key();
  auto &key = node().segment.keys[shared::key::index_of(lkey)];
  key.domain = domain.serial();
  key.access = access;
  key.file = backing_.index();
  key.start = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : start;
  key.length = size;
  key.address = first;
  key.file_offset = backing_.offset;
  key.value = lkey;
}

region::~region() { node().withdraw_key(lkey); }

}  // namespace soft
