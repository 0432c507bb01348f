#pragma once

#include <verbena/channel.h>
#include <verbena/connect.h>
#include <verbena/event.h>
#include <verbena/rpc/method.h>

namespace verbena::rpc {

/// For `rpc::connect`, which copies what it refers to before it returns.
struct client_options {
  /// These four are as in `connection_options`. By default the client has a domain of its own.
  verbena::via via = via::rdma_cm;
  borrowed<verbena::pd> pd;
  qp_options qp;
  std::chrono::milliseconds timeout = std::chrono::seconds(10);

  /// How long calls wait for a lost connection to come back. It is tried at once, and then after pauses that
  /// double from 10 ms to 1 s.
  std::chrono::milliseconds reconnect_for = std::chrono::seconds(10);
  /// How many connections one call may try: an idempotent one that was lost, or any that did not run.
  unsigned attempts = 3;
};

/// Memory that is lent to the server until a call ends. It is of the client's domain, or else has the key 0
/// and is registered for the call.
struct bulk {
  local_slice into;  ///< For `call::push` to fill.
  local_slice from;  ///< For `call::pull` to read.
};

}  // namespace verbena::rpc

namespace verbena::detail {

class client_core;
class client_link;

// One call, without its types. A plain one is sent by its await and resumed by its reply. Whatever else
// becomes of it is a detour, which may begin half way. The members are public to the client.
class outgoing_call : public waiter {
 public:
  enum class stage : std::uint8_t { idle, sent, answered };
  // Why it failed, as far as trying it again goes.
  enum class setback : std::uint8_t { final, did_not_run, lost };

  template <class Request, class Reply>
  VERBENA_DETAIL_INLINE outgoing_call(client_core &through, rpc::method<Request, Reply> const &called,
                                      rpc::bulk const &memory)
      : client(through),
        name(called.name),
        method(called.id),
        types(signature_of<Request, Reply>()),
        lent{copy_of(memory.into), copy_of(memory.from)},
        repeats(called.repeats) {}
  outgoing_call(outgoing_call &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~outgoing_call() {
    if (plain_on != nullptr) [[unlikely]]
      abandon();
  }

  bool start(std::coroutine_handle<> caller, fiber *chain);
  [[noreturn]] void refuse_reply(undecodable const &cause) const;
  bool has_bulk() const { return (lent.into.length() | lent.from.length()) != 0; }
  // `how` follows "a call of NAME".
  void fail(error const &cause, std::string_view how, setback kind = setback::final);
  // For anything but the reply to a plain call.
  void wake();

  using waiter::end_wait;

  client_core &client;
  std::string_view name;
  std::uint64_t method;
  signature const &types;
  rpc::bulk lent;
  std::span<std::byte const> request;
  std::span<std::byte const> reply;  // in the reader's frame, or else in `kept`
  client_link *plain_on = nullptr;   // while it waits there, and no detour has begun
  event *news = nullptr;             // while a detour has it on a link
  call_count count;
  std::uint32_t id = 0;
  rpc::repeat repeats;
  stage now = stage::idle;
  setback why = setback::final;
  std::vector<std::byte> kept;
  std::optional<error> failure;
  std::optional<task<void>> detour;

 private:
  void run() override;
  void cancel(std::errc /*reason*/) override { wake(); }
  void abandon() noexcept;
};

template <class Request, class Reply>
class [[nodiscard]] calling final : public awaiter<calling<Request, Reply>> {
  using codec = rpc::codec<value_t<Request>>;

 public:
  calling(client_core &through, rpc::method<Request, Reply> const &called, value_t<Request> &&request,
          rpc::bulk const &lent)
      : request_(std::move(request)), call_(through, called, lent) {}

  bool suspend(std::coroutine_handle<> caller, fiber *chain) {
    call_.request = bytes_of_encoded(encoded_.emplace(codec::encode(request_)));
    return call_.start(caller, chain);
  }
  std::optional<error> take_failure() { return call_.detour ? call_.detour->take_failure() : std::nullopt; }
  VERBENA_DETAIL_INLINE Reply await_resume() try {
    if (call_.detour) [[unlikely]]
      call_.detour->await_resume();
    return static_cast<Reply>(decoded<Reply>(call_.reply));
  } catch (undecodable const &cause) {
    call_.refuse_reply(cause);
  }

 private:
  value_t<Request> request_;
  std::optional<std::remove_cvref_t<decltype(codec::encode(request_))>> encoded_;
  outgoing_call call_;
};

}  // namespace verbena::detail

namespace verbena::rpc {

/// One server's caller. It belongs to the loop that connected it, where it is fastest, and ends with that
/// loop. Any number of tasks may call at once, on any loops while that one runs.
class client {
 public:
  /// @cond
  explicit client(std::shared_ptr<detail::client_core> core) : core_(std::move(core)) {}
  /// @endcond

  client(client &&other) noexcept = default;
  client &operator=(client other) noexcept {
    std::swap(core_, other.core_);
    return *this;
  }
  /// From any thread. Calls that are under way give `errc::closed`.
  ~client();

  /// Gives the reply. It first waits for a connection, and for room among the server's limits.
  /// - **Buffers:** the request is kept, and the client must live until this is awaited. Bulk memory must
  ///   live until this ends, and the server cannot touch it after that, whatever has become of it.
  /// - **Errors:** `errc::unknown_method`, `wrong_type`, `too_long` and `handler_failed` fail this call
  ///   alone. A lost connection gives its failure. `may_have_taken_effect()` tells whether the handler may
  ///   have run.
  /// - **Cancelling:** cancels the handler too, and ends at once. With a grant it first gives the server
  ///   `qp_options::grace` to let go.
  template <class Request, class Reply>
  detail::calling<Request, Reply> call(method<Request, Reply> const &called,
                                       std::type_identity_t<value_t<Request>> request,
                                       bulk const &lent = {}) {
    return {*core_, called, std::move(request), lent};
  }
  /// The same for a method that takes nothing.
  template <class Reply>
  detail::calling<void, Reply> call(method<void, Reply> const &called, bulk const &lent = {}) {
    return {*core_, called, {}, lent};
  }

  /// It stays the same when the client reconnects.
  std::shared_ptr<pd> const &pd_ptr() const;
  /// Of each method that has been called, by name. From any thread.
  std::vector<method_stats> stats() const;

 private:
  std::shared_ptr<detail::client_core> core_;
};

/// Tries once. Its errors are those of `verbena::connect`, and `errc::bad_handshake` if the peer serves no
/// calls of this version.
task<client> connect(std::string_view address, client_options const &options = {});

}  // namespace verbena::rpc
