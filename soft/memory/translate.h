#pragma once

#include <vector>

#include "shm/segment.h"

// The one set of checks of a key, whoever uses it and whichever kind it is.
namespace soft {

struct key_use {
  bool writes() const { return (rights & ~std::uint32_t{IBV_ACCESS_REMOTE_READ}) != 0; }

  std::uint32_t key;
  std::uint64_t address;
  std::uint64_t length;
  std::uint32_t domain;
  std::uint32_t rights;
  std::uint32_t arriving_on = 0;  // the serial of the QP that a remote request came to
};

// A run of bytes in one region. It may be touched only while it stands.
struct piece {
  bool stands() const { return key.stands() && region.stands(); }
  // In the region's process.
  std::uint64_t address() const { return region.address + offset; }

  shm::edition key;  // as the request named it
  shm::versioned<shm::key>::snapshot region;
  std::uint64_t offset;
  std::uint64_t size;
  std::byte *mapped = nullptr;  // where a responder has found it in our address space
};

// Appends the pieces of a range, in order, or gives the reason why it may not be used. `is_own` says that its
// memory is in our address space.
char const *translate(shm::segment &host, bool is_own, key_use const &use, std::vector<piece> &into);

}  // namespace soft
