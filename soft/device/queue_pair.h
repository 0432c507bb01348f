#pragma once

#include "device/queues.h"
#include "device/work_builder.h"
#include "engine/work_queues.h"

namespace soft {

// The error for a QP that the device cannot make.
inline int qp_refusal(int usual) { return device_quirks().silent_qp_refusal ? errno : usual; }

// The QP that a program holds, and its state machine. The engine has its data path.
class queue_pair : public child, public extensible<ibv_qp, ibv_qp_ex> {
 public:
  static constexpr std::string_view noun = "ibv_qp";

  struct parts {
    protection_domain &domain;
    cq_handle &send_completions;
    cq_handle &receive_completions;
    srq_handle *shared_receives;
  };
  struct options {
    std::uint32_t least_inline_size = 0;
    bool scatters_to_cqe = true;
    bool blocks_own_multicast = false;
  };

  // Writes the sizes that it grants back into `asked`.
  queue_pair(parts const &from, ibv_qp_init_attr_ex &asked, options extras);

  void modify(ibv_qp_attr const &asked, int mask);
  void query(ibv_qp_attr &attributes, ibv_qp_init_attr &created);
  void attach(ibv_gid const &group, std::uint16_t lid);
  void detach(ibv_gid const &group) { node().groups.detach(groups::id_of(group), queues.index()); }
  std::optional<std::string> holders() const override;

  ibv_qp_cap const &sizes() const { return sizes_; }

  std::unique_ptr<work_builder> builder;  // null without the ibv_wr_* interface

 private:
  // Its end comes after that of `queues`, which may raise events until then.
  struct event_sink {
    ~event_sink() { of.owner().retire(of); }
    queue_pair &of;
  };
  struct memberships {
    ~memberships() { of.node.groups.detach_all(of.index()); }
    work_queues &of;
  };

  void publish_state(ibv_qp_state now);
  void apply(ibv_qp_attr const &asked, int mask, ibv_qp_state from, ibv_qp_state to);

  use<protection_domain> domain_;
  use<cq_handle> send_completions_;
  use<cq_handle> receive_completions_;
  use<srq_handle> shared_receives_;
  ibv_qp_cap sizes_;
  bool signals_all_;
  quota pinned_;
  std::mutex modifying_;
  ibv_qp_attr attributes_{};
  event_sink events_{*this};

 public:
  work_queues queues;

 private:
  memberships memberships_{queues};
};

}  // namespace soft
