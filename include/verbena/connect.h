#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <verbena/qp.h>

namespace verbena {

/// Names an object that a `std::shared_ptr` holds, without holding it. Assign it that pointer.
template <class T>
class borrowed {
 public:
  borrowed() = default;
  borrowed(std::shared_ptr<T> const &held) : object_(held.get()) {}
  borrowed(std::shared_ptr<T> &&) = delete;  // It would be gone before it was used.

  /// Null if it names nothing. The object must still live.
  std::shared_ptr<T> share() const { return object_ != nullptr ? object_->shared_from_this() : nullptr; }

 private:
  T *object_ = nullptr;
};

/// How the two ends find each other. Both must choose the same.
enum class via : std::uint8_t {
  rdma_cm,  ///< The peer may be any program on librdmacm.
  tcp,      ///< Verbena's own handshake, for fabrics without RDMA CM.
};

/// For `connect` and `listen`, which copy what it refers to before they return. It owns nothing, because
/// g++ 12 destroys the members of a braced temporary twice when it is part of a `co_await` expression.
struct connection_options {
  /// Over TCP, from either end.
  static constexpr std::size_t max_user_data = 65536;
  /// Over RDMA CM, from a client. 6 fewer when an end has to lower the MTU.
  static constexpr std::size_t max_cm_request_data = 56;
  /// The same, from a server.
  static constexpr std::size_t max_cm_reply_data = 196;

  verbena::via via = via::rdma_cm;

  /// Given to the peer, which finds it in `qp::user_data()`. RDMA CM pads it with zeros to its limit.
  std::span<std::uint8_t const> user_data;

  /// By default the device that has the connection's own address, or else the first whose port is active.
  std::string_view device;
  /// By default any.
  std::uint16_t device_port = 0;

  /// By default each connection has its own, so a key given to one peer works for no other. Connections share
  /// this one, or else the `srq`'s. A `pd`, `cq` or `srq` chooses the device, and overrides `device` and
  /// `device_port`.
  borrowed<verbena::pd> pd;
  /// By default one for each device and loop.
  borrowed<verbena::cq> cq;
  /// By default none: each QP has a receive queue of its own.
  borrowed<verbena::srq> srq;
  qp_options qp;

  /// For one connection, from start to finish.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  /// A listener keeps this many handshakes, and as many connections that await `accept`. A client that it
  /// turns away for either limit is told so.
  std::size_t backlog = 1024;
};

/// A client that waits for a listener's answer.
struct connection_request {
  /// As `host:port` or `[v6]:port`.
  std::string peer_address;
  /// Not yet live, so receives can be posted ahead of the first message. `user_data()` is the client's.
  std::shared_ptr<verbena::qp> qp;
  /// The user data for this client. It starts as the listener's.
  std::vector<std::uint8_t> reply;
  /// Setting it turns the client away, with `errc::rejected` and this reason.
  std::optional<std::string> rejection;
};

/// Accepts connections in the background, on the loop that made it, until it is destroyed. That must come
/// before the loop's end.
class listener {
 public:
  /// @cond
  class impl;
  /// @endcond

  listener(listener &&other) noexcept;
  listener &operator=(listener &&other) noexcept;
  ~listener();

  /// The next connection, ready for use. A client's bad handshake never comes out of here, but a failure of
  /// this end does, and the listener goes on unless that is `errc::device_failed`. Cancelling it loses no
  /// connection. It is a task, for any loop.
  detail::returnable<std::shared_ptr<qp>> accept();

  /// Shows each request before it is answered. The callback runs on the listener's loop, and must not destroy
  /// the listener. Receives that it posts or spawns are in place before the client can send. If it throws,
  /// the client is turned away, and `accept` fails with the exception's text, which the client is not told.
  void on_request(std::function<void(connection_request &)> callback);

  /// Tells why each client was turned away. It is called on the listener's loop, as a job of its own.
  void on_refusal(std::function<void(error const &)> callback);

  /// Gives each later connection to the next of these loops in turn, which then drives its CQ. Serve it
  /// there: `qp->loop_ptr()->spawn(serve(qp))`. The loops must run for as long as the listener lives. Call
  /// this on the listener's loop. Throws `EINVAL` for a null loop, or if the listener was given a `cq`.
  void spread_over(std::span<loop *const> loops);

  /// Where it listens, as `connect` takes it. Useful after asking for port 0.
  std::string address() const;
  std::uint16_t port() const;

 private:
  friend detail::impl_access;
  explicit listener(std::unique_ptr<impl> opened);

  std::unique_ptr<impl> impl_;
};

/// A new domain, on the device that would listen on `address` or connect to it. Connections that are given it
/// as `connection_options::pd` share its regions and their keys. It needs no loop, and blocks while a name is
/// looked up. Its usual errors are `errc::bad_address` and `errc::no_device`.
std::shared_ptr<pd> domain_for(std::string_view address);

/// `address` is `host:port`, `[v6]:port`, or `:port` for every address of this host. Port 0 picks a free one.
/// A loopback address serves only this host. Its usual errors are `errc::bad_address`, `errc::no_device` and
/// `EADDRINUSE`.
task<listener> listen(std::string_view address, connection_options const &options = {});

/// `address` is `host:port`, `[v6]:port`, or `:port` for this host. Each address of a name is tried in turn.
/// Cancelling it leaves nothing behind. Its usual errors are `errc::bad_address`, `errc::no_device`,
/// `errc::rejected`, `ECONNREFUSED` and `ETIMEDOUT`.
task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options = {});

/// The same, and calls `prepare` once the server has agreed, with a QP that is not yet live. Receives that it
/// posts or spawns are in place before the server can send. If the connection then fails, the QP is closed.
task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options,
                                  std::function<void(std::shared_ptr<qp> const &)> prepare);

/// @cond
template <std::invocable<std::shared_ptr<qp> const &> Prepare>
  requires(!detail::safe_in_co_await<Prepare>)
task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options,
                                  Prepare &&prepare) {
  static_assert(
      detail::safe_in_co_await<Prepare>,
      "g++ 12 destroys the captures of a lambda in a co_await expression twice: give it a name first");
  return connect(address, options,
                 std::function<void(std::shared_ptr<qp> const &)>(std::forward<Prepare>(prepare)));
}
/// @endcond

}  // namespace verbena
