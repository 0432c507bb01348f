#pragma once

#include <memory>

#include "device/context.h"
#include "memory/backing.h"
#include "memory/device_memory.h"
#include "settings/fault_injector.h"

namespace soft {

class protection_domain : public child, public ibv_pd {
 public:
  static constexpr std::string_view noun = "ibv_pd";

  explicit protection_domain(soft::context &owner)
      : child(owner), ibv_pd{.context = owner.native(), .handle = serial()} {}

  // Faults in ranges of its on-demand regions.
  void prefetch(ibv_advise_mr_advice advice, std::span<ibv_sge const> ranges) const;

 private:
  quota counted_{"PDs (max_pd)", service().used.domains, device_limits().domains};
};

class region : public child, public ibv_mr {
 public:
  static constexpr std::string_view noun = "ibv_mr";

  struct description {
    protection_domain *domain;
    void *address;
    std::size_t size;
    std::uint64_t start;  // what requests call the first byte
    unsigned access;
    std::optional<int> dmabuf;  // `address` is then an offset into it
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

  std::optional<std::string> holders() const override {
    return node().keys.has_windows(lkey) ? std::optional("a bound window") : std::nullopt;
  }

 private:
  // All that a re-registration replaces.
  struct memory {
    memory(description const &asked, std::size_t credit);

    // Where the device finds the first byte.
    std::uint64_t address() const {
      return reinterpret_cast<std::uint64_t>(on_device ? on_device->data() : described.address);
    }

    description described;
    use<protection_domain> domain;
    std::optional<device_memory> on_device;
    quota pinned;
    backings::place backing;
  };

  void replace(description const &wanted);
  void publish();

  std::mutex changing_;
  std::unique_ptr<memory> memory_;
};

}  // namespace soft
