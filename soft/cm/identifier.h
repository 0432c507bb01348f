#pragma once

#include <rdma/rdma_cma.h>

#include <list>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "cm/channel.h"
#include "cm/ports.h"

namespace soft::cm {

class manager;

// An rdma_cm_id. The stages are those of the kernel's CM and of InfiniBand's, in one:
//
//   idle - bound - addressed - routed - requesting - answered -+               +- disconnecting -+
//            |                                                 +- established -+                 +- ended
//        listening, whose new ids are at: requested - replied -+               +--- deserted ----+
//
// A rejection or a timeout leads to `ended` from anywhere in the handshake.
class identifier final : public rdma_cm_id, public quarantined<identifier>, private endpoint {
 public:
  identifier(manager &owner, void *user_context, rdma_port_space space, ibv_qp_type type);

  // Addresses and options: identifier.cpp.
  void bind(address const &local, ports::purpose use = ports::purpose::any);
  void listen();
  void resolve_address(sockaddr const *local, address remote);
  void resolve_route();
  void set_option(int name, std::span<std::byte const> value);
  // Gives up the port, the peer and the unread events. Afterwards every call is refused.
  void close();

  // Events: events.cpp.
  void report_to(cm::channel *next);
  cm::channel *reports_to() const { return static_cast<cm::channel *>(channel); }
  std::unique_ptr<notice> take_event();

  // The handshake: handshake.cpp.
  void connect(rdma_conn_param const *given);
  refusal take_request(transport::line const &offered, message const &request);
  void accept(rdma_conn_param const *given);
  void reject(refusal reason, void const *data, std::uint8_t size);
  void establish();
  void notify(ibv_event_type happened);
  void disconnect();

  // Groups: multicast.cpp.
  void join(host const &group, bool only_sends, void *user_context);
  void leave(host const &group);
  // Detaches it from the groups, without which it could not be destroyed.
  ibv_qp *release_qp();

  // The QP's states: transitions.cpp.
  int attributes_for(ibv_qp_attr &attributes) const;
  void prepare(ibv_qp *created) const;

  bool is_datagram() const { return qp_type == IBV_QPT_UD; }
  bool is_listening() const { return stage_ == stage::listening; }

  bool is_synchronous = false;
  bool is_being_destroyed = false;
  // The serials of the events that the program holds.
  std::set<std::uint64_t> unacknowledged;
  // What rdma_get_request makes each request's QP from.
  std::optional<ibv_qp_init_attr> qp_for_requests;

 private:
  enum class stage {
    idle,
    bound,
    listening,
    addressed,
    routed,
    requesting,
    answered,
    requested,
    replied,
    established,
    disconnecting,
    deserted,
    ended,
    closed,
  };

  struct membership {
    host group;
    ibv_gid gid;
    std::uint16_t lid;
    bool only_sends;
    std::uint64_t event_serial;
  };

  bool is_family_only(host const &own) const { return family_only_.value_or(own.is_v4()); }
  // Fails, naming the stage that the id is at.
  void expect(bool holds, std::string_view needed, int code = EINVAL) const;
  void attach_device(adapter &device);
  void adopt_path(path const &found);
  void publish_path();

  std::unique_ptr<notice> make_event(rdma_cm_event_type type, int status, message const *cause);
  void post(std::unique_ptr<notice> made);
  void post(rdma_cm_event_type type, int status = 0, message const *cause = nullptr);
  void finish_connecting(notice &response);

  message compose(message::kind what, refusal reason = refusal::none) const;
  terms offer(rdma_conn_param const *given, std::uint8_t responder_resources,
              std::uint8_t initiator_depth) const;
  void learn(terms const &theirs);
  void dial(message const &request, reactor::clock::time_point began);
  void send(message const &sent) const;
  void await_answer(stage next);
  void receive(message const &received) override;
  void lose_peer() override;
  void take_reply(message const &reply);
  void take_rejection(message const &rejection);
  void confirm();
  void become_established();
  void give_up();
  void begin_time_wait();
  void say_goodbye();
  void hang_up();
  void end();
  bool is_in_handshake() const { return stage_ >= stage::requesting && stage_ <= stage::replied; }

  ibv_ah_attr route_to_group(host const &group) const;
  void finish_joining(notice &joined);
  void detach_qp(membership const &from) const;

  void start_qp(terms const &own) const;
  int fail_qp() const;

  manager &manager_;
  stage stage_ = stage::idle;
  std::list<std::unique_ptr<notice>> unread_;
  bool has_failed_ = false;

  std::optional<bool> family_only_;
  bool reusable_ = false;
  std::uint8_t traffic_class_ = 0;
  std::optional<std::uint8_t> ack_timeout_;

  adapter *device_ = nullptr;
  address local_;
  address remote_;
  std::optional<ports::lease> lease_;
  path path_;
  std::vector<membership> memberships_;

  std::optional<transport::line> line_;
  reactor::timer timer_;
  // The depths are ours, the retry counts are those for our QP, and the rest describes the peer's.
  terms agreed_;
  std::uint32_t first_psn_;
};

}  // namespace soft::cm
