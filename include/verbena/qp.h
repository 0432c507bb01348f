#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <verbena/completion_status.h>
#include <verbena/cq.h>
#include <verbena/detail/layout_operation.h>
#include <verbena/detail/operation.h>
#include <verbena/grant.h>
#include <verbena/pd.h>
#include <verbena/qp_options.h>
#include <verbena/srq.h>
#include <verbena/task.h>

namespace verbena {
namespace detail {

class queue_pair;

}  // namespace detail

/// A reliable connection. Hold it by `std::shared_ptr`; dropping the last one closes it.
///
/// An operation takes its memory in one of five forms: a pointer and a length (any memory), a whole region,
/// a slice of one, a list of slices, or a `layout`. The first two count in 32 bits. It gives the bytes that
/// it moved.
/// - **Buffer:** must live until the operation ends. The QP must live until it is awaited.
/// - **Thread:** any. It is fastest on the loop that drives the QP's CQ.
/// - **Errors:** `verbena::error`. One from the device fails the QP; one found before posting does not.
/// - **Cancelling:** one that is not yet posted is unlinked. One that is posted fails the QP, and ends when
///   the device has let go of the buffer: with its value, if it completed meanwhile. `receive()` can always
///   be cancelled without harm.
///
/// Before it is awaited, a send or a write with immediate can be made `.solicited()`, to wake a peer whose CQ
/// wakes for nothing else, and a send can be `.returning(borrowed)`, which ends a `remote_grant`. A `recv`
/// that is asked `.with_receipt()` gives a `receipt`, which tells of that.
class qp : public std::enable_shared_from_this<qp> {
  using verb = detail::verb;
  using unregistered = detail::unregistered;

 public:
  /// A gather or scatter list, which must live as long as its buffers. A send or a receive takes up to
  /// `qp_options::entries` slices, and a read or a write any number.
  using slices = std::span<local_slice const>;
  /// Gives the length as a `std::uint32_t`.
  using send_awaitable = detail::send_operation<std::uint32_t>;
  /// Gives a `std::pair` of that and the `std::optional` immediate.
  using recv_awaitable = detail::receive_operation<std::uint32_t>;
  /// Gives the length as a `std::size_t`.
  using transfer = detail::send_operation<std::size_t>;
  /// Gives a `std::pair` of that and the `std::optional` immediate.
  using reception = detail::receive_operation<std::size_t>;
  /// As `transfer`.
  using layout_transfer = detail::send_operation<std::size_t, detail::layout_operation>;
  /// As `reception`.
  using layout_reception = detail::receive_operation<std::size_t, detail::layout_operation>;

  /// What was settled with the peer.
  struct path {
    int gid_index = 0;                ///< In this end's table.
    std::uint32_t mtu = 0;            ///< In bytes.
    std::uint8_t outgoing_reads = 0;  ///< Reads and atomics that this end may have outstanding.
    std::uint8_t incoming_reads = 0;  ///< Those of the peer's that it serves at once.
    std::uint16_t peer_lid = 0;
    std::uint32_t peer_qp_num = 0;
    ibv_gid peer_gid{};
  };

