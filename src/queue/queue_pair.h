#pragma once

#include <verbena/event.h>
#include <verbena/qp.h>

#include "memory/grant_ledger.h"
#include "queue/qp_address.h"
#include "queue/receive_queue.h"
#include "queue/send_queue.h"

namespace verbena::detail {

// How to reach a peer.
struct route {
  qp_address peer;
  int gid_index = 0;
  std::uint32_t mtu = 0;
  std::uint8_t outgoing_reads = 0;
  std::uint8_t incoming_reads = 0;
  bool routing_header = true;
  // Where RDMA CM has chosen them.
  std::optional<ibv_ah_attr> vector;
  std::optional<std::uint32_t> first_psn;
};

// The inside of a qp or a datagram_qp. Its two sides may be driven by different threads, so what they share
// is here, and is safe from any thread. It outlives its qp until both sides have drained:
//
//   created ──> connected ──> failed ──> (closing) each side drains ──> ibv_destroy_qp
//                             the first cause is kept, and flushed operations point at it
class queue_pair final : public event_listener, public std::enable_shared_from_this<queue_pair> {
 public:
  struct parents {
    std::shared_ptr<pd> domain;
    std::shared_ptr<cq> recv_cq;
    std::shared_ptr<cq> send_cq;
    std::shared_ptr<srq> shared;
    ibv_qp_type type = IBV_QPT_RC;
  };

  // Set-up, in queue_pair_setup.cpp.

  static std::shared_ptr<queue_pair> create(parents from, qp_options const &options, qp *face);
  queue_pair(parents from, qp_options const &options, qp *face);

  qp_address address(int gid_index) const;
  // The most that the options and the device allow, with no peer yet.
  route widest_route() const;
  ibv_ah_attr vector_to(route const &way) const;
  // Takes a datagram QP all the way to RTS, with its receives posted.
  void open_for_datagrams(std::uint32_t qkey);
  void move_to_rtr(route const &way);
  void move_to_rts();
  // Once the peer is known to be ready. `otherwise` is the interval if the options give none.
  void start_keep_alive(std::chrono::milliseconds otherwise);
  route peer_route() const;

  // Keeps something on the loop that drives the sends, until the QP fails or closes.
  void host(std::unique_ptr<resident> guest);

  parents const &family() const { return parents_; }
  std::shared_ptr<pd> const &domain() const { return parents_.domain; }
  qp_options const &options() const { return options_; }
  ibv_qp_cap const &capacities() const { return granted_; }
  // How many entries it can give an indirect key; 0 without UMR.
  std::uint32_t umr_entries() const { return umr_entries_; }
  std::uint32_t number() const { return number_; }
  // For the data path, which stops using it before it can be destroyed.
  ibv_qp *handle() const { return handle_.get(); }
  ibv_qp *handle_if_open() const;
  std::weak_ptr<qp> face() const;
  bool is_inherited() const { return mark_.is_inherited(); }

  // Failing and closing, in queue_pair.cpp.

  // Nothing is published through these: the cause is read under the mutex.
  bool can_send() const { return phase_.load(std::memory_order_relaxed) == phase::connected; }
  bool has_failed() const { return phase_.load(std::memory_order_relaxed) == phase::failed; }
  bool is_closing() const { return closing_; }
  bool is_silenced() const { return silenced_; }
  bool has_reached_last_wqe() const { return last_wqe_; }

  std::optional<error> failure() const;
  // Both ends, for an error's text.
  std::string describe() const;

  void fail(error const &cause);
  // Fails the QP where no flush can be counted on: resets it, so that the device lets go of every buffer,
  // and has the sides end their operations themselves.
  void silence(error const &cause);
  // A flush has come, so something failed the QP.
  void note_flush();
  void move_to_error();

  void drive_here();
  void close();
  // Closing begins at once, whether or not the task is awaited.
  static task<void> close_and_wait(std::shared_ptr<queue_pair> closed);
  // For the destructor of the public object.
  static void release(std::shared_ptr<queue_pair> dropped);
  void side_drained();

  event ended;
  event destroyed;
  list<through_qp> windows;  // that it has bound; the ledger guards this

 private:
  enum class phase : std::uint8_t { created, connected, failed };

  ibv_qp *create_handle();
  void on_event(device_event const &event) override;
  void fail(error const &cause, bool is_vague);
  void modify(ibv_qp_attr attributes, int mask, char const *state);
  bool try_to_move_to(ibv_qp_state state);
  void settle_sides();

  parents const parents_;
  qp_options const options_;
  open_port &port_;
  ibv_qp_cap granted_;
  std::uint32_t umr_entries_ = 0;
  native<ibv_qp, ibv_destroy_qp> handle_;
  std::uint32_t const number_;
  std::uint32_t const psn_;
  std::atomic<phase> phase_ = phase::created;

 public:
  send_queue sends;
  receive_queue receives;

 private:
  std::atomic<bool> closing_ = false;
  std::atomic<bool> silenced_ = false;
  std::atomic<bool> last_wqe_ = false;
  std::atomic<int> undrained_sides_ = 2;
  std::vector<std::unique_ptr<resident>> guests_;  // needs the send CQ's right
  process_mark mark_;

  mutable std::mutex mutex_;
  qp *face_;
  route route_;
  std::optional<error> failure_;
  bool failure_is_vague_ = false;
};

}  // namespace verbena::detail
