#include <verbena/sleep.h>

#include "base/errors.h"
#include "connect/cm_route.h"
#include "connect/transport.h"
#include "verbs/gid.h"

// The two roles of RDMA CM. The library makes the QP itself and moves it by hand:
//
//   client   request ──>           <── RTR, RTS, reply       server
//            RTR, RTS, establish ──>   ESTABLISHED
namespace verbena::detail {
namespace {

// Its end destroys the id, which disconnects.
class cm_link final : public control_link {
 public:
  explicit cm_link(std::unique_ptr<cm_id> id) : id_(std::move(id)) {}

  task<void> wait() override {
    auto const last = co_await id_->next();
    co_yield fail_with(last.as_failure(id_->peer_address()));
  }

 private:
  std::unique_ptr<cm_id> id_;
};

// The retry counts are for a peer whose QP librdmacm moves. It should wait for our receives as long as it
// takes.
rdma_conn_param terms_of(negotiation const &ours, std::vector<std::uint8_t> const &data) {
  constexpr std::uint8_t without_limit = 7;
  return {.private_data = data.empty() ? nullptr : data.data(),
          .private_data_len = static_cast<std::uint8_t>(data.size()),
          .responder_resources = ours.way.incoming_reads,
          .initiator_depth = ours.way.outgoing_reads,
          .flow_control = 1,
          .retry_count = ours.pair().options().retries,
          .rnr_retry_count = without_limit,
          .srq = static_cast<std::uint8_t>(ours.pair().family().shared != nullptr),
          .qp_num = ours.pair().number()};
}

task<cm_event> send_request(cm_id &id, negotiation const &ours, setup const &options, bool notes_mtu) {
  private_data data{options.user_data};
  if (notes_mtu) data.mtu = ours.way.mtu;
  auto const encoded = data.encode(private_data::message::request);
  auto terms = terms_of(ours, encoded);
  checked(rdma_connect(id.handle(), &terms), "send RDMA CM's request");
  return id.next();
}

class pending_cm_connection final : public pending_connection {
 public:
  pending_cm_connection(cm_event asked, bool serves_only_this_host)
      : pending_connection(asked.request->peer_address()),
        asked_(std::move(asked)),
        serves_only_this_host_(serves_only_this_host) {}

  task<std::shared_ptr<qp>> admit(setup const &options) override {
    auto &id = *asked_.request;
    check_port(id, options);
    auto const on = on_our_account([&] { return options.device_on(id.device_name(), id.port_num()); });
    if (serves_only_this_host_) check_origin(*on);
    auto const chosen = co_await options.cq_of_next_loop(on);
    auto ours = on_our_account([&] { return negotiation(options, on, chosen); });
    agree(ours, adopt_route(ours, id));
    private_data reply;
    reply.bytes = co_await ours.show_request(address, std::move(asked_.data.bytes));
    if (asked_.data.mtu) reply.mtu = ours.way.mtu;
    auto const encoded = reply.encode(private_data::message::reply);
    commit();
    ours.go_live(address);
    auto terms = terms_of(ours, encoded);
    checked(rdma_accept(id.handle(), &terms), "send RDMA CM's reply (the client may have left)");
    // From here on, only destroying the id refuses. After rdma_reject, Linux would keep the reply pending,
    // and rdma_destroy_id would block until that timed out.
    auto accepted = std::move(asked_.request);
    co_await accepted->expect(RDMA_CM_EVENT_ESTABLISHED, address);
    co_return ours.finish(std::make_unique<cm_link>(std::move(accepted)));
  }

  void refuse(std::string_view reason) override {
    if (asked_.request) asked_.request->reject(reason, needed_mtu_);
  }

 private:
  // RDMA CM takes a loopback address for a wildcard, and on RoCE we bind the device's own in its place.
  void check_origin(device const &port) const {
    if (!address.is_loopback() && !matching_gid(port.gids(), address.as_gid()) &&
        !std::ranges::equal(address.as_gid().raw, asked_.request->local_address().as_gid().raw))
      throw failure(errc::rejected, "the listener is on a loopback address, and serves only its own host");
  }

