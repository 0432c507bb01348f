#pragma once

#include <memory>
#include <span>
#include <vector>

#include <verbena/completion_status.h>
#include <verbena/cq.h>
#include <verbena/detail/message_wait.h>
#include <verbena/detail/operation.h>
#include <verbena/grant.h>
#include <verbena/pd.h>
#include <verbena/qp_options.h>
#include <verbena/qp_stats.h>
#include <verbena/srq.h>
#include <verbena/task.h>

namespace verbena {

class loop;

/// A reliable connection. Hold it by `std::shared_ptr`; dropping the last one closes it.
///
/// An operation takes its memory as any `buffer`, or as a pointer and a length. It gives the bytes that it
/// moved, as a `std::size_t`.
/// - **Buffer:** must live until the operation ends. The QP must live until it is awaited.
/// - **Thread:** any. It is fastest on the loop that drives the QP's CQ.
/// - **Errors:** `verbena::error`. One from the device fails the QP; one found before posting does not.
/// - **Cancelling:** one that is not yet posted is unlinked. One that is posted has `qp_options::grace` to
///   complete, and a receive has none; then it fails the QP, and ends when the device has let go of the
///   buffer. If it completes, it gives its value. `receive()` can always be cancelled without harm.
///
/// A request may overtake a read or an atomic ahead of it, unless it is made `.fenced()` before it is
/// awaited. A send or a write with immediate can be `.solicited()`, to wake a peer whose CQ wakes for nothing
/// else, and a send can be `.returning(borrowed)`, which ends a `remote_grant`. A `recv` that is asked
/// `.with_receipt()` gives a `receipt`, which tells of that.
class qp : public std::enable_shared_from_this<qp> {
  using verb = detail::verb;
  using marks = detail::marks;
  template <class Buffer, marks Allowed = marks::fenced>
  using sending = detail::sending<detail::kept_t<Buffer>, Allowed>;

 public:
  /// A gather or scatter list, which must live as long as its buffers. A send or a receive takes up to
  /// `qp_options::entries` slices, and a read or a write any number.
  using slices = std::span<local_slice const>;
  /// What any send, read, write or atomic converts to, unless it keeps its buffer. For containers.
  using transfer = sending<local_slice>;
  /// The same for a `recv`.
  using reception = detail::receiving<detail::nothing_kept>;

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
  template <buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer, marks::returning> send(Buffer &&local) {
    return {std::forward<Buffer>(local), *sends_, verb::send};
  }
  auto send(void const *data, std::size_t length) { return send(detail::bytes_at(data, length)); }

  /// The immediate's four bytes travel unchanged.
  template <buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer, marks::solicited> send_with_imm(Buffer &&local, std::uint32_t imm) {
    return {std::forward<Buffer>(local), *sends_, verb::send_with_imm, remote_mr(), imm};
  }
  auto send_with_imm(void const *data, std::size_t length, std::uint32_t imm) {
    return send_with_imm(detail::bytes_at(data, length), imm);
  }

  /// Fills the buffer from the start of `remote`. A shorter `remote` is `errc::out_of_bounds`.
  template <writable_buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer> read(remote_mr const &remote, Buffer &&local) {
    return {std::forward<Buffer>(local), *sends_, verb::read, remote};
  }
  transfer read(remote_mr const &remote, void *data, std::size_t length) {
    return read(remote, detail::bytes_at(data, length));
  }

  /// Copies the buffer to the start of `remote`. A shorter `remote` is `errc::out_of_bounds`.
  template <buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer> write(remote_mr const &remote, Buffer &&local) {
    return {std::forward<Buffer>(local), *sends_, verb::write, remote};
  }
  transfer write(remote_mr const &remote, void const *data, std::size_t length) {
    return write(remote, detail::bytes_at(data, length));
  }

  /// A write that also completes one of the peer's receives, without filling its buffer. It is always one
  /// request, so it is `errc::too_long` beyond the port's longest message.
  template <buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer, marks::solicited> write_with_imm(remote_mr const &remote,
                                                                         Buffer &&local, std::uint32_t imm) {
    return {std::forward<Buffer>(local), *sends_, verb::write_with_imm, remote, imm};
  }
  auto write_with_imm(remote_mr const &remote, void const *data, std::size_t length, std::uint32_t imm) {
    return write_with_imm(remote, detail::bytes_at(data, length), imm);
  }

