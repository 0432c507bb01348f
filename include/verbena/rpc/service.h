#pragma once

#include <functional>

#include <verbena/channel.h>
#include <verbena/connect.h>
#include <verbena/loop.h>
#include <verbena/rpc/method.h>

namespace verbena::detail {

struct incoming_call;
struct service_core;
class session;

}  // namespace verbena::detail

namespace verbena::rpc {

/// What one client may ask of a server. It is told these, and waits for room.
struct client_limits {
  /// In flight, up to 65,536.
  std::uint32_t calls = 256;
  /// Of their requests. None starts while as many of replies are unsent.
  std::size_t bytes = std::size_t{16} << 20;
  /// Request or reply, up to `bytes` and 1 GiB. Bulk data has no limit.
  std::size_t longest = std::size_t{4} << 20;
};

/// For `rpc::listen`, which copies what it refers to before it returns.
struct service_options {
  /// Loops of its own, among which it spreads the clients. With 0, handlers run on the loop that listens.
  unsigned threads = 0;
  client_limits limits;

  /// These five are as in `connection_options`. By default the connections share a new domain.
  verbena::via via = via::rdma_cm;
  borrowed<verbena::pd> pd;
  borrowed<verbena::srq> srq;
  qp_options qp;
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
};

/// A handler's view of its call, which lives until the handler ends.
class call {
 public:
  /// @cond
  void reply(std::span<std::byte const> bytes);
  /// @endcond
  call(call const &) = delete;

  /// Writes into the caller's `bulk::into`, from that offset.
  /// - **Buffer:** must live until this ends, which must be before the handler does.
  /// - **Errors:** `errc::out_of_bounds`, and those of a write. Once the call is cancelled, that error.
  /// - **Cancelling:** stops it within 4 MiB.
  task<void> push(local_slice const &bytes, std::size_t offset = 0);
  task<void> push(std::span<std::byte const> bytes, std::size_t offset = 0) {
    return push(detail::piece_of(bytes), offset);
  }
  /// Fills the buffer from the caller's `bulk::from`, from that offset. Otherwise as `push`.
  task<void> pull(local_slice const &into, std::size_t offset = 0);
  task<void> pull(std::span<std::byte> into, std::size_t offset = 0) {
    return pull(detail::piece_of(into), offset);
  }

  /// The lengths of what the caller has lent.
  std::size_t into_length() const { return lent_[0].length(); }
  std::size_t from_length() const { return lent_[1].length(); }
  /// Whether the caller has given up. Whatever the handler awaits is then cancelled too.
  bool is_cancelled() const;
  /// As `host:port`.
  std::string peer_address() const;

 private:
  friend detail::incoming_call;
  call(detail::session &server, std::array<remote_mr, 2> const &lent) : server_(server), lent_(lent) {}

  detail::session &server_;
  std::array<remote_mr, 2> lent_;
};

}  // namespace verbena::rpc

namespace verbena::detail {

// A handler without its types.
struct any_handler {
  std::string name;
  signature const *types;
  bool awaits;
  // Decodes the request, and replies or throws, or gives the task that will.
  std::function<std::optional<task<void>>(std::span<std::byte const>, rpc::call &)> start;
};

// Passes what it takes of the request and the call.
template <class Request, class Handler>
decltype(auto) invoke_handler(Handler &handler, value_t<Request> &request, rpc::call &context) {
  if constexpr (std::is_void_v<Request> && std::invocable<Handler &, rpc::call &>) {
    return handler(context);
  } else if constexpr (std::is_void_v<Request>) {
    return handler();
  } else if constexpr (std::invocable<Handler &, value_t<Request>, rpc::call &>) {
    return handler(std::move(request), context);
  } else {
    return handler(std::move(request));
  }
}

// It does not name the handler's type: g++ warns of a frame that holds a lambda with no linkage.
template <class Request, class Reply, class Given>
task<void> answer_later(std::function<Given(value_t<Request> &, rpc::call &)> const &invoke,
                        value_t<Request> request, rpc::call &context) {
  if constexpr (std::is_void_v<Reply>) {
    co_await invoke(request, context);
    context.reply({});
  } else {
    Reply const value = co_await invoke(request, context);
    context.reply(bytes_of_encoded(rpc::codec<Reply>::encode(value)));
  }
}

}  // namespace verbena::detail

namespace verbena::rpc {

/// A server. It must be destroyed on the loop that made it, after `serve` has ended.
class service {
 public:
  /// @cond
  explicit service(std::shared_ptr<detail::service_core> core) : core_(std::move(core)) {}
  /// @endcond
  service(service &&other) noexcept = default;
  service &operator=(service &&other) noexcept = default;

  /// `handler` takes the request, and may take a `call &` after it. It gives the reply, or a task of it. With
  /// `threads`, it runs on several at once. What it throws comes back to the caller, with its text.
  /// Throws `EEXIST` for a name that has a handler, and `EBUSY` once `serve` has begun.
  template <class Request, class Reply, class Handler>
  void handle(method<Request, Reply> const &served, Handler handler) {
    auto const invoke = [kept = std::make_shared<Handler>(std::move(handler))](
                            value_t<Request> &request, call &context) -> decltype(auto) {
      return detail::invoke_handler<Request>(*kept, request, context);
    };
    constexpr bool awaits = awaitable<std::invoke_result_t<decltype(invoke), value_t<Request> &, call &>>;
    auto start = [invoke, erased = std::function(invoke)](std::span<std::byte const> encoded, call &context) {
      auto request = detail::decoded<Request>(encoded);
      std::optional<task<void>> work;
      if constexpr (awaits) {
        work = detail::answer_later<Request, Reply>(erased, std::move(request), context);
      } else if constexpr (std::is_void_v<Reply>) {
        invoke(request, context);
        context.reply({});
      } else {
        context.reply(detail::bytes_of_encoded(codec<Reply>::encode(invoke(request, context))));
      }
      return work;
    };
    add(served.id,
        {std::string(served.name), &detail::signature_of<Request, Reply>(), awaits, std::move(start)});
  }

  /// Serves until it is stopped, once. When this ends, so has every handler. A client's failure never comes
  /// out of it. Cancelling it cancels the handlers, and drops the clients.
  task<void> serve();
  /// Stops listening and refuses new calls, which their clients may make elsewhere. `serve` ends when the
  /// calls in flight have been answered; after `drain` they are cancelled. From any thread.
  void stop(clock::duration drain);
  /// Serves until `cue` ends, such as `verbena::signalled(SIGTERM)`, and then stops so.
  template <awaitable Cue>
  task<void> serve_until(Cue cue, clock::duration drain) {
    return serve_until_task(detail::discard(std::move(cue)), drain);
  }

  /// Tells why a client was turned away or dropped, on the loop that serves it. By default a failure of this
  /// end's own, such as the locked-memory limit, is printed to the standard error. `report` must not
  /// throw. Call this before `serve`.
  void on_refusal(std::function<void(error const &)> report);

  /// As `rpc::connect` takes it.
  std::string const &address() const;
  /// Every client's. The server hands out no key of it.
  std::shared_ptr<pd> const &pd_ptr() const;
  /// Of each method, by name. From any thread.
  std::vector<method_stats> stats() const;

 private:
  void add(std::uint64_t id, detail::any_handler const &handler);
  task<void> serve_until_task(task<void> cue, clock::duration drain);

  std::shared_ptr<detail::service_core> core_;
};

/// As `verbena::listen`. Without a `pd` or an `srq`, it blocks while a name is looked up. Clients wait until
/// `serve`.
task<service> listen(std::string_view address, service_options const &options = {});

}  // namespace verbena::rpc
