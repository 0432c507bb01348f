#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include <verbena/detail/channel_wait.h>
#include <verbena/qp.h>
#include <verbena/result.h>
#include <verbena/task.h>

namespace verbena {

/// Each end states these, and the smaller of each holds in both directions.
struct channel_options {
  /// The longest message, in bytes.
  std::size_t longest = std::size_t{64} << 20;
  /// The size of a frame, which holds one message, many short ones, or a part of one. From 64 bytes to 1 MiB;
  /// lowered to what the port can send, and to an SRQ's `message_size`.
  std::size_t small = 8192;
  /// How many frames a writer may be ahead of its reader. From 1 to 4096; lowered to half of the QP's receive
  /// depth, and to what its CQ can hold.
  std::uint32_t window = 16;
};

/// One of the buffers that a channel gathers into a message: a `local_slice`, a span of bytes, or text. It is
/// no temporary that owns its bytes, which a spawned send would outlive.
template <class Given>
concept message_piece =
    requires(Given const &bytes) { detail::piece_of(bytes); } && !detail::must_be_kept<Given>;

/// Messages of any size over a connection, in order and in bounded memory. A slow reader slows the writer.
///
/// Any number of tasks may send and receive at once, on any loops, and those of one loop are served in the
/// order in which they began. It is fastest on the loop that drives its QP's CQ. The channel must live until
/// an operation is awaited.
class channel {
 public:
  class message;
  class messages;
  class sending;
  template <std::size_t Count>
  class gathering;
  template <class Taken>
  class taking;
  using receiving = taking<message>;
  class receiving_into;

  /// Ends once the peer has opened its end too. The channel takes over the QP's sends and receives, which
  /// must complete into one CQ. Reads, writes and atomics on the QP stay yours.
  /// - **Errors:** `EINVAL` for options or a QP that will not do, and then the QP is untouched.
  ///   `errc::bad_handshake` if the peer is no channel of this version.
  /// - **Cancelling:** closes the QP.
  static task<channel> open(std::shared_ptr<qp> connection, channel_options options = {});

  channel(channel &&other) noexcept = default;
  channel &operator=(channel other) noexcept {
    std::swap(impl_, other.impl_);
    std::swap(head_, other.head_);
    return *this;
  }
  /// From any thread. Closes the QP at once: what is pending gives `errc::closed`, messages on their way may
  /// be lost, and the peer sees a failure unless `close()` came first.
  ~channel();

  /// Waits for room in the window. A message of up to `longest_copied()` bytes has then been copied and
  /// posted; those that become ready in one turn share a frame. A larger one is lent to the peer, and its
  /// send ends when the peer has read it.
  /// - **Buffer:** must live, unchanged, until this ends. The peer cannot read it after that.
  /// - **Errors:** `errc::too_long` leaves the channel alone. `errc::peer_closed` once the peer has closed.
  /// - **Cancelling:** sends nothing, and the channel lives. A large message that has been offered is
  ///   withdrawn, and the peer has `qp_options::grace` to answer. If it has read it, the send succeeds; if it
  ///   is silent, the error says that it may have taken effect.
  sending send(std::span<std::byte const> bytes);
  sending send(std::span<std::uint8_t const> bytes);
  sending send(std::string_view text);
  /// Registered memory spares a large message its registration.
  sending send(local_slice const &bytes);
  /// A temporary string or container is kept until the send has ended, so that this may be spawned.
  template <detail::owned_bytes Bytes>
  task<void> send(Bytes &&bytes) {
    return keeping({impl_, head_}, purpose::send, std::forward<Bytes>(bytes));
  }
  /// One message from several buffers, such as a header and its payload. A large payload is not copied.
  template <message_piece... Pieces>
    requires(sizeof...(Pieces) > 1)
  gathering<sizeof...(Pieces)> send(Pieces &&...pieces) {
    return {*head_, purpose::send, {detail::piece_of(pieces)...}};
  }
  /// The same from a list, which must live as long as its buffers.
  template <detail::list_of_slices List>
    requires(!detail::must_be_kept<List>)
  sending send(List &&pieces);

  /// Posts a message that fits inline now, if no frame is in flight, and otherwise does nothing. Tells which.
  template <message_piece... Pieces>
    requires(sizeof...(Pieces) > 0)
  [[nodiscard]] bool try_send(Pieces &&...pieces) {
    return try_send_alone(std::array{detail::piece_of(pieces)...});
  }

