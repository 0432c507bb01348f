#pragma once

#include <verbena/detail/operation.h>
#include <verbena/layout.h>

namespace verbena::detail {

class configured_key;
class queue_pair;

// An operation on a layout. When it is awaited it chooses a way, and becomes an ordinary operation on a
// list, on an indirect key or on a staging buffer.
class layout_operation : public operation {
 public:
  layout_operation(queue_pair &through, verb kind, layout const &scattered, std::uint32_t imm = 0);
  layout_operation(queue_pair &through, verb kind, remote_mr const &remote, layout const &scattered,
                   std::uint32_t imm = 0);

  bool suspend(std::coroutine_handle<> caller, fiber *chain);

 protected:
  layout_operation(layout_operation const &) = default;
  layout_operation(layout_operation &&) noexcept = default;
  ~layout_operation() = default;

  // Throws its failure, or gives the bytes that it moved.
  std::size_t finish();

 private:
  layout::way choose_way();
  // Each gets the operation ready, or else says why it cannot.
  char const *try_way(layout::way tried);
  char const *try_gather();
  char const *try_umr();
  char const *try_chain();
  char const *try_staging();

  queue_pair *through_;
  layout layout_;
  std::shared_ptr<configured_key> key_;
};

class [[nodiscard]] layout_transfer final : public awaiter<layout_transfer>, layout_operation {
 public:
  template <class... Rest>
  layout_transfer(queue_pair &through, verb kind, Rest const &...rest)
      : layout_operation(through, kind, rest...) {}

  layout_transfer(layout_transfer const &) = default;
  layout_transfer(layout_transfer &&) noexcept = default;
  ~layout_transfer() { abandon(); }

  /// As for any other send.
  layout_transfer solicited() && {
    request.send_flags |= IBV_SEND_SOLICITED;
    return std::move(*this);
  }
  layout_transfer returning(remote_grant const &borrowed) && {
    give_back(borrowed);
    return std::move(*this);
  }

  using layout_operation::suspend;
  std::size_t await_resume() { return finish(); }
};

template <bool GivesReceipt = false>
class [[nodiscard]] layout_reception final : public awaiter<layout_reception<GivesReceipt>>,
                                             layout_operation {
 public:
  layout_reception(queue_pair &through, layout const &into)
      : layout_operation(through, verb::receive, into) {}
  explicit layout_reception(layout_operation &&receive) : layout_operation(std::move(receive)) {
    ask_for_invalidated_key();
  }

  layout_reception(layout_reception const &) = default;
  layout_reception(layout_reception &&) noexcept = default;
  ~layout_reception() { abandon(); }

  /// The same receive, giving a `receipt`.
  layout_reception<true> with_receipt() && {
    return layout_reception<true>(static_cast<layout_operation &&>(*this));
  }

  using layout_operation::suspend;
  auto await_resume() {
    auto const received = finish();
    if constexpr (GivesReceipt) {
      return receipt{received, immediate(), invalidated_key()};
    } else {
      return std::pair(received, immediate());
    }
  }
};

}  // namespace verbena::detail
