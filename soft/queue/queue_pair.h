#pragma once

#include <optional>

#include "device/port.h"
#include "queue/send_queue.h"
#include "queue/shared_receive_queue.h"
#include "queue/work_builder.h"

namespace soft {

// The error for a QP that the device cannot make.
inline int qp_refusal(int usual) { return device_quirks().silent_qp_refusal ? errno : usual; }

class queue_pair : public child, public extensible<ibv_qp, ibv_qp_ex> {
 public:
  struct parts {
    protection_domain &domain;
    completion_queue &send_completions;
    completion_queue &receive_completions;
    shared_receive_queue *shared_receives;
  };

  struct options {
    std::uint32_t least_inline_size = 0;
    bool scatters_from_completion = true;
    bool blocks_own_multicast = false;
  };

  // Writes the sizes that it grants back into `asked`.
  queue_pair(parts const &from, ibv_qp_init_attr_ex &asked, options extras);
  ~queue_pair() override;

  // The state machine, in queue_pair_state.cpp.
  void modify(ibv_qp_attr const &asked, int mask);
  void query(ibv_qp_attr &attributes, ibv_qp_init_attr &created);

  void attach(ibv_gid const &group, std::uint16_t lid);
  void detach(ibv_gid const &group);
  bool is_in_use() const override { return node().groups.is_attached(index()); }

  int post_receive(ibv_recv_wr *request, ibv_recv_wr **bad);

  // Turns a receive's completion into what the program sees, under the receive CQ's lock.
  void finish_receive(shared::completion const &entry, ibv_wc &into);
  // The same for the commonest kind, without a call. Tells whether it was of that kind.
  bool finish_plain_receive(shared::completion const &entry, ibv_wc &into);

  // For the scheduler, under its lock. Tells whether nothing is left to do.
  bool advance(prompter who);
  void relay_neighbours_events();
  void raise_noted_events();
  bool is_stalled = false;

  // Has the service thread look at this QP, for a caller that holds a CQ's lock.
  void call_service();

  // Whether what is posted now to an empty queue would never be flushed. irdma's provider asks for a second
  // flush only if the handle says that the QP has failed.
  bool misses_flush() const {
    return device_quirks().flushes_once && shared_.state == IBV_QPS_ERR && !is_known_failed_;
  }

  std::uint32_t index() const { return row_.index; }
  send_queue &sends() { return sends_; }
  receive_queue &receives() { return receives_; }
  completion_queue &receive_completions() { return *receive_completions_; }
  ibv_qp_cap const &sizes() const { return sizes_; }

  std::unique_ptr<work_builder> builder;  // null without the ibv_wr_* interface

 private:
  // What each receive's completion says of its way here. The fields are in ibv_wc's order.
  struct source {
    std::uint16_t pkey_index;
    std::uint16_t slid;
    std::uint8_t sl;
    std::uint8_t dlid_path_bits;
  };

  static source usual_source();
  void publish_state(ibv_qp_state now);
  void apply(ibv_qp_attr const &asked, int mask);
  void connect(ibv_qp_attr const &asked);
  void drain(bool notify);
  void send_waiting_datagrams();
  void reset();
  bool flush_receives();
  int post_receive_with_care(ibv_recv_wr *request, ibv_recv_wr **bad);
  // If it asked for that. Takes over the receive CQ's lock from its caller, and passes `result` on.
  int ring_initiator(int result);
  void describe(shared::completion::fields const &about, std::uint64_t wr_id, ibv_wc &into) const;
  bool unload_simply(shared::completion const &entry, receive_queue::record const &kept);
  void unload(shared::completion const &entry, ibv_wc &into);
  bool would_fault(std::span<ibv_sge const> list, std::size_t length) const;
  bool unload_derived(shared::completion const &entry, std::span<ibv_sge const> list);
  void raise(ibv_event_type type);

  use<protection_domain> domain_;
  use<completion_queue> send_completions_;
  use<completion_queue> receive_completions_;
  use<shared_receive_queue> shared_receives_;
  ibv_qp_cap sizes_;
  bool signal_all_;
  source source_ = usual_source();
  index_pool::lease row_;  // in the shared table
  shared::queue_pair &shared_;
  std::optional<receive_queue> own_receives_;
  receive_queue &receives_;
  send_queue sends_;
  std::shared_ptr<doorbell> initiator_;  // guarded by the receive CQ
  known_key receive_key_;                // guarded by the receive CQ
  bool are_receives_stranded_ = false;   // guarded by the receive CQ
  std::atomic<bool> is_known_failed_ = false;
  bool flushed_ = false;  // guarded by the scheduler

  std::mutex modifying_;
  ibv_qp_attr attributes_{};
  quota pinned_;
};

[[gnu::always_inline]] inline bool queue_pair::unload_simply(shared::completion const &entry,
                                                             receive_queue::record const &kept) {
  auto const length = entry.about.length;
  if (entry.about.carries != shared::cargo::message || kept.entries != 1 || length == 0) [[unlikely]]
    return false;
  auto const learn = [&]() __attribute__((always_inline)) {
    receive_key_.learn(node().segment, receives_.ring().domain, kept.only.lkey, known_key::in_host_memory);
  };
  if (!receive_key_.admits({kept.only.addr, length, kept.only.lkey},
                           IBV_ACCESS_LOCAL_WRITE | known_key::mapped, learn))
    return false;
  copy_short(receive_key_.at(kept.only.addr), entry.message.data(), length);
  return true;
}

[[gnu::always_inline]] inline void queue_pair::describe(shared::completion::fields const &about,
                                                        std::uint64_t wr_id, ibv_wc &into) const {
  into.wr_id = wr_id;
  into.status = static_cast<ibv_wc_status>(about.status);
  into.opcode = static_cast<ibv_wc_opcode>(about.opcode);
  into.vendor_err = 0;
  into.byte_len = about.length;
  into.imm_data = about.immediate;
  into.qp_num = qp_num;
  into.src_qp = about.source;
  into.wc_flags = about.flags;
  std::memcpy(&into.pkey_index, &source_, sizeof source_);
}

[[gnu::always_inline]] inline bool queue_pair::finish_plain_receive(shared::completion const &entry,
                                                                    ibv_wc &into) {
  sends_.hint.follow();
  if (!own_receives_) [[unlikely]]
    return false;
  auto const &kept = own_receives_->record_of(entry.about.slot);
  if (entry.about.carries != shared::cargo::none && !unload_simply(entry, kept)) [[unlikely]]
    return false;
  describe(entry.about, kept.wr_id, into);
  own_receives_->release_own();
  return true;
}

}  // namespace soft