  /// As `send`, but it ends once the message is copied, so that one task can stream. The message leaves when
  /// its frame is full, when the loop turns, or when a `recv` on this channel has to wait.
  template <message_piece... Pieces>
    requires(sizeof...(Pieces) > 0)
  gathering<sizeof...(Pieces)> enqueue(Pieces &&...pieces) {
    return {*head_, purpose::enqueue, {detail::piece_of(pieces)...}};
  }
  template <detail::owned_bytes Bytes>
  task<void> enqueue(Bytes &&bytes) {
    return keeping({impl_, head_}, purpose::enqueue, std::forward<Bytes>(bytes));
  }
  /// The same if that would end at once and succeed, and otherwise nothing. Tells which.
  template <message_piece... Pieces>
    requires(sizeof...(Pieces) > 0)
  [[nodiscard]] VERBENA_DETAIL_INLINE bool try_enqueue(Pieces &&...pieces) {
    return head_->try_pack(detail::current_reactor(), std::array{detail::piece_of(pieces)...}) ||
           try_new_frame(std::array{detail::piece_of(pieces)...});
  }

  /// Posts what has been enqueued now. It does nothing off the loop that drives the CQ.
  void flush();

  /// Gives the next `message`, or nothing once the peer has closed and all its messages have been taken.
  /// - **Errors:** the channel's failure, after the messages that had arrived. `errc::peer_lost` if the peer
  ///   went away without closing.
  /// - **Cancelling:** ends it at once. No message is lost, and the channel lives.
  receiving recv();

  /// The same, but gives all the `messages` that share the next one's frame, and copies none.
  taking<messages> recv_many();

  /// As `recv()`, into the caller's memory, and gives the message's length.
  /// - **Buffer:** must live until this ends.
  /// - **Errors:** also `errc::too_long` if the message does not fit. It stays for the next `recv`.
  /// - **Cancelling:** if a large message is already being read into the buffer, waits for the device and
  ///   gives that message. Either way none is lost, and the channel lives.
  receiving_into recv(std::span<std::byte> into);
  receiving_into recv(local_slice const &into);

  /// Refuses new sends, waits until the earlier ones and a mark of their end have reached the peer, and
  /// closes the QP. Messages that this end has not taken are dropped.
  /// - **Errors:** the channel's failure. `errc::peer_closed` if the peer closed without having taken every
  ///   message. If both ends close, the sends that still wait give that too.
  /// - **Cancelling:** closes the QP at once, as the destructor does.
  task<void> close();

  /// What was settled with the peer.
  channel_options const &limits() const;
  /// The longest message that this end copies: by default 64 KiB. It is half a window of frames, but no more
  /// than that, and one frame at least.
  std::size_t longest_copied() const;
  std::shared_ptr<qp> const &qp_ptr() const;

 private:
  friend detail::impl_access;
  using purpose = detail::channel_wait::purpose;

  template <class Kept>
  static task<void> keeping(std::shared_ptr<detail::channel_head> head, purpose kind, Kept kept);
  bool try_send_alone(detail::pieces all);
  bool try_new_frame(detail::pieces all);

  explicit channel(std::shared_ptr<detail::channel_core> core);

  std::shared_ptr<detail::channel_core> impl_;
  detail::channel_head *head_;
};

/// A message in a buffer of the library's, which goes back to its pool when this is destroyed. It may outlive
/// its channel, and move to another thread.
class channel::message {
 public:
  message(message &&other) noexcept
      : buffer_(std::move(other.buffer_)), length_(std::exchange(other.length_, 0)) {}
  message &operator=(message &&other) noexcept {
    length_ = std::exchange(other.length_, 0);
    buffer_ = std::move(other.buffer_);
    return *this;
  }

  std::size_t length() const { return length_; }
  /// Aligned to 64 bytes.
  std::span<std::byte> bytes() const VERBENA_DETAIL_VIEW { return slice().bytes(); }
  std::string_view text() const VERBENA_DETAIL_VIEW {
    return {static_cast<char const *>(slice().addr()), length_};
  }
  /// The same bytes as registered memory.
  local_slice slice() const VERBENA_DETAIL_VIEW {
    return {buffer_.slice().addr(), length_, buffer_.slice().lkey()};
  }

 private:
  friend receiving;
  explicit message(detail::delivery &&taken)
      : buffer_(std::move(taken.buffer)), length_(taken.bytes.size()) {}
  detail::delivery release() {
    auto const content = bytes();
    return {std::move(buffer_), content};
  }

  detail::pooled buffer_;
  std::size_t length_;
};

/// One or more messages, in order, in the buffer that they came in. It is a range of spans of bytes, which
/// have no alignment. Like a `message`, it may outlive its channel and move to another thread.
class channel::messages {
 public:
  /// An input iterator.
  class iterator {
   public:
    using value_type = std::span<std::byte const>;
    using difference_type = std::ptrdiff_t;

    value_type operator*() const { return current_; }
    iterator &operator++() {
      if (--left_ != 0) current_ = detail::first_record({current_.end(), detail::length_size});
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return left_ == 0; }

   private:
    friend messages;
    value_type current_;
    std::size_t left_ = 0;
  };