  /// A QP in INIT, to be connected by hand. Its parents must come from one `device` object. Throws `EINVAL`
  /// if they do not, or for an option beyond its limit.
  qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> recv_cq, std::shared_ptr<cq> send_cq,
     std::shared_ptr<srq> shared = nullptr, qp_options const &options = {});
  /// The same, with one CQ for both sides.
  qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> const &both, std::shared_ptr<srq> shared = nullptr,
     qp_options const &options = {})
      : qp(std::move(domain), both, both, std::move(shared), options) {}
  // Without this, a literal null could mean either a CQ or an SRQ.
  qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> const &both, std::nullptr_t,
     qp_options const &options = {})
      : qp(std::move(domain), both, both, nullptr, options) {}

  /// A QP connected to that peer, in RTS. The rest is as for the constructors above.
  template <class... Rest>
  qp(std::uint16_t lid, std::uint32_t qpn, std::uint32_t psn, ibv_gid gid, std::shared_ptr<pd> domain,
     Rest &&...rest)
      : qp(std::move(domain), std::forward<Rest>(rest)...) {
    rtr(lid, qpn, psn, gid);
    rts();
  }

  qp(qp const &) = delete;
  qp &operator=(qp const &) = delete;
  ~qp();

  /// The first transition by hand, after which it can receive. The peer's `serialize()` has these values.
  void rtr(std::uint16_t lid, std::uint32_t qpn, std::uint32_t psn, ibv_gid gid);
  /// The second, after which it can send.
  void rts();

  /// Ends when the peer's device has the message. Waits for the peer to post a receive.
  send_awaitable send(void const *buffer, std::size_t length) {
    return {*sends_, verb::send, unregistered{buffer, length}};
  }
  send_awaitable send(std::shared_ptr<local_mr> buffer) { return {*sends_, verb::send, std::move(buffer)}; }
  transfer send(local_slice const &buffer) { return {*sends_, verb::send, buffer}; }
  transfer send(slices buffers) { return {*sends_, verb::send, buffers}; }
  layout_transfer send(layout const &buffer) { return {*inside_, verb::send, std::cref(buffer)}; }

  /// The immediate's four bytes travel unchanged.
  send_awaitable send_with_imm(void const *buffer, std::size_t length, std::uint32_t imm) {
    return {*sends_, verb::send_with_imm, unregistered{buffer, length}, imm};
  }
  send_awaitable send_with_imm(std::shared_ptr<local_mr> buffer, std::uint32_t imm) {
    return {*sends_, verb::send_with_imm, std::move(buffer), imm};
  }
  transfer send_with_imm(local_slice const &buffer, std::uint32_t imm) {
    return {*sends_, verb::send_with_imm, buffer, imm};
  }
  transfer send_with_imm(slices buffers, std::uint32_t imm) {
    return {*sends_, verb::send_with_imm, buffers, imm};
  }
  layout_transfer send_with_imm(layout const &buffer, std::uint32_t imm) {
    return {*inside_, verb::send_with_imm, std::cref(buffer), imm};
  }

  /// Fills the buffer from the start of `remote`. A shorter `remote` is `errc::out_of_bounds`.
  send_awaitable read(remote_mr const &remote, void *buffer, std::size_t length) {
    return {*sends_, verb::read, remote, unregistered{buffer, length}};
  }
  send_awaitable read(remote_mr const &remote, std::shared_ptr<local_mr> buffer) {
    return {*sends_, verb::read, remote, std::move(buffer)};
  }
  transfer read(remote_mr const &remote, local_slice const &buffer) {
    return {*sends_, verb::read, remote, buffer};
  }
  transfer read(remote_mr const &remote, slices buffers) { return {*sends_, verb::read, remote, buffers}; }
  layout_transfer read(remote_mr const &remote, layout const &buffer) {
    return {*inside_, verb::read, remote, std::cref(buffer)};
  }

  /// Copies the buffer to the start of `remote`. A shorter `remote` is `errc::out_of_bounds`.
  send_awaitable write(remote_mr const &remote, void const *buffer, std::size_t length) {
    return {*sends_, verb::write, remote, unregistered{buffer, length}};
  }
  send_awaitable write(remote_mr const &remote, std::shared_ptr<local_mr> buffer) {
    return {*sends_, verb::write, remote, std::move(buffer)};
  }
  transfer write(remote_mr const &remote, local_slice const &buffer) {
    return {*sends_, verb::write, remote, buffer};
  }
  transfer write(remote_mr const &remote, slices buffers) { return {*sends_, verb::write, remote, buffers}; }
  layout_transfer write(remote_mr const &remote, layout const &buffer) {
    return {*inside_, verb::write, remote, std::cref(buffer)};
  }

  /// A write that also completes one of the peer's receives, without filling its buffer.
  send_awaitable write_with_imm(remote_mr const &remote, void const *buffer, std::size_t length,
                                std::uint32_t imm) {
    return {*sends_, verb::write_with_imm, remote, unregistered{buffer, length}, imm};
  }
  send_awaitable write_with_imm(remote_mr const &remote, std::shared_ptr<local_mr> buffer,
                                std::uint32_t imm) {
    return {*sends_, verb::write_with_imm, remote, std::move(buffer), imm};
  }
  transfer write_with_imm(remote_mr const &remote, local_slice const &buffer, std::uint32_t imm) {
    return {*sends_, verb::write_with_imm, remote, buffer, imm};
  }
  transfer write_with_imm(remote_mr const &remote, slices buffers, std::uint32_t imm) {
    return {*sends_, verb::write_with_imm, remote, buffers, imm};
  }
  layout_transfer write_with_imm(remote_mr const &remote, layout const &buffer, std::uint32_t imm) {
    return {*inside_, verb::write_with_imm, remote, std::cref(buffer), imm};
  }

  /// On the first 8 bytes of `remote`, whose address must be a multiple of 8. The old value lands in the
  /// first 8 of the buffer.
  send_awaitable fetch_and_add(remote_mr const &remote, void *buffer, std::size_t length, std::uint64_t add) {
    return {*sends_, verb::fetch_and_add, remote, unregistered{buffer, length}, add};
  }
  send_awaitable fetch_and_add(remote_mr const &remote, std::shared_ptr<local_mr> buffer, std::uint64_t add) {
    return {*sends_, verb::fetch_and_add, remote, std::move(buffer), add};
  }
  transfer fetch_and_add(remote_mr const &remote, local_slice const &buffer, std::uint64_t add) {
    return {*sends_, verb::fetch_and_add, remote, buffer, add};
  }

  /// Stores `swap` if the value is `compare`. Otherwise as `fetch_and_add`.
  send_awaitable compare_and_swap(remote_mr const &remote, void *buffer, std::size_t length,
                                  std::uint64_t compare, std::uint64_t swap) {
    return {*sends_, verb::compare_and_swap, remote, unregistered{buffer, length}, compare, swap};
  }
  send_awaitable compare_and_swap(remote_mr const &remote, std::shared_ptr<local_mr> buffer,
                                  std::uint64_t compare, std::uint64_t swap) {
    return {*sends_, verb::compare_and_swap, remote, std::move(buffer), compare, swap};
  }
  transfer compare_and_swap(remote_mr const &remote, local_slice const &buffer, std::uint64_t compare,
                            std::uint64_t swap) {
    return {*sends_, verb::compare_and_swap, remote, buffer, compare, swap};
  }

  /// Gives the message's length, and its immediate if it has one. A longer message fails the QP; with an SRQ
  /// or after `receive()`, one that fits the library's buffer is dropped with `errc::too_long` instead.
  recv_awaitable recv(void *buffer, std::size_t length) { return {*receives_, unregistered{buffer, length}}; }
  recv_awaitable recv(std::shared_ptr<local_mr> buffer) { return {*receives_, std::move(buffer)}; }
  reception recv(local_slice const &buffer) { return {*receives_, buffer}; }
  reception recv(slices buffers) { return {*receives_, buffers}; }
  layout_reception recv(layout const &buffer) { return {*inside_, std::cref(buffer)}; }

  /// The next message, in a buffer of the library's. From its first use on, the QP keeps such buffers posted,
  /// every message must fit `qp_options::message_size`, and `recv` copies from them.
  detail::message_operation receive() { return detail::message_operation(*receives_); }

  /// Lets the peer at one range, with `remote_read`, `remote_write` or `remote_atomic`, until that is
  /// revoked. A slice gets a memory window where the device and its region allow one; anything else is
  /// registered.
  /// - **Memory:** see `grant`. **Thread:** any.
  /// - **Errors:** `EINVAL` for other rights or a slice of no region, and those of a registration or a
  ///   request.
  /// - **Cancelling:** a window is bound by a request on the send queue, once those before it have
  ///   completed. It is cancelled like any other.
  task<grant> lend(local_slice const &range, access rights);
  task<grant> lend(void const *data, std::size_t length, access rights);
  /// The peer sees the layout as one contiguous region. For more than one piece that needs UMR, and is
  /// `EOPNOTSUPP` without.
  task<grant> lend(layout const &scattered, access rights);
  /// Makes the key of a lent layout stand for another, with the same rights, and updates `lent.remote()`. The
  /// peer must not use the key meanwhile, and `lent` must stay where it is. Otherwise as for `lend`.
  task<void> reconfigure(grant &lent, layout const &scattered);

  /// Raw posts follow the operations before them, and complete through `cq::poll` or `cq::on_completion`. On
  /// a failure they set `bad` and throw; a full queue is `ENOMEM`. From another thread than that of the loop
  /// which drives the CQ, they block until that loop's next turn.
  void post_send(ibv_send_wr const &request, ibv_send_wr *&bad);
  void post_recv(ibv_recv_wr const &request, ibv_recv_wr *&bad) const;

  /// Refuses new work, fails what is pending, and ends once the device has let go of every buffer.
  /// Cancelling has no effect on it. The QP closes even if the task is never awaited.
  task<void> close();

  /// Ends when either side closes the connection or it fails, and gives the reason: `errc::closed`,
  /// `errc::peer_closed`, or the first failure's code. Cancelling it leaves the connection alone.
  task<std::error_code> closed();

  /// Why the QP stopped working, if it has.
  std::optional<error> failure() const;

  /// What the peer needs (lid 2, qpn 4, psn 4, user-data length 4, gid 16, big-endian), then the user data.
  std::vector<std::uint8_t> serialize() const;
  /// What `serialize` appends. After `connect` or `accept`, what the peer gave. No lock guards it.
  std::vector<std::uint8_t> &user_data() { return user_data_; }
  std::vector<std::uint8_t> const &user_data() const { return user_data_; }

  std::shared_ptr<pd> const &pd_ptr() const;
  std::shared_ptr<cq> const &send_cq_ptr() const;
  std::shared_ptr<cq> const &recv_cq_ptr() const;
  std::uint32_t qp_num() const;
  /// The depths, entries and inline size in force.
  ibv_qp_cap capacities() const;
  /// All zeros until `rtr`.
  path peer_path() const;
  /// Whether `qp_options::umr` was set, and the device and this build of the library have it.
  bool has_umr() const;

  /// Null once it is closed. Posting through it is unsupported.
  ibv_qp *native_handle() const;

 private:
  friend detail::inside;

  std::shared_ptr<detail::queue_pair> inside_;
  detail::operation_queue *sends_;
  detail::operation_queue *receives_;
  std::vector<std::uint8_t> user_data_;
};

}  // namespace verbena
