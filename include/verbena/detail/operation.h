#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <verbena/detail/waiter.h>
#include <verbena/error.h>
#include <verbena/local_mr.h>
#include <verbena/message.h>
#include <verbena/receipt.h>
#include <verbena/remote_grant.h>

namespace verbena {

class address_handle;
class datagram_qp;
struct destination;

}  // namespace verbena

namespace verbena::detail {

class completion_queue;
class operation;
class own_request;

// Where an operation goes: a send queue, a receive queue or an SRQ. The data are what operation::suspend()
// needs to get in line without a call.
class operation_queue {
 public:
  virtual ~operation_queue() = default;

  // Whether the caller is a task of the loop that owns the CQ, on that loop's thread, and not cancelled.
  VERBENA_DETAIL_INLINE bool is_home_of(fiber const *chain) const {
    if (chain == nullptr || chain->is_cancelled()) [[unlikely]]
      return false;
    auto const *const home = chain->home;
    return VERBENA_DETAIL_LIKELY(home == current_reactor() &&
                                 home == sound_owner.load(std::memory_order_relaxed));
  }

  // On the caller's thread. start() throws for a request that cannot be posted, and tells whether the
  // caller must wait. launch() is its end, for a caller that is at home and waits for a request that can.
  virtual bool start(operation &started, std::coroutine_handle<> caller, fiber *chain) = 0;
  virtual bool launch(operation &started, reactor &home) = 0;
  virtual void cancel(operation &cancelled, std::errc reason) = 0;
  // For a frame that is being destroyed: blocks until neither the device nor a list refers to it.
  virtual void reclaim(operation &dropped) = 0;

  // On the thread that polled `from`, with the right to touch its queues. These resume nobody.
  // The first completion is this queue's. Gives how many it has dealt with.
  virtual std::size_t complete(std::span<ibv_wc const> completions, completion_queue &from) = 0;
  virtual void resume(operation &ended) = 0;

  std::atomic<void const *> const &sound_owner;  // its CQ's
  std::uint64_t const longest;                   // message
  std::uint64_t inline_size = 0;
  list<operation> waiting;
  // While all that wait are plain and at home, they are a run: their requests are chained as they come, so
  // that neither the post nor its completion has to visit each. Null without a run.
  ibv_send_wr *last_of_run = nullptr;
  std::uint32_t run_length = 0;
  bool is_diverted = false;             // from the caller's memory: by an SRQ, the mailbox or a hold
  std::uint8_t invalidation_flags = 0;  // by which its device marks a message that invalidated a key

 protected:
  operation_queue(std::atomic<void const *> const &owner, std::uint64_t longest_message)
      : sound_owner(owner), longest(longest_message) {}
};

// An ibv_wr_opcode, or a receive.
enum class verb : std::uint8_t {
  write = IBV_WR_RDMA_WRITE,
  write_with_imm = IBV_WR_RDMA_WRITE_WITH_IMM,
  send = IBV_WR_SEND,
  send_with_imm = IBV_WR_SEND_WITH_IMM,
  read = IBV_WR_RDMA_READ,
  compare_and_swap = IBV_WR_ATOMIC_CMP_AND_SWP,
  fetch_and_add = IBV_WR_ATOMIC_FETCH_AND_ADD,
  bind = IBV_WR_BIND_MW,
  configure = IBV_WR_DRIVER1,  // an indirect key
  receive = 0xff,
};

constexpr bool is_send(verb what) { return what == verb::send || what == verb::send_with_imm; }
constexpr bool is_atomic(verb what) { return what == verb::compare_and_swap || what == verb::fetch_and_add; }
constexpr bool is_one_sided(verb what) { return what <= verb::fetch_and_add && !is_send(what); }
constexpr std::size_t atomic_size = 8;

// How the caller gave its memory. A `refused` operation throws its failure when it is awaited. The last two
// need attention when they are posted, and a `custom` one posts itself.
enum class form : std::uint8_t { slice, region, unregistered, message, piece, refused, list, custom };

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

// One request, from its caller's frame to the device and back. It allocates nothing.
//
//   idle ──> handed ──> waiting ──> posted ──> ended ──> resumed
//            to the     for a slot   wr_id is   queued on the
//            CQ's loop  or a turn    `this`     caller's loop
//
// It holds the very request that the device is given, built where the caller's constants are known. The
// members are public to the queues, which use them with the right to touch the CQ.
class operation : public waiter {
 public:
  // A receive that waits for one of the library's buffers is `expecting`, and is never posted.
  // One in a run says `posted` from the start, and its queue corrects that for whoever has to know.
  enum class stage : std::uint8_t { idle, handed, waiting, expecting, posted, ended };

