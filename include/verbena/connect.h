#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <verbena/qp.h>

namespace verbena {

/// Names an object that a `std::shared_ptr` holds, without holding it.
template <class T>
class borrowed {
 public:
  borrowed() = default;
  borrowed(std::shared_ptr<T> const &held) : object_(held.get()) {}
  borrowed(std::shared_ptr<T> &&) = delete;  // It would be gone before it was used.

  std::shared_ptr<T> share() const { return object_ != nullptr ? object_->shared_from_this() : nullptr; }

 private:
  T *object_ = nullptr;
};

/// For `connect` and `listen`, which copy what it refers to before they return. It owns nothing, because
/// g++ 12 destroys the members of a braced temporary twice when it is part of a `co_await` expression.
struct connection_options {
  static constexpr std::size_t max_user_data = 65536;

  /// Given to the peer, which finds it in `qp::user_data()`.
  std::span<std::uint8_t const> user_data;

  /// By default the device that has the connection's own address, or else the first whose port is active.
  std::string_view device;
  /// By default any.
  std::uint16_t device_port = 0;

  /// By default one for each device, shared by the whole process. Giving any of these three chooses its
  /// device.
  borrowed<verbena::pd> pd;
  /// By default one for each device and loop.
  borrowed<verbena::cq> cq;
  borrowed<verbena::srq> srq;
  qp_options qp;

  /// For one connection, from start to finish.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  /// A listener keeps this many handshakes, dropping the oldest, and as many connections that await `accept`.
  std::size_t backlog = 1024;
};

namespace detail {

class open_listener;

}  // namespace detail

/// Accepts connections in the background, on the loop that made it, until it is destroyed.
class listener {
 public:
  explicit listener(std::unique_ptr<detail::open_listener> opened);
  listener(listener &&other) noexcept;
  listener &operator=(listener &&other) noexcept;
  ~listener();

  /// The next connection, ready for use. A client's bad handshake never comes out of here, but a failure of
  /// this end does, and the listener goes on. Cancelling it loses no connection.
  task<std::shared_ptr<qp>> accept();

  /// Tells why each client was turned away. It is called on the listener's loop, as a job of its own.
  void on_refusal(std::function<void(error const &)> callback);

  /// Where it listens, as `connect` takes it. Useful after asking for port 0.
  std::string address() const;
  std::uint16_t port() const;

 private:
  std::unique_ptr<detail::open_listener> inside_;
};

/// `address` is `host:port`, `[v6]:port`, or `:port` for every address of this host. Port 0 picks a free one.
task<listener> listen(std::string_view address, connection_options const &options = {});

/// `address` is `host:port`, `[v6]:port`, or `:port` for this host. Each address of a name is tried in turn.
/// Cancelling it leaves nothing behind.
task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options = {});

}  // namespace verbena
