#pragma once

#include <memory>

#include "device/context.h"
#include "memory/backing.h"

namespace soft {

class protection_domain : public child, public ibv_pd {
 public:
  explicit protection_domain(soft::context &owner)
      : child(owner), ibv_pd{.context = owner.native(), .handle = serial()} {}

  // Faults in ranges of its on-demand regions.
  void prefetch(ibv_advise_mr_advice advice, std::span<ibv_sge const> ranges) const;
};

class region : public child, public ibv_mr {
 public:
  struct description {
    protection_domain *domain;
    void *address;
    std::size_t size;
    std::uint64_t start;  // what requests call the first byte
    unsigned access;
  };

  explicit region(description const &asked);
  ~region() override;

  // Keeps its keys. If it fails, nothing has changed.
  template <class Edit>
  void change(Edit edit) {
    std::scoped_lock const lock(changing_);
    auto wanted = memory_->described;
    edit(wanted);
    replace(wanted);
  }

  bool is_in_use() const override { return node().binder.has_windows(lkey); }

 private:
  // Counts against the pinned_bytes limit while it lives.
  class pinning {
   public:
    // `credit` is about to be unpinned.
    pinning(std::atomic<std::uint64_t> &total, std::size_t size, std::size_t credit);
    pinning(pinning const &) = delete;
    ~pinning();

    std::size_t size() const { return size_; }

   private:
    std::atomic<std::uint64_t> &total_;
    std::size_t size_;
  };

  // All that a re-registration replaces.
  struct memory {
    memory(description const &asked, std::size_t credit);

    description described;
    use<protection_domain> domain;
    pinning pinned;
    backings::place backing;
  };

  void replace(description const &wanted);
  void publish();

  std::mutex changing_;
  std::unique_ptr<memory> memory_;
};

}  // namespace soft