  // What only the slower paths need. The fast one pays a flag for all of it.
  struct extras {
    std::shared_ptr<local_mr> region;
    pooled staging;
    std::span<std::byte> staged_for;
    std::vector<std::unique_ptr<own_request>> pieces;  // of a split transfer, all but the last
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
  operation(operation_queue &on, verb kind, Memory &&local, std::uint32_t imm = 0) : queue(&on), what(kind) {
    describe_request(imm);
    use(std::forward<Memory>(local));
  }

  // `operand` is an immediate, an addend, or what to compare with.
  template <class Memory>
  operation(operation_queue &on, verb kind, remote_mr const &remote, Memory &&local,
            std::uint64_t operand = 0, std::uint64_t swap = 0)
      : operation(on, kind, std::forward<Memory>(local), static_cast<std::uint32_t>(operand)) {
    auto const address = reinterpret_cast<std::uintptr_t>(remote.addr());
    if (is_atomic(kind)) {
      request.wr.atomic = {address, operand, swap, remote.rkey()};
    } else {
      request.wr.rdma = {address, remote.rkey()};
    }
    remote_length = remote.length();
  }

  // Until it is awaited, an operation is only a description. g++ 12 copies one that is awaited by reference.
  operation(operation const &other) noexcept;
  operation(operation &&other) noexcept;

  // Inline, since most of what it asks is known where the operation was built.
  VERBENA_DETAIL_INLINE bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    auto &on = *queue;
    bool const receives = what == verb::receive;
    if (!is_plain() || !fit_to(on) || !on.is_home_of(chain) || (receives && on.is_diverted)) [[unlikely]]
      return on.start(*this, caller, chain);
    wait_in(caller, chain);
    if (on.last_of_run == nullptr) return on.launch(*this, *chain->home);
    is_at_home = true;
    join_run(on);
    return true;
  }

  void join_run(operation_queue &on) {
    now = stage::posted;
    std::exchange(on.last_of_run, &request)->next = &request;
    ++on.run_length;
    on.waiting.push_back(*this);
  }

  // Throws if it is wrong in itself, has been awaited before, or its caller is cancelled.
  void admit(fiber const *chain);
  using waiter::end_wait;
  using waiter::home;
  using waiter::wait_in;

  // The queue is done with it. Requests of the library's own override this.
  virtual void end(ibv_wc const &completion);
  // For a `custom` one: posts exactly one signalled request with its wr_id, or gives an errno.
  virtual int post_itself(ibv_qp *handle);

  extras &more();
  extras *find_extras() { return has_extras_ ? &extras_ : nullptr; }

  std::span<std::byte> bytes() const { return {reinterpret_cast<std::byte *>(entry.addr), length}; }
  std::span<local_slice const> list() const {
    return {reinterpret_cast<local_slice const *>(entry.addr), entry.length};
  }
  void aim_at(local_slice const &buffer) {
    use(buffer);
    drop_empty_entry();
  }
  // mlx5 would take an entry of no bytes for 2 GiB. fit_to() leaves an empty request to admit(), for this.
  void drop_empty_entry() {
    if (length == 0) request.num_sge = 0;
  }
  // Whether the CPU could copy its bytes.
  bool is_in_host_memory() const {
    return memory == form::list ? lists_host_memory() : is_host_memory(bytes().data()) || length == 0;
  }
  void forbid_inline() { request.send_flags &= ~unsigned{IBV_SEND_INLINE}; }
  std::uint32_t rkey() const { return is_atomic(what) ? request.wr.atomic.rkey : request.wr.rdma.rkey; }