  void agree(negotiation &ours, std::uint32_t of_path) {
    if (!asked_.data.mtu && ours.way.mtu < of_path) {
      needed_mtu_ = ours.way.mtu;
      throw failure(errc::rejected,
                    "the request's MTU is {}, and the listener's {}: a Verbena client will ask again",
                    of_path, ours.way.mtu);
    }
    ours.narrow(std::min(of_path, asked_.data.mtu.value_or(of_path)), asked_.outgoing_reads,
                asked_.incoming_reads);
  }

  cm_event asked_;
  bool serves_only_this_host_;
  std::optional<std::uint32_t> needed_mtu_;
};

class cm_acceptor final : public acceptor {
 public:
  cm_acceptor(socket_address local, bool serves_only_this_host)
      : serves_only_this_host_(serves_only_this_host) {
    int only_ipv6 = 0;
    if (local.family() == AF_INET6)
      rdma_set_option(id_.handle(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only_ipv6, sizeof only_ipv6);
    if (rdma_bind_addr(id_.handle(), local.get()) != 0 || rdma_listen(id_.handle(), SOMAXCONN) != 0)
      throw why_not_bound(errno, local);
  }

  socket_address address() const override { return id_.local_address(); }

  task<std::unique_ptr<pending_connection>> next() override {
    auto arrived = co_await id_.next();
    if (!arrived.request) throw arrived.as_failure(address());
    co_return std::make_unique<pending_cm_connection>(std::move(arrived), serves_only_this_host_);
  }

 private:
  static error why_not_bound(int number, socket_address const &local) {
    if (number == EADDRNOTAVAIL || number == ENODEV) {
      // The kernel says the same of a port that is taken, when either address is a wildcard.
      if (rdma_bind_addr(cm_id().handle(), local.without_port().get()) != 0)
        return system_failure(number, "cannot listen on {}, which is no RDMA device's address", local.text());
      number = EADDRINUSE;
    }
    return system_failure(number, "cannot listen on {}", local.text());
  }

  cm_id id_;
  bool serves_only_this_host_;
};

task<std::shared_ptr<qp>> request_connection(socket_address peer, setup const &options, int tries) {
  auto id = co_await find_route(peer, options);
  negotiation ours(options, options.device_on(id->device_name(), id->port_num()));
  bool const lowers_mtu = ours.way.mtu < path_mtu(*id);
  auto answer = co_await send_request(*id, ours, options, lowers_mtu);
  if (answer.type == RDMA_CM_EVENT_REJECTED && answer.data.mtu && !lowers_mtu) {
    id = co_await find_route(peer, options);
    answer = co_await send_request(*id, ours, options, true);
  }
  // The peer remembers a connection with our QP's number. While this QP lives, the next gets another.
  if (answer.type == RDMA_CM_EVENT_REJECTED && answer.status == cm_event::stale_connection && tries != 1) {
    co_await sleep_for(std::chrono::milliseconds(10));
    co_return co_await request_connection(peer, options, tries - 1);
  }
  if (answer.type != RDMA_CM_EVENT_CONNECT_RESPONSE) throw answer.as_failure(peer);

  auto const of_path = adopt_route(ours, *id);
  auto const theirs = answer.data.mtu.value_or(of_path);
  if (theirs > ours.way.mtu) {
    throw failure(errc::bad_handshake,
                  "the peer keeps to an MTU of {}, and this end's is {}: only Verbena can be asked for less",
                  theirs, ours.way.mtu);
  }
  ours.narrow(theirs, answer.outgoing_reads, answer.incoming_reads);
  co_await ours.show_reply(std::move(answer.data.bytes));
  ours.go_live(peer);
  checked(rdma_establish(id->handle()), "confirm RDMA CM's reply (the server may have left)");
  co_return ours.finish(std::make_unique<cm_link>(std::move(id)));
}

}  // namespace

task<std::shared_ptr<qp>> connect_over_cm(socket_address address, setup const &options) {
  constexpr int most_tries = 8;
  co_return co_await request_connection(without_loopback(address, options), options, most_tries);
}

std::unique_ptr<acceptor> listen_over_cm(socket_address const &address, setup const &options) {
  return std::make_unique<cm_acceptor>(address.is_wildcard() ? address : without_loopback(address, options),
                                       address.is_loopback());
}

}  // namespace verbena::detail
