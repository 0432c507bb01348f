#pragma once

#include <infiniband/verbs.h>

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <verbena/detail/waiter.h>
#include <verbena/error.h>
#include <verbena/local_mr.h>
#include <verbena/message.h>

namespace verbena {

class address_handle;
class datagram_qp;
struct destination;

}  // namespace verbena

namespace verbena::detail {

class operation_queue;

// An ibv_wr_opcode, or a receive.
enum class verb : std::uint8_t {
  write = IBV_WR_RDMA_WRITE,
  write_with_imm = IBV_WR_RDMA_WRITE_WITH_IMM,
  send = IBV_WR_SEND,
  send_with_imm = IBV_WR_SEND_WITH_IMM,
  read = IBV_WR_RDMA_READ,
  compare_and_swap = IBV_WR_ATOMIC_CMP_AND_SWP,
  fetch_and_add = IBV_WR_ATOMIC_FETCH_AND_ADD,
  receive = 0xff,
};

// How the caller gave its memory.
enum class form : std::uint8_t { slice, region, unregistered, list, message, piece };

struct unregistered {
  void const *data;
  std::size_t length;
};

// What a completion says of where a datagram came from.
struct sender {
  std::uint32_t qp_num = 0;
  std::uint16_t lid = 0;
  std::uint8_t service_level = 0;
  std::uint8_t flags = 0;
};

// What an operation does, apart from its local memory.
struct request {
  verb what;
  std::uint8_t send_flags = 0;
  std::uint32_t rkey = 0;
  std::uint64_t remote_address = 0;
  std::uint64_t remote_length = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t operand = 0;  // an immediate, an addend, or what to compare with
  std::uint64_t swap = 0;
};

// One request, from its caller's frame to the device and back. It allocates nothing.
//
//   idle ──> handed ──> waiting ──> posted ──> ended ──> resumed
//            to the     for a slot   wr_id is   queued on the
//            CQ's loop  or a turn    `this`     caller's loop
//
// The members are public to the queues, which use them with the right to touch the CQ.
class operation : public waiter {
 public:
  // A receive that waits for one of the library's buffers is `expecting`, and is never posted.
  enum class stage : std::uint8_t { idle, handed, waiting, expecting, posted, ended };

  // What only the slower paths need. The fast one pays a flag for all of it.
  struct extras {
    std::shared_ptr<local_mr> region;
    pooled staging;
    std::span<std::byte> staged_for;
    std::vector<std::unique_ptr<operation>> pieces;  // of a split transfer, all but the last
    std::uint64_t bytes_in_pieces = 0;
    std::optional<error> failure;
    std::errc cancelled{};                   // while posted
    std::shared_ptr<operation_queue> queue;  // kept alive for a caller on another thread
    std::uint64_t ticket = 0;                // tells it from a later operation at the same address
    bool through_qp = false;                 // for an SRQ's receive
    std::shared_ptr<qp> from;
    std::shared_ptr<address_handle> path;  // of a datagram
    detail::sender sender;
  };

  template <class Memory>
  operation(operation_queue &on, verb what, Memory &&local) : queue(&on), asked{what} {
    use(std::forward<Memory>(local));
  }

  template <class Memory>
  operation(operation_queue &on, verb what, remote_mr const &remote, Memory &&local)
      : operation(on, what, std::forward<Memory>(local)) {
    asked.rkey = remote.rkey();
    asked.remote_address = reinterpret_cast<std::uintptr_t>(remote.addr());
    asked.remote_length = remote.length();
  }

  // Until it is awaited, an operation is only a description. g++ 12 copies one that is awaited by reference.
  operation(operation const &other) noexcept;
  operation(operation &&other) noexcept;
  virtual ~operation() {
    if (has_extras_) [[unlikely]]
      drop_extras();
  }

  bool suspend(std::coroutine_handle<> caller, fiber *chain);

  // The queue is done with it. Requests of the library's own override this.
  virtual void end(ibv_wc const &completion);

  extras &more();
  extras *find_extras() { return has_extras_ ? &extras_ : nullptr; }
  std::span<local_slice const> list() const { return {static_cast<local_slice const *>(data), entries}; }
  void aim_at(local_slice const &buffer) {
    data = buffer.addr();
    length = buffer.length();
    lkey = buffer.lkey();
  }