  operation_queue *queue;
  form memory = form::slice;
  stage now = stage::idle;
  bool is_at_home = false;  // its caller runs on the loop that owns its CQ
  verb what;

 private:
  bool has_extras_ = false;

 public:
  std::uint8_t ends_run_of = 0;         // for the last send of a posted run, its length
  std::uint8_t invalidation_flags = 0;  // its queue's, which may be gone when its caller resumes

  // A receive's completion.
  std::uint8_t received_flags = 0;
  std::uint8_t received_opcode;
  // Not in the order of ibv_wc: one wide load of the two would wait for the provider's stores.
  std::uint32_t received_immediate;  // or the invalidated key
  std::uint32_t received_length;

  std::uint64_t length;
  std::uint64_t remote_length;  // if it is one-sided
  ibv_sge entry;                // for a list, the address and count of its slices
  ibv_send_wr request;  // only what its opcode needs is set; a receive is the ibv_recv_wr that it begins with

 protected:
  // NOLINTNEXTLINE(modernize-use-equals-default): the union's member has a destructor.
  ~operation() {}

  // For the most derived destructor: another thread may call end() until this returns, and a base's
  // destructor has changed the virtual table by the time it runs.
  void abandon() noexcept {
    if (!VERBENA_DETAIL_LIKELY(!is_waiting() && !has_extras_)) tear_down();
  }

  // These throw its failure.
  std::uint64_t take_length() {
    end_wait();
    if (has_extras_) [[unlikely]]
      return conclude();
    return length;
  }
  message take_message();

  void use(std::span<local_slice const> slices);
  void address(destination const &to);
  void give_back(remote_grant const &borrowed);

  std::optional<std::uint32_t> immediate() const {
    return (received_flags & IBV_WC_WITH_IMM) != 0 ? std::optional(received_immediate) : std::nullopt;
  }
  // Only a receive that has asked gives an invalidated key.
  void ask_for_invalidated_key() { invalidation_flags = queue->invalidation_flags; }
  std::optional<std::uint32_t> invalidated_key() const {
    return (received_flags & invalidation_flags) != 0 ? std::optional(received_immediate) : std::nullopt;
  }

 private:
  // Whatever may go inline asks to. The queue withdraws that from one that is too long.
  void describe_request(std::uint32_t imm) {
    request.wr_id = reinterpret_cast<std::uintptr_t>(this);
    request.sg_list = &entry;
    if (what == verb::receive) return;
    request.opcode = static_cast<ibv_wr_opcode>(what);
    request.send_flags = what < verb::read ? unsigned{IBV_SEND_INLINE} : 0U;
    request.imm_data = what == verb::send_with_imm || what == verb::write_with_imm ? imm : 0;
  }

  void use(local_slice const &buffer) {
    length = buffer.length();
    entry = {reinterpret_cast<std::uintptr_t>(buffer.addr()), static_cast<std::uint32_t>(length),
             buffer.lkey()};
    request.num_sge = 1;
  }
  void use(unregistered buffer) {
    memory = form::unregistered;
    aim_at({const_cast<void *>(buffer.data), buffer.length, 0});
  }
  void use(std::shared_ptr<local_mr> region);
  void use(form none) {
    memory = none;
    aim_at({});
  }

