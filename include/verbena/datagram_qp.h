#pragma once

#include <memory>
#include <span>
#include <vector>

#include <verbena/qp.h>

namespace verbena {

/// The way to one port of the fabric, for the datagram QPs of one domain.
class address_handle {
 public:
  /// For attributes from elsewhere, such as RDMA CM. `datagram_qp::resolve` makes its own.
  address_handle(std::shared_ptr<pd> domain, ibv_ah_attr const &attributes);
  address_handle(address_handle const &) = delete;
  ~address_handle();

  ibv_ah *native_handle() const;

 private:
  struct parts;
  std::unique_ptr<parts> parts_;
};

/// Where a datagram goes, from `datagram_qp::resolve` or `sender_of`.
struct destination {
  std::shared_ptr<address_handle> path;
  std::uint32_t qp_num = 0;
  std::uint32_t qkey = 0;
};

/// A datagram in a buffer of the library's, without the routing header that the device put before it.
class datagram {
 public:
  /// The bytes of that routing header.
  static constexpr std::size_t header_size = sizeof(ibv_grh);

  /// @cond
  explicit datagram(message whole) : whole_(std::move(whole)) {}
  /// @endcond

  std::span<std::byte> bytes() const VERBENA_DETAIL_VIEW { return slice().bytes(); }
  std::string_view text() const VERBENA_DETAIL_VIEW { return whole_.text().substr(header_size); }
  /// The same bytes as registered memory, for sending them on without a copy.
  local_slice slice() const VERBENA_DETAIL_VIEW { return whole_.slice().slice(header_size); }
  std::optional<std::uint32_t> immediate() const { return whole_.immediate(); }
  std::uint32_t sender_qp_num() const;

 private:
  friend class datagram_qp;

  message whole_;
};

/// What is left unset gets a default that fits the device.
struct datagram_options {
  /// Only datagrams that give this key are received. The default is RDMA CM's.
  std::uint32_t qkey = 0x01234567;
  /// Receives kept posted, from 1 to the device's limit. A datagram that finds none is dropped.
  std::uint32_t ahead = 64;
  /// As `qp_options::send_depth`.
  std::optional<std::uint32_t> send_depth;
  /// As `qp_options::inline_size`.
  std::optional<std::uint32_t> inline_size;
  /// By default that of `device::preferred_gid`.
  std::optional<int> gid_index;
  /// As in `qp_options`. Unless they are set, a reply by `sender_of` takes its datagram's traffic class, and
  /// on InfiniBand its service level.
  std::optional<std::uint8_t> traffic_class;
  std::optional<std::uint8_t> service_level;
  std::optional<std::uint16_t> pkey_index;
};

/// An unreliable datagram QP: it talks to any number of others, and a datagram may be dropped without a word.
/// Buffers, threads, errors and cancelling are as for `qp`.
class datagram_qp {
  // It keeps its destination's address handle, and so converts to no other operation's type.
  template <class Kept>
  class [[nodiscard]] sending : destination, public detail::sending<Kept, detail::marks::none> {
   public:
    template <class Buffer>
    sending(destination const &to, Buffer &&local, detail::queue_tail &on, detail::verb kind,
            std::uint32_t imm)
        : destination(to),
          detail::sending<Kept, detail::marks::none>(std::forward<Buffer>(local), on, kind, remote_mr(),
                                                     imm) {}

    sending solicited() && {
      this->send_flags |= IBV_SEND_SOLICITED;
      return std::move(*this);
    }

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> awaiting) {
      return suspend(awaiting, detail::fiber_of(awaiting));
    }
    bool suspend(std::coroutine_handle<> awaiting, detail::fiber *chain) {
      aim(*this, *this);
      return detail::sending<Kept, detail::marks::none>::suspend(awaiting, chain);
    }
  };

 public:
  /// It can receive as soon as this returns.
  datagram_qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> const &completions,
              datagram_options const &options = {});
  datagram_qp(datagram_qp const &) = delete;
  ~datagram_qp();

  /// The longest datagram: the port's MTU.
  std::size_t max_size() const;

  /// What a sender needs: a QP's format, with the Q_Key in the place of the PSN, and no user data.
  std::vector<std::uint8_t> serialize() const;
  /// Reads that. Throws `errc::bad_address` if it is anything else.
  destination resolve(std::span<std::uint8_t const> serialized);
  destination resolve(std::span<std::byte const> serialized) {
    return resolve(std::span(reinterpret_cast<std::uint8_t const *>(serialized.data()), serialized.size()));
  }
  /// Where a reply goes. A datagram does not carry its sender's Q_Key, so this takes it to be ours.
  destination sender_of(datagram const &received);

  /// Ends when the datagram has left, which says nothing of its arrival. More than `max_size()` is
  /// `errc::too_long`.
  template <buffer Buffer = local_slice>
    requires(!std::same_as<std::remove_cvref_t<Buffer>, layout>)
  auto send(destination const &to, Buffer &&local) {
    return sending<detail::kept_t<Buffer>>(to, std::forward<Buffer>(local), *sends_, detail::verb::send, 0);
  }
  auto send(destination const &to, void const *data, std::size_t length) {
    return send(to, detail::bytes_at(data, length));
  }

  /// The same, with four more bytes, which travel unchanged.
  template <buffer Buffer = local_slice>
    requires(!std::same_as<std::remove_cvref_t<Buffer>, layout>)
  auto send_with_imm(destination const &to, Buffer &&local, std::uint32_t imm) {
    return sending<detail::kept_t<Buffer>>(to, std::forward<Buffer>(local), *sends_,
                                           detail::verb::send_with_imm, imm);
  }
  auto send_with_imm(destination const &to, void const *data, std::size_t length, std::uint32_t imm) {
    return send_with_imm(to, detail::bytes_at(data, length), imm);
  }

  /// A task that gives the next `datagram`. Cancelling it loses nothing.
  detail::returnable<datagram> receive();

  /// As `qp::close`. Destroying it does the same in the background.
  task<void> close();

  std::shared_ptr<pd> const &pd_ptr() const;
  std::uint32_t qp_num() const;
  /// Null once it is closed. Posting through it is unsupported.
  ibv_qp *native_handle() const;

 private:
  static void aim(detail::operation &send, destination const &to);

  class path_cache;

  std::shared_ptr<qp::impl> impl_;
  detail::queue_tail *sends_;
  std::unique_ptr<path_cache> paths_;
  std::uint32_t qkey_;
};

}  // namespace verbena
