#pragma once

#include <verbena/event.h>
#include <verbena/qp.h>

#include "memory/grant_registry.h"
#include "queue/qp_ring.h"
#include "verbs/transitions.h"

namespace verbena {

// The hidden half of a qp or a datagram_qp. Its two sides may have two owners, so what they share is here,
// and is safe from any thread. It outlives its qp until both sides have drained:
//
//   created ──> connected ──> failed ──> each side stops and drains ──> (closing) ibv_destroy_qp
//                             the first cause is kept, and flushed operations point at it
class qp::impl final : public detail::event_listener,
                       public detail::connection,
                       public std::enable_shared_from_this<qp::impl> {
 public:
  struct parents {
    std::shared_ptr<pd> domain;
    std::shared_ptr<cq> recv_cq;
    std::shared_ptr<cq> send_cq;
    std::shared_ptr<srq> shared;
    ibv_qp_type type = IBV_QPT_RC;
  };

  // Set-up, in qp_setup.cpp.

  static std::shared_ptr<impl> create(parents from, qp_options const &options, qp *face);
  impl(parents from, qp_options const &options, qp *face);

  detail::qp_address address(int gid_index) const;
  // The most that the options and the device allow, with no peer yet.
  detail::route widest_route() const;
  // Takes a datagram QP all the way to RTS, with its receives posted.
  void open_for_datagrams(std::uint32_t qkey);
  void move_to_rtr(detail::route const &way);
  void move_to_rts();
  enum class peer_is { ready, perhaps_ready };
  void start_keep_alive(peer_is known);
  detail::route peer_route() const;

  // Keeps something on the loop that drives the sends, until the QP fails or closes.
  void host(std::unique_ptr<detail::loop_hook> hook);

  parents const &family() const { return parents_; }
  std::shared_ptr<pd> const &domain() const { return parents_.domain; }
  qp_options const &options() const { return options_; }
  ibv_qp_cap const &capacities() const override { return granted_; }
  // Of one request.
  std::uint32_t entries_for(detail::verb what) const;
  // How many entries it can give an indirect key; 0 without UMR.
  std::uint32_t umr_entries() const { return umr_entries_; }
  // Whether the CPU copies short messages out of their completions, as mlx5's provider does by default.
  bool scatters_to_cqe() const { return scatters_to_cqe_; }
  // A QP of the same domain and receive CQ that is connected to itself, made at the first call or if it has
  // failed.
  std::shared_ptr<qp> loopback();
  std::uint32_t number() const override { return number_; }
  ibv_qp *handle_if_open() const;
  std::weak_ptr<qp> face() const;
  srq::impl *shared() const;

  // Failing and closing, in qp_ending.cpp.

  // Nothing is published through these: the cause is read under the mutex.
  bool can_send() const override { return phase_.load(std::memory_order_relaxed) == phase::connected; }
  bool has_failed() const override { return phase_.load(std::memory_order_relaxed) == phase::failed; }
  bool is_closing() const { return closing_; }
  std::optional<error> failure() const override;
  std::string describe() const override;
  void fail(error const &cause) override;
  void abort(error const &cause) override;

  void drive_here();
  void close();
  // Closing begins at once, whether or not the task is awaited.
  static task<void> close_and_wait(std::shared_ptr<impl> pair);
  // For the destructor of the public object.
  static void release(std::shared_ptr<impl> dropped);

  event ended;
  event closed;
  detail::list<detail::through_qp> windows;  // that it has bound; the registry guards this
  detail::process_mark const mark;
  std::atomic<bool> has_heard_peer = false;  // as far as the keep-alive has looked

  // The SRQ's mutex guards this.
  struct srq_sender : detail::sender_queue {
    queue_stats counts;
    bool has_left = false;
  } from_srq;

 private:
  enum class phase : std::uint8_t { created, connected, failed };

  ibv_qp *create_handle();
  void modify(ibv_qp_attr attributes, int mask, char const *state);
  void on_event(device_event const &event) override;
  void fail(error const &cause, bool is_vague);
  void note_flush() override;
  bool is_destroyed() const override { return is_destroyed_; }
  bool may_use_srq() const override { return parents_.shared && !last_wqe_ && !is_destroyed_; }
  clock::duration longest_drain(detail::side which) const override;
  void give_up_draining(detail::side which) override;
  void note_drained(detail::side which) override;
  bool force_to_error();
  void stop_sides();
  void stop_side(detail::work_queue &queue);
  void finish_closing();
  void note_closed();
  void destroy_and(void (impl::*next)());
  void destroy();

  parents const parents_;
  qp_options const options_;
  device::impl &port_;
  ibv_qp_cap granted_;
  std::uint32_t umr_entries_ = 0;
  bool scatters_to_cqe_ = false;
  detail::native<ibv_qp, ibv_destroy_qp> handle_;
  std::uint32_t const number_;
  std::uint32_t const psn_;
  std::atomic<phase> phase_ = phase::created;

 public:
  cq::impl &send_cq;
  cq::impl &recv_cq;
  detail::work_queue sends;
  detail::work_queue receives;
  // Once receive() has been used. The flag is for other threads, which it saves staging.
  std::unique_ptr<detail::qp_ring> ring;
  std::atomic<bool> is_buffered;
  std::optional<detail::request> probe;  // the keep-alive's, here since it may outlast that

 private:
  std::atomic<bool> closing_ = false;
  std::atomic<bool> is_aborted_ = false;
  std::atomic<bool> is_being_destroyed_ = false;
  std::atomic<bool> is_destroyed_ = false;
  std::atomic<bool> last_wqe_ = false;
  std::atomic<int> posting_sides_ = 2;
  std::atomic<int> steps_to_closed_ = 3;                   // each side drains, and this end closes
  std::array<std::shared_ptr<impl>, 2> until_drained_;     // by side, for that side's owner
  std::vector<std::unique_ptr<detail::loop_hook>> hooks_;  // for the send CQ's owner

  std::mutex loopback_mutex_;
  std::shared_ptr<qp> loopback_;

  std::mutex destroying_;
  mutable std::mutex mutex_;
  qp *face_;
  detail::route route_;
  std::optional<error> failure_;
  bool failure_is_vague_ = false;
};

}  // namespace verbena