  // Whether it is a slice in which admit() would find no mistake.
  VERBENA_DETAIL_INLINE bool is_plain() const {
    if (memory != form::slice || now != stage::idle || (is_one_sided(what) && length > remote_length))
      return false;
    return !is_atomic(what) || (length == atomic_size && request.wr.atomic.remote_addr % atomic_size == 0);
  }
  // Tells whether it has bytes, and one request can carry them.
  VERBENA_DETAIL_INLINE bool fit_to(operation_queue const &on) {
    if (what < verb::read) {
      if (VERBENA_DETAIL_LIKELY(length - 1 < on.inline_size && is_host_memory(bytes().data()))) return true;
      forbid_inline();
    }
    return length - 1 < on.longest;
  }
  void check_range();
  bool lists_host_memory() const;
  // Mistakes are all reported in one way: when the operation is awaited.
  void refuse(error const &why);

  void cancel(std::errc reason) override;
  std::uint64_t conclude();
  void tear_down() noexcept;

  union {
    extras extras_;
  };
};

// `Length` is 32 bits wide for the forms that rdmapp has. `Base` is an operation, or a layout's.
template <class Length, class Base = operation>
class [[nodiscard]] send_operation final : public awaiter<send_operation<Length, Base>>, Base {
 public:
  // By value, so that all is read before anything is written.
  template <class Queue, class... Rest>
  send_operation(Queue &on, verb kind, Rest... rest) : Base(on, kind, std::move(rest)...) {}

  send_operation(send_operation const &) = default;
  send_operation(send_operation &&) noexcept = default;
  ~send_operation() { this->abandon(); }

  /// Marks a send, or a write with immediate, to wake a peer whose CQ wakes only for solicited messages.
  send_operation solicited() && {
    this->request.send_flags |= IBV_SEND_SOLICITED;
    return std::move(*this);
  }

  /// Has a send with no immediate end the loan, after the reads before it. A window's key is dead by the time
  /// the peer receives the message; for any other grant this is a plain send.
  send_operation returning(remote_grant const &borrowed) && {
    this->give_back(borrowed);
    return std::move(*this);
  }

  using Base::suspend;
  Length await_resume() { return static_cast<Length>(this->take_length()); }

 private:
  friend datagram_qp;
};

template <class Base>
class [[nodiscard]] receipt_operation final : public awaiter<receipt_operation<Base>>, Base {
 public:
  explicit receipt_operation(Base &&receive) : Base(std::move(receive)) { this->ask_for_invalidated_key(); }

  receipt_operation(receipt_operation const &) = default;
  receipt_operation(receipt_operation &&) noexcept = default;
  ~receipt_operation() { this->abandon(); }

  using Base::suspend;
  receipt await_resume() {
    this->take_length();
    return {this->received_length, this->immediate(), this->invalidated_key()};
  }
};

template <class Length, class Base = operation>
class [[nodiscard]] receive_operation final : public awaiter<receive_operation<Length, Base>>, Base {
 public:
  template <class Queue, class Memory>
  receive_operation(Queue &on, Memory buffer) : Base(on, verb::receive, std::move(buffer)) {}

  receive_operation(receive_operation const &) = default;
  receive_operation(receive_operation &&) noexcept = default;
  ~receive_operation() { this->abandon(); }

  /// The same receive, giving a `receipt`.
  receipt_operation<Base> with_receipt() && { return receipt_operation<Base>(static_cast<Base &&>(*this)); }

  using Base::suspend;
  std::pair<Length, std::optional<std::uint32_t>> await_resume() {
    this->take_length();
    return {this->received_length, this->immediate()};
  }
};

class [[nodiscard]] message_operation final : public awaiter<message_operation>, operation {
 public:
  explicit message_operation(operation_queue &on) : operation(on, verb::receive, form::message) {
    ask_for_invalidated_key();
  }

  message_operation(message_operation const &) = default;
  message_operation(message_operation &&) noexcept = default;
  ~message_operation() { abandon(); }

  using operation::suspend;
  message await_resume() { return take_message(); }
};

}  // namespace verbena::detail
