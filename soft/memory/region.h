#pragma once

#include "device/context.h"
#include "memory/backing.h"

namespace soft {

class protection_domain : public child, public ibv_pd {
 public:
  explicit protection_domain(soft::context &owner)
      : child(owner), ibv_pd{.context = owner.native(), .handle = serial()} {}
};

class region : public child, public ibv_mr {
 public:
  // Requests name the first byte as `start`.
  region(protection_domain &domain, void *address, std::size_t size, std::uint64_t start, unsigned access);
  ~region() override;

 private:
  // Counts against the pinned_bytes limit while it lives.
  class pinning {
   public:
    pinning(std::atomic<std::uint64_t> &total, std::size_t size);
    pinning(pinning const &) = delete;
    ~pinning();

   private:
    std::atomic<std::uint64_t> &total_;
    std::size_t size_;
  };

  use<protection_domain> domain_;
  pinning pinned_;
  backings::place backing_;
};

}  // namespace soft
