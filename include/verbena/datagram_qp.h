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

  std::span<std::byte> bytes() const { return slice().bytes(); }
  std::string_view text() const { return whole_.text().substr(header_size); }
  /// The same bytes as registered memory, for sending them on without a copy.
  local_slice slice() const { return whole_.slice().slice(header_size); }
  std::optional<std::uint32_t> immediate() const { return whole_.immediate(); }
  std::uint32_t sender_qp_num() const { return sender_.qp_num; }

 private:
  friend class datagram_qp;
  datagram(message whole, detail::sender from) : whole_(std::move(whole)), sender_(from) {}

  message whole_;
  detail::sender sender_;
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
};

/// An unreliable datagram QP: it talks to any number of others, and a datagram may be dropped without a word.
/// Buffers, threads, errors and cancelling are as for `qp`.
class datagram_qp {
 public:
  class receiving;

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
  qp::send_awaitable send(destination const &to, void const *buffer, std::size_t length) {
    return aimed<qp::send_awaitable>(to, detail::unregistered{buffer, length});
  }
  qp::send_awaitable send(destination const &to, std::shared_ptr<local_mr> buffer) {
    return aimed<qp::send_awaitable>(to, std::move(buffer));
  }
  qp::transfer send(destination const &to, local_slice const &buffer) {
    return aimed<qp::transfer>(to, buffer);
  }
  qp::transfer send(destination const &to, qp::slices buffers) { return aimed<qp::transfer>(to, buffers); }

  /// The same, with four more bytes, which travel unchanged.
  qp::send_awaitable send_with_imm(destination const &to, void const *buffer, std::size_t length,
                                   std::uint32_t imm) {
    return aimed<qp::send_awaitable>(to, detail::unregistered{buffer, length}, imm);
  }
  qp::send_awaitable send_with_imm(destination const &to, std::shared_ptr<local_mr> buffer,
                                   std::uint32_t imm) {
    return aimed<qp::send_awaitable>(to, std::move(buffer), imm);
  }
  qp::transfer send_with_imm(destination const &to, local_slice const &buffer, std::uint32_t imm) {
    return aimed<qp::transfer>(to, buffer, imm);
  }
  qp::transfer send_with_imm(destination const &to, qp::slices buffers, std::uint32_t imm) {
    return aimed<qp::transfer>(to, buffers, imm);
  }

  /// Gives the next `datagram`. Cancelling it loses nothing.
  receiving receive();

  /// As `qp::close`. Destroying it does the same in the background.
  task<void> close();

  std::shared_ptr<pd> const &pd_ptr() const;
  std::uint32_t qp_num() const;
  /// Null once it is closed. Posting through it is unsupported.
  ibv_qp *native_handle() const;

 private:
  template <class Sending, class Memory>
  Sending aimed(destination const &to, Memory &&buffer, std::optional<std::uint32_t> imm = std::nullopt) {
    Sending sending(*sends_, imm ? detail::verb::send_with_imm : detail::verb::send,
                    std::forward<Memory>(buffer), imm.value_or(0));
    sending.address(to);
    return sending;
  }

  class path_cache;

  std::shared_ptr<detail::queue_pair> inside_;
  detail::operation_queue *sends_;
  detail::operation_queue *receives_;
  std::unique_ptr<path_cache> paths_;
  std::uint32_t qkey_;
};

/// What `datagram_qp::receive` gives, to be awaited.
class [[nodiscard]] datagram_qp::receiving final : public detail::awaiter<receiving>, detail::operation {
 public:
  receiving(receiving const &) = default;
  receiving(receiving &&) noexcept = default;
  ~receiving() { abandon(); }

  using operation::suspend;
  datagram await_resume() { return {take_message(), more().sender}; }

 private:
  friend datagram_qp;
  explicit receiving(detail::operation_queue &on)
      : operation(on, detail::verb::receive, detail::form::message) {}
};

inline datagram_qp::receiving datagram_qp::receive() { return receiving(*receives_); }

}  // namespace verbena