  /// On the first 8 bytes of `remote`, whose address must be a multiple of 8. The old value lands in the
  /// first 8 of the buffer.
  template <atomic_buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer> fetch_and_add(remote_mr const &remote, Buffer &&local,
                                                      std::uint64_t add) {
    return {std::forward<Buffer>(local), *sends_, verb::fetch_and_add, remote, add};
  }
  transfer fetch_and_add(remote_mr const &remote, void *data, std::size_t length, std::uint64_t add) {
    return fetch_and_add(remote, detail::bytes_at(data, length), add);
  }

  /// Stores `swap` if the value is `compare`. Otherwise as `fetch_and_add`.
  template <atomic_buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE sending<Buffer> compare_and_swap(remote_mr const &remote, Buffer &&local,
                                                         std::uint64_t compare, std::uint64_t swap) {
    return {std::forward<Buffer>(local), *sends_, verb::compare_and_swap, remote, compare, swap};
  }
  transfer compare_and_swap(remote_mr const &remote, void *data, std::size_t length, std::uint64_t compare,
                            std::uint64_t swap) {
    return compare_and_swap(remote, detail::bytes_at(data, length), compare, swap);
  }

  /// Gives a `std::pair` of the length of this peer's next message and its `std::optional` immediate. A
  /// longer message fails the QP; with an SRQ or after `receive()`, one that fits the library's buffer gives
  /// `errc::too_long` instead, and stays for the next receive.
  template <writable_buffer Buffer = local_slice>
  VERBENA_DETAIL_INLINE detail::receiving<detail::kept_t<Buffer>> recv(Buffer &&local) {
    return {std::forward<Buffer>(local), *receives_};
  }
  reception recv(void *data, std::size_t length) { return recv(detail::bytes_at(data, length)); }

  /// Gives this peer's next `message`, in a buffer of the library's. From its first use on, the QP keeps such
  /// buffers posted, every message must fit `qp_options::message_size`, and `recv` copies from them.
  detail::next_message receive() { return detail::next_message(*receives_); }

  /// Lets the peer at one range, with `remote_read`, `remote_write` or `remote_atomic`, until that is
  /// revoked. A slice gets a memory window where the device and its region allow one; anything else is
  /// registered.
  /// - **Memory:** see `grant`. **Thread:** any.
  /// - **Errors:** `EINVAL` for other rights or a slice of no region, and those of a registration or a
  ///   request.
  /// - **Cancelling:** a window is bound by a request on the send queue, once the sends before it have
  ///   completed. It is cancelled like any other.
  task<grant> lend(local_slice const &range, access rights);
  task<grant> lend(void const *data, std::size_t length, access rights);
  /// The peer sees the layout as one contiguous region. For more than one piece that needs UMR, and is
  /// `EOPNOTSUPP` without.
  task<grant> lend(layout const &scattered, access rights);
  /// Makes the key of a lent layout stand for another, with the same rights, and updates `lent.remote()`. The
  /// peer must not use the key meanwhile, and `lent` must stay where it is. Otherwise as for `lend`.
  task<void> reconfigure(grant &lent, layout const &scattered);

  /// Posts the operations that have been started now, and not when the turn ends, as far as there are slots.
  /// It does nothing off the loop that drives the CQ.
  void flush();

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
  /// The loop that drives its send CQ, where it is fastest. Null under a `cq_poller`, or with no driver.
  loop *loop_ptr() const;
  std::uint32_t qp_num() const;
  /// The depths, entries and inline size in force.
  ibv_qp_cap capacities() const;
  /// All zeros until `rtr`.
  path peer_path() const;
  /// As `host:port` or `[v6]:port`, after `connect` or `accept`. Empty for a QP that was connected by hand.
  std::string peer_address() const;
  /// From another thread than that of the loop which drives the CQ, it blocks until that loop's next turn.
  qp_stats stats() const;
  /// Whether `qp_options::umr` was set, and the device and this build of the library have it.
  bool has_umr() const;

  /// Null once it is closed. Posting through it is unsupported.
  ibv_qp *native_handle() const;

  /// @cond
  class impl;

 protected:
  // rdmapp's receive, which any QP of an SRQ may fill.
  template <class Buffer>
  detail::receiving<detail::kept_t<Buffer>> recv_from_any(Buffer &&local) {
    return {std::forward<Buffer>(local), *receives_, true};
  }
  /// @endcond

 private:
  friend detail::impl_access;

  std::shared_ptr<impl> impl_;
  detail::queue_tail *sends_;
  detail::queue_tail *receives_;
  std::vector<std::uint8_t> user_data_;
};

}  // namespace verbena