  using waiter::home;

  operation_queue *queue;
  request asked;
  void const *data;  // the bytes, or the slices of a list
  std::uint64_t length;
  union {
    std::uint32_t lkey;
    std::uint32_t entries;  // of a list
  };
  form memory;
  stage now = stage::idle;

  // A receive's completion.
  std::uint8_t received_opcode;
  std::uint8_t received_flags;
  std::uint32_t received_length;
  std::uint32_t received_immediate;

 protected:
  // For the most derived destructor: another thread may call end() until this returns, and a base's
  // destructor has changed the virtual table by the time it runs.
  void abandon() noexcept {
    if (is_waiting()) [[unlikely]]
      reclaim();
  }

  // These throw its failure.
  std::uint64_t take_length() {
    end_wait();
    if (has_extras_) [[unlikely]]
      return conclude();
    return length;
  }
  message take_message();

  // A datagram keeps its Q_Key in `rkey`, and the QP number in `remote_address`.
  void address(destination const &to);

  std::optional<std::uint32_t> immediate() const {
    return (received_flags & IBV_WC_WITH_IMM) != 0 ? std::optional(received_immediate) : std::nullopt;
  }

 private:
  void use(local_slice const &buffer) {
    memory = form::slice;
    aim_at(buffer);
  }
  void use(unregistered buffer) {
    memory = form::unregistered;
    data = buffer.data;
    length = buffer.length;
    lkey = 0;
  }
  void use(std::shared_ptr<local_mr> region);
  void use(std::span<local_slice const> slices);
  void use(form none) {
    use(local_slice());
    memory = none;
  }

  void cancel(std::errc reason) override;
  std::uint64_t conclude();
  void reclaim() noexcept;
  void drop_extras() noexcept;

  bool has_extras_ = false;
  union {
    extras extras_;
  };
};

// `Length` is 32 bits wide for the forms that rdmapp has.
template <class Length>
class [[nodiscard]] send_operation final : public awaiter<send_operation<Length>>, operation {
 public:
  template <class Memory>
  send_operation(operation_queue &on, verb what, Memory &&buffer, std::uint32_t imm = 0)
      : operation(on, what, std::forward<Memory>(buffer)) {
    asked.operand = imm;
  }

  template <class Memory>
  send_operation(operation_queue &on, verb what, remote_mr const &remote, Memory &&buffer,
                 std::uint64_t operand = 0, std::uint64_t swap = 0)
      : operation(on, what, remote, std::forward<Memory>(buffer)) {
    asked.operand = operand;
    asked.swap = swap;
  }

  send_operation(send_operation const &) = default;
  send_operation(send_operation &&) noexcept = default;
  ~send_operation() override { abandon(); }

  /// Marks a send, or a write with immediate, to wake a peer whose CQ wakes only for solicited messages.
  send_operation solicited() && {
    asked.send_flags |= IBV_SEND_SOLICITED;
    return std::move(*this);
  }

  using operation::suspend;
  Length await_resume() { return static_cast<Length>(take_length()); }

 private:
  friend datagram_qp;
};

template <class Length>
class [[nodiscard]] receive_operation final : public awaiter<receive_operation<Length>>, operation {
 public:
  template <class Memory>
  receive_operation(operation_queue &on, Memory &&buffer)
      : operation(on, verb::receive, std::forward<Memory>(buffer)) {}

  receive_operation(receive_operation const &) = default;
  receive_operation(receive_operation &&) noexcept = default;
  ~receive_operation() override { abandon(); }

  using operation::suspend;
  std::pair<Length, std::optional<std::uint32_t>> await_resume() {
    take_length();
    return {received_length, immediate()};
  }
};

class [[nodiscard]] message_operation final : public awaiter<message_operation>, operation {
 public:
  explicit message_operation(operation_queue &on) : operation(on, verb::receive, form::message) {}

  message_operation(message_operation const &) = default;
  message_operation(message_operation &&) noexcept = default;
  ~message_operation() override { abandon(); }

  using operation::suspend;
  message await_resume() { return take_message(); }
};

}  // namespace verbena::detail
