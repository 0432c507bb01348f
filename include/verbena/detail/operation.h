#pragma once

#include <verbena/detail/request.h>
#include <verbena/receipt.h>
#include <verbena/remote_grant.h>
#include <verbena/task.h>

namespace verbena::detail {

// An awaited request, in its caller's frame. A plain one joins its queue here, inline, since most of what
// decides that is known where it was built. Any other is a detour: a coroutine over plain requests.
class operation : public request {
 public:
  // `operand` is an immediate, an addend, or what to compare with.
  VERBENA_DETAIL_INLINE operation(queue_tail &on, verb kind, memory const &local,
                                  remote_mr const &remote = {}, std::uint64_t operand = 0,
                                  std::uint64_t swap = 0)
      : request(on, kind) {
    num_sge = 1;
    use(local);
    if (kind == verb::receive) return;
    send_flags = kind < verb::read ? unsigned{IBV_SEND_INLINE} : 0U;
    imm_data = is_atomic(kind) ? 0 : static_cast<std::uint32_t>(operand);
    auto const address = reinterpret_cast<std::uintptr_t>(remote.addr());
    if (is_atomic(kind)) {
      wr.atomic = {address, operand, swap, remote.rkey()};
    } else if (is_one_sided(kind)) {
      wr.rdma = {address, remote.rkey()};
    }
    if (is_one_sided(kind) && (local.given > form::unregistered || local.range.length() > remote.length()))
        [[unlikely]] {
      is_unusual = true;
      remote_length = remote.length();
    }
  }
  operation(operation const &other) noexcept;

  VERBENA_DETAIL_INLINE void use(memory const &local) {
    length = local.range.length();
    entry.addr = reinterpret_cast<std::uintptr_t>(local.range.addr());
    entry.lkey = local.range.lkey();
    given = local.given;
  }
  void give_back(remote_grant const &borrowed);

  bool takes_any_sender() const { return what == verb::receive && is_unusual; }
  bool passes_remote_end() const { return is_one_sided(what) && is_unusual && length > remote_length; }
  // Whether the reads and atomics ahead of it may yet write the bytes that it sends.
  bool awaits_reads() const { return what < verb::read && (send_flags & IBV_SEND_FENCE) != 0; }

  std::uint64_t remote_length;  // if it is unusual

 protected:
  // NOLINTNEXTLINE(modernize-use-equals-default): the union's member has a destructor.
  ~operation() {}

  // `chain` may be `fiber::none`.
  VERBENA_DETAIL_INLINE bool start(std::coroutine_handle<> awaiting, fiber &chain) {
    // All is read first: after the atomic load, a compiler would forget what it had just stored.
    auto &on = *queue;
    auto &completions = *on.head;
    auto const size = length;
    auto const kind = what;
    bool const is_keyed = given == form::registered;
    auto *const data = slice().addr();
    if (!is_sound() || chain.live_home != completions.owner.load(std::memory_order_relaxed)) [[unlikely]]
      return start_detour(awaiting, chain);
    if (!VERBENA_DETAIL_LIKELY(kind < verb::read && size - 1 < on.longest_inline && is_host_memory(data))) {
      if (!is_keyed || size - 1 >= on.longest_plain || (kind == verb::receive && !is_host_memory(data)))
          [[unlikely]]
        return start_detour(awaiting, chain);
      if (kind < verb::read) send_flags &= ~unsigned{IBV_SEND_INLINE};
    }
    entry.length = static_cast<std::uint32_t>(size);
    sg_list = &entry;
    caller = awaiting.address();
    now = stage::queued;
    fiber_ = &chain;
    chain.request = static_cast<request *>(this);
    if (kind != verb::receive) on.bytes_queued += size;
    if (needs_receive(kind)) on.signal_pending();
    if (!on.append(*this)) [[likely]]
      return true;
    if (completions.is_quiet()) return on.post_alone(*this);
    completions.mark_dirty(on, kind == verb::receive);
    return true;
  }

  // Throws its failure.
  VERBENA_DETAIL_INLINE void finish() {
    if (status != outcome::ok) [[unlikely]] {
      conclude_or_throw();
    } else {
      fiber_->request = nullptr;
    }
    now = stage::over;
  }
  std::optional<error> failure() { return status != outcome::ok ? conclude() : std::nullopt; }
  // For a frame that is being destroyed, while the memory still lives.
  VERBENA_DETAIL_INLINE void abandon() noexcept {
    if (now >= stage::queued) [[unlikely]]
      take_back();
  }

  VERBENA_DETAIL_INLINE std::optional<std::uint32_t> immediate() const {
    if ((completion.wc_flags & IBV_WC_WITH_IMM) == 0) return std::nullopt;
    return completion.imm_data;
  }
  receipt to_receipt() const;

 private:
  VERBENA_DETAIL_INLINE bool is_sound() const {
    if (given > form::unregistered || now != stage::idle || passes_remote_end() || awaits_reads())
      return false;
    return !is_atomic(what) ||
           (queue->has_atomics && length == atomic_size && wr.atomic.remote_addr % atomic_size == 0);
  }

  // A detour's status is not ok, so that finish() has one thing to ask.
  bool start_detour(std::coroutine_handle<> awaiting, fiber &chain);
  std::optional<error> conclude();
  void conclude_or_throw();
  void take_back() noexcept;

  fiber *fiber_;
  union {
    task<void> detour_;
  };
};

template <class Kept>
struct keeper {
  // The bytes of a string or an array move with it, so they are found only when it is awaited.
  static constexpr bool moves_bytes = !std::same_as<Kept, nothing_kept> && !std::same_as<Kept, kept_region>;