  std::size_t size() const { return taken_.buffer ? taken_.count() : 0; }
  iterator begin() const VERBENA_DETAIL_VIEW {
    iterator first;
    first.left_ = size();
    first.current_ = size() != 0 ? taken_.front() : iterator::value_type();
    return first;
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend taking<messages>;
  explicit messages(detail::delivery &&taken) : taken_(std::move(taken)) {}
  detail::delivery release() { return std::move(taken_); }

  detail::delivery taken_;
};

/// What `channel::send` gives, to be awaited.
class [[nodiscard]] channel::sending final : public detail::awaiter<sending>, detail::channel_wait {
 public:
  sending(sending &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~sending() = default;

  VERBENA_DETAIL_INLINE bool suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
    return gathered.empty() ? start_sending({&bytes, 1}, caller, chain)
                            : start_frame(gathered, caller, chain);
  }
  using channel_wait::take_failure;
  VERBENA_DETAIL_INLINE void await_resume() { conclude(); }

 private:
  friend channel;
  friend detail::channel_core;
  VERBENA_DETAIL_INLINE sending(detail::channel_head &on, purpose kind, local_slice const &one,
                                detail::pieces many = {})
      : channel_wait(on, kind, one) {
    gathered = many;
  }
};

/// What `channel::enqueue` and a `send` of several buffers give, to be awaited.
template <std::size_t Count>
class [[nodiscard]] channel::gathering final
    : public detail::awaiter<gathering<Count>>,
      std::array<local_slice, Count>,  // A detour may refer to these.
      detail::channel_wait {
  using array = std::array<local_slice, Count>;

 public:
  gathering(gathering &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~gathering() = default;

  VERBENA_DETAIL_INLINE bool suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
    return start_sending(static_cast<array &>(*this), caller, chain);
  }
  using channel_wait::take_failure;
  VERBENA_DETAIL_INLINE void await_resume() { conclude(); }

 private:
  friend channel;
  VERBENA_DETAIL_INLINE gathering(detail::channel_head &on, purpose kind, array const &all)
      : array(all), channel_wait(on, kind) {}
};

/// What `channel::recv()` and `recv_many()` give, to be awaited.
template <class Taken>
class [[nodiscard]] channel::taking final : public detail::awaiter<taking<Taken>>, detail::channel_wait {
 public:
  taking(taking &&) noexcept = default;
  VERBENA_DETAIL_INLINE ~taking() = default;

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
    return start_receiving(caller, chain);
  }
  VERBENA_DETAIL_INLINE std::optional<Taken> await_resume() {
    conclude();
    if (!taken) return std::nullopt;
    return Taken(std::move(*taken));
  }
  using channel_wait::take_failure;
  auto undoer() const {
    return [into = weak_core()](std::optional<Taken> &given) {
      return !given || put_back(into, given->release());
    };
  }

 private:
  friend channel;
  VERBENA_DETAIL_INLINE explicit taking(detail::channel_head &on)
      : channel_wait(on, std::same_as<Taken, message> ? purpose::receive : purpose::receive_many) {}
};

/// What `channel::recv(into)` gives, to be awaited.
class [[nodiscard]] channel::receiving_into final : public detail::awaiter<receiving_into>,
                                                    detail::channel_wait {
 public:
  receiving_into(receiving_into &&) noexcept = default;

  bool suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
    return start_receiving(caller, chain);
  }
  std::optional<std::size_t> await_resume() {
    conclude();
    return taken ? std::optional(taken->bytes.size()) : std::nullopt;
  }
  using channel_wait::take_failure;
  auto undoer() const {
    return [into = weak_core(), range = bytes](std::optional<std::size_t> const &length) {
      return !length || (range.is_host_memory() && put_back(into, {{}, range.bytes().first(*length)}));
    };
  }

 private:
  friend channel;
  receiving_into(detail::channel_head &on, local_slice const &range)
      : channel_wait(on, purpose::receive_into, range) {}
};

inline channel::sending channel::send(local_slice const &bytes) { return {*head_, purpose::send, bytes}; }
inline channel::sending channel::send(std::span<std::byte const> bytes) {
  return send(detail::piece_of(bytes));
}
inline channel::sending channel::send(std::span<std::uint8_t const> bytes) {
  return send(detail::piece_of(bytes));
}
inline channel::sending channel::send(std::string_view text) { return send(detail::piece_of(text)); }
template <detail::list_of_slices List>
  requires(!detail::must_be_kept<List>)
channel::sending channel::send(List &&pieces) {
  return {*head_, purpose::send, {}, pieces};
}

template <class Kept>
task<void> channel::keeping(std::shared_ptr<detail::channel_head> head, purpose kind, Kept kept) {
  auto const sent = co_await as_result(sending(*head, kind, detail::memory_of(kept).range));
  if (!sent) co_yield detail::fail_with(sent.error());
}

inline channel::receiving channel::recv() { return receiving(*head_); }
inline channel::taking<channel::messages> channel::recv_many() { return taking<messages>(*head_); }
inline channel::receiving_into channel::recv(local_slice const &into) { return {*head_, into}; }
inline channel::receiving_into channel::recv(std::span<std::byte> into) {
  return recv(detail::piece_of(into));
}

}  // namespace verbena
