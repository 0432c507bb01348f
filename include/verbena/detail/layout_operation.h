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
  std::size_t take_length();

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

}  // namespace verbena::detail