  template <class Buffer>
  VERBENA_DETAIL_INLINE keeper(std::in_place_t /*tag*/, Buffer &&local) : kept(std::forward<Buffer>(local)) {}

  keeper(keeper const &) = default;
  keeper(keeper &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~keeper() = default;

  [[no_unique_address]] Kept kept;
};

// An operation with whatever it keeps of its buffer. That comes first, since taking it makes a compiler
// forget what it has stored.
template <class Derived, class Kept>
class keeping : public awaiter<keeping<Derived, Kept>>, keeper<Kept>, protected operation {
 public:
  template <class Promise>
  VERBENA_DETAIL_INLINE bool await_suspend(std::coroutine_handle<Promise> awaiting) {
    return suspend_in(awaiting, fiber_or_none(awaiting));
  }
  bool suspend(std::coroutine_handle<> awaiting, fiber *chain) {
    return suspend_in(awaiting, chain != nullptr ? *chain : fiber::none);
  }
  std::optional<error> take_failure() { return failure(); }

 private:
  friend Derived;
  template <class, class>
  friend class keeping;

  template <class Buffer, class... Rest>
  VERBENA_DETAIL_INLINE keeping(Buffer &&local, queue_tail &on, verb kind, Rest const &...rest)
      : keeper<Kept>(std::in_place, std::forward<Buffer>(local)),
        // NOLINTNEXTLINE(bugprone-use-after-move): what has been moved is found in the keeper.
        operation(on, kind, found_in(static_cast<keeper<Kept> &>(*this), local), rest...) {}
  template <class Other>
  keeping(keeping<Other, Kept> &&other) noexcept  // NOLINT(bugprone-use-after-move)
      : keeper<Kept>(static_cast<keeper<Kept> &&>(other)), operation(other) {}
  keeping(keeping const &) = default;
  keeping(keeping &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~keeping() { abandon(); }

  VERBENA_DETAIL_INLINE static memory found_in(keeper<Kept> const &own, auto const &local) {
    if constexpr (keeper<Kept>::moves_bytes) return memory_of(own.kept);
    return memory_of(local);
  }
  VERBENA_DETAIL_INLINE bool suspend_in(std::coroutine_handle<> awaiting, fiber &chain) {
    if constexpr (keeper<Kept>::moves_bytes) use(memory_of(this->kept));
    return start(awaiting, chain);
  }
};

// What a request can be marked with. Each allows those before it.
enum class marks : std::uint8_t { none, fenced, solicited, returning };

template <class Kept, marks Allowed>
class [[nodiscard]] sending : public keeping<sending<Kept, Allowed>, Kept> {
 public:
  template <class Buffer, class... Rest>
  VERBENA_DETAIL_INLINE sending(Buffer &&local, queue_tail &on, verb kind, Rest const &...rest)
      : sending::keeping(std::forward<Buffer>(local), on, kind, rest...) {}
  template <marks More>
    requires(More > Allowed && Allowed != marks::none)
  sending(sending<Kept, More> &&other) noexcept : sending::keeping(std::move(other)) {}
  sending(sending const &) = default;
  sending(sending &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~sending() = default;

  // clang-format off
  /// Keeps it from starting before the reads and atomics ahead of it have ended.
  sending fenced() && requires(Allowed >= marks::fenced) { return std::move(fenced()); }
  /// Marks a send, or a write with immediate, to wake a peer whose CQ wakes only for solicited messages.
  sending solicited() && requires(Allowed >= marks::solicited) { return std::move(solicited()); }
  /// The same for one that has a name.
  sending &fenced() & requires(Allowed >= marks::fenced) { return with(IBV_SEND_FENCE); }
  sending &solicited() & requires(Allowed >= marks::solicited) { return with(IBV_SEND_SOLICITED); }

  /// Has a send with no immediate end the loan, after the reads before it. A window's key is dead by the
  /// time the peer receives the message; for any other grant this is a plain send.
  sending returning(remote_grant const &borrowed) && requires(Allowed == marks::returning) {
    this->give_back(borrowed);
    return std::move(*this);
  }
      // clang-format on

      VERBENA_DETAIL_INLINE std::size_t await_resume() {
    this->finish();
    return this->length;
  }

 private:
  sending &with(unsigned flag) {
    this->send_flags |= flag;
    return *this;
  }
};

template <class Kept, bool GivesReceipt = false>
class [[nodiscard]] receiving : public keeping<receiving<Kept, GivesReceipt>, Kept> {
 public:
  template <class Buffer>
  VERBENA_DETAIL_INLINE receiving(Buffer &&local, queue_tail &on, bool from_anyone = false)
      : receiving::keeping(std::forward<Buffer>(local), on, verb::receive) {
    this->is_unusual = from_anyone;
  }
  template <bool Other>
    requires(GivesReceipt && !Other)
  explicit receiving(receiving<Kept, Other> &&plain) : receiving::keeping(std::move(plain)) {}
  receiving(receiving const &) = default;
  receiving(receiving &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~receiving() = default;

  /// The same receive, giving a `receipt`.
  receiving<Kept, true> with_receipt() && { return receiving<Kept, true>(std::move(*this)); }

  VERBENA_DETAIL_INLINE auto await_resume() {
    this->finish();
    if constexpr (GivesReceipt) {
      return this->to_receipt();
    } else {
      return std::pair(std::size_t{this->completion.byte_len}, this->immediate());
    }
  }
};

}  // namespace verbena::detail
