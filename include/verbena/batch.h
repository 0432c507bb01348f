#pragma once

#include <verbena/qp.h>

namespace verbena {

/// A list of operations on one QP, built once and submitted any number of times for one suspension. It keeps
/// its QP alive. One thread at a time may use it.
///
/// Adding checks the bounds, and throws as the QP's own operation would when it is awaited; the batch is then
/// as it was. While it is being submitted, changing it throws `EBUSY`.
class batch {
 public:
  /// Indices of pages, counted from the start of their region or slice.
  using pages = std::span<std::uint32_t const>;

  /// Registered memory: whatever converts to a `local_slice`, or a whole region, which the batch then keeps.
  struct memory {
    template <std::convertible_to<local_slice> Slice>
    memory(Slice &&range)
        : slice(std::forward<Slice>(range)) {}  // NOLINT(bugprone-forwarding-reference-overload)
    memory(std::shared_ptr<local_mr> whole);

    local_slice slice;
    std::shared_ptr<local_mr> region;
  };

  explicit batch(std::shared_ptr<qp> through);

  /// @name As the QP's operations of these names
  /// @{
  void write(remote_mr const &remote, memory const &local);
  void write_with_imm(remote_mr const &remote, memory const &local, std::uint32_t imm);
  void read(remote_mr const &remote, memory const &local);
  void send(memory const &local);
  void send_with_imm(memory const &local, std::uint32_t imm);
  void fetch_and_add(remote_mr const &remote, memory const &local, std::uint64_t add);
  void compare_and_swap(remote_mr const &remote, memory const &local, std::uint64_t compare,
                        std::uint64_t swap);
  /// @}

  /// Copies each of `local_pages` to the same element of `remote_pages`. Each page counts as one operation,
  /// though those that are neighbours on both sides travel as one. The lists need not outlive the call.
  void write_pages(remote_mr const &remote, pages remote_pages, memory const &local, pages local_pages,
                   std::size_t page_size);
  /// The other way.
  void read_pages(remote_mr const &remote, pages remote_pages, memory const &local, pages local_pages,
                  std::size_t page_size);

  /// Keeps what is added from now on from starting before the reads and atomics ahead of it have ended.
  void fence();
  void clear();

  /// Performs the operations in order. It may be far longer than the send queue: it queues a part at a time,
  /// and operations that other tasks start meanwhile go between the parts.
  /// - **Buffers:** must live until this ends. **Thread:** any.
  /// - **Errors:** that of the first operation to fail, which fails the QP.
  /// - **Cancelling:** stops the posting, waits for what is posted, and keeps the QP. Only if a posted
  ///   request waits for the peer's receive does `qp_options::grace` apply.
  task<void> submit();

  std::size_t size() const;
  /// How many of the first operations had succeeded when the last `submit()` ended.
  std::size_t completed() const;

  /// @cond
  class impl;
  /// @endcond

 private:
  std::shared_ptr<impl> impl_;
};

}  // namespace verbena
