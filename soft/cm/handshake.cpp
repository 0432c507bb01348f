#include "abi/for_siblings.h"
#include "cm/identifier.h"
#include "cm/manager.h"

namespace soft::cm {
namespace {

using kind = message::kind;

// The kernel waits for at least 16 tries of 4.3 s, and holds a closed RoCE connection for one ACK timeout.
constexpr std::chrono::seconds answer_timeout{69};
constexpr std::chrono::milliseconds time_wait{512};
// A wait at a full door lasts as long as all the earlier ones, so that a stopped listener costs little.
constexpr reactor::clock::duration shortest_redial = std::chrono::milliseconds(2);
constexpr reactor::clock::duration longest_redial = std::chrono::seconds(4);
// On a network a request takes a while, and programs count on that: a server tells its client to connect,
// and only then listens. So a request that finds no listener is on its way for this long.
constexpr std::chrono::milliseconds longest_flight{100};

// A request outlives a client that gave up, so one that keeps trying would fill a busy server's memory.
constexpr std::size_t max_unread_requests = 1 << 14;

// RDMA_MAX_RESP_RES and RDMA_MAX_INIT_DEPTH, which are equal, ask for the usual depth.
std::uint8_t choose_depth(char const *name, std::uint8_t asked, std::uint8_t usual, int most) {
  if (asked == RDMA_MAX_RESP_RES) return static_cast<std::uint8_t>(std::min<int>(usual, most));
  require(asked <= most, "{} is {}, and the device allows {}", name, asked, most);
  return asked;
}

[[noreturn]] void refuse_data(std::uint8_t size, message const &in) {
  fail(EINVAL, "private_data_len is {}, and this message has room for {}", size, in.private_data_size());
}

}  // namespace

message identifier::compose(kind what, refusal reason) const {
  if (is_datagram() && reason >= refusal::timeout) reason = refusal::datagram_rejected;
  return {.what = what, .reason = reason, .is_datagram = is_datagram()};
}

// The depths are those to use if the program leaves them open.
terms identifier::offer(rdma_conn_param const *given, std::uint8_t responder_resources,
                        std::uint8_t initiator_depth) const {
  static constexpr rdma_conn_param defaults{.responder_resources = RDMA_MAX_RESP_RES,
                                            .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                            .retry_count = terms::max_retries,
                                            .rnr_retry_count = terms::max_retries};
  require(given != nullptr || qp != nullptr || is_datagram(), "conn_param is null, and the id has no QP");
  auto const &asked = given != nullptr ? *given : defaults;
  terms own{.qp_number = (qp != nullptr ? qp->qp_num : asked.qp_num) & terms::max_24_bits};
  if (is_datagram()) return own;
  auto const &limits = device_->limits();
  own.first_psn = first_psn_;
  own.responder_resources = choose_depth("responder_resources", asked.responder_resources,
                                         responder_resources, limits.max_qp_rd_atom);
  own.initiator_depth =
      choose_depth("initiator_depth", asked.initiator_depth, initiator_depth, limits.max_qp_init_rd_atom);
  own.flow_control = asked.flow_control & 1;
  own.retry_count = std::min(asked.retry_count, terms::max_retries);
  own.rnr_retry_count = std::min(asked.rnr_retry_count, terms::max_retries);
  own.has_srq = qp != nullptr ? qp->srq != nullptr : asked.srq != 0;
  own.mtu = path_.record.mtu;
  own.traffic_class = path_.record.traffic_class;
  return own;
}

void identifier::learn(terms const &theirs) {
  agreed_ = theirs;
  std::swap(agreed_.responder_resources, agreed_.initiator_depth);
  path_.record.mtu = std::min(path_.record.mtu, theirs.mtu);
}

void identifier::connect(rdma_conn_param const *given) {
  expect(stage_ == stage::routed, "a resolved route");
  auto request = compose(kind::request);
  request.port_space = static_cast<std::uint16_t>(ps);
  request.source = local_;
  request.destination = remote_;
  request.offer = offer(given, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH);
  if (given != nullptr && !request.carry(given->private_data, given->private_data_len))
    refuse_data(given->private_data_len, request);
  agreed_ = request.offer;
  stage_ = stage::requesting;
  if (!is_datagram() && verbena_soft_is_stale(verbs->device))
    return take_rejection(compose(kind::reject, refusal::stale_connection));
  dial(request, reactor::clock::now());
}

void identifier::dial(message const &request, reactor::clock::time_point began) {
  auto const waited = reactor::clock::now() - began;
  auto const redial = [&] {
    timer_.start(std::clamp(waited, shortest_redial, longest_redial), [=, this] { dial(request, began); });
  };
  try {
    line_ = manager_.ports.dial(ps, remote_);
  } catch (failure const &failed) {
    if (failed.code == EAGAIN && waited < answer_timeout) return redial();
    end();
    return post(RDMA_CM_EVENT_UNREACHABLE, failed.code == EAGAIN ? -ETIMEDOUT : -failed.code);
  }
  if (!line_ && waited < longest_flight) return redial();
  if (!line_) return take_rejection(compose(kind::reject, request.nobody_listens()));
  transport::join(*line_, *this);
  send(request);
  await_answer(stage::requesting);
}

refusal identifier::take_request(transport::line const &offered, message const &request) {
  auto const found = manager_.routes.find_path(request.destination.host, request.source.host);
  if (!found || is_datagram() != (request.is_datagram != 0)) return request.nobody_listens();
  if (unread_.size() >= max_unread_requests) return refusal::no_resources;
  // The one step that can fail, taken before there is an id to undo.
  found->device->default_domain();
  auto &born = manager_.create(nullptr, ps, qp_type);
  born.local_ = request.destination;
  born.remote_ = request.source;
  born.traffic_class_ = request.offer.traffic_class;
  born.adopt_path(*found);
  born.publish_path();
  born.learn(request.offer);
  born.stage_ = stage::requested;
  born.line_ = offered;
  transport::join(offered, born);
  auto made = born.make_event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, &request);
  made->listen_id = this;
  post(std::move(made));
  return refusal::none;
}

void identifier::accept(rdma_conn_param const *given) {
  expect(stage_ == stage::requested, "the id of a request whose client still waits");
  auto reply = compose(kind::reply);
  reply.offer = offer(given, agreed_.responder_resources, agreed_.initiator_depth);
  reply.offer.retry_count = 0;
  if (given != nullptr && !reply.carry(given->private_data, given->private_data_len)) {
    fail_qp();
    reject(refusal::by_program, nullptr, 0);
    refuse_data(given->private_data_len, reply);
  }
  if (is_datagram()) {
    send(reply);
    return end();
  }
  if (qp != nullptr) start_qp(reply.offer);
  agreed_.responder_resources = reply.offer.responder_resources;
  agreed_.initiator_depth = reply.offer.initiator_depth;
  send(reply);
  await_answer(stage::replied);
}

void identifier::reject(refusal reason, void const *data, std::uint8_t size) {
  auto rejection = compose(kind::reject, reason);
  expect(is_in_handshake(), "a connection that is being made");
  if (!rejection.carry(data, size)) refuse_data(size, rejection);
  send(rejection);
  end();
}

void identifier::establish() {
  expect(stage_ == stage::answered && qp == nullptr, "a reply, and an id with no QP of its own");
  confirm();
}

void identifier::confirm() {
  send(compose(kind::ready));
  stage_ = stage::established;
}

void identifier::notify(ibv_event_type happened) {
  require(happened == IBV_EVENT_COMM_EST, "event must be IBV_EVENT_COMM_EST");
  expect(stage_ == stage::replied, "an accepted request", stage_ == stage::established ? EISCONN : EINVAL);
  become_established();
}

void identifier::become_established() {
  timer_.cancel();
  stage_ = stage::established;
  post(RDMA_CM_EVENT_ESTABLISHED);
}

void identifier::disconnect() {
  verb(fail_qp());
  expect(stage_ >= stage::requesting && stage_ != stage::closed, "a connection");
  if (stage_ == stage::established) {
    send(compose(kind::disconnect));
    await_answer(stage::disconnecting);
  } else if (stage_ == stage::deserted) {
    send(compose(kind::disconnected));
    begin_time_wait();
  }
}

// A message that does not fit the stage has crossed one of ours, and is dropped.
void identifier::receive(message const &received) {
  switch (received.what) {
    case kind::reply:
      if (stage_ == stage::requesting) take_reply(received);
      return;
    case kind::ready:
      if (stage_ == stage::replied) become_established();
      return;
    case kind::reject:
      if (stage_ != stage::deserted) take_rejection(received);
      return;
    case kind::disconnect:
      if (stage_ < stage::answered || stage_ == stage::requested || stage_ == stage::deserted) return;
      timer_.cancel();
      stage_ = stage::deserted;
      return post(RDMA_CM_EVENT_DISCONNECTED);
    case kind::disconnected:
      if (stage_ == stage::disconnecting) post(RDMA_CM_EVENT_DISCONNECTED);
      if (stage_ == stage::disconnecting || stage_ == stage::deserted) begin_time_wait();
      return;
    case kind::request: return;
  }
}

void identifier::take_reply(message const &reply) {
  if (is_datagram()) {
    end();
    return post(RDMA_CM_EVENT_ESTABLISHED, 0, &reply);
  }
  // Both QPs take the retry count from the request.
  auto theirs = reply.offer;
  theirs.retry_count = agreed_.retry_count;
  learn(theirs);
  timer_.cancel();
  stage_ = stage::answered;
  post(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &reply);
}

void identifier::take_rejection(message const &rejection) {
  // The passive side of a datagram lookup has no connection to lose.
  if (is_datagram() && stage_ != stage::requesting) return;
  // The kernel reports nothing on a request's id until it is accepted, and the accept fails instead.
  bool const is_reported = stage_ != stage::requested;
  end();
  if (!is_reported) return;
  post(is_datagram() ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED, static_cast<int>(rejection.reason),
       &rejection);
}

// The kernel destroys a dead process's ids, so we act on what those would have sent.
void identifier::lose_peer() {
  hang_up();
  if (is_in_handshake()) {
    receive(compose(kind::reject, refusal::by_program));
  } else {
    receive(compose(stage_ == stage::disconnecting ? kind::disconnected : kind::disconnect));
  }
}

void identifier::say_goodbye() {
  if (is_in_handshake()) {
    send(compose(kind::reject, stage_ == stage::requesting ? refusal::timeout : refusal::by_program));
  } else if (stage_ == stage::established) {
    send(compose(kind::disconnect));
  } else if (stage_ == stage::deserted) {
    send(compose(kind::disconnected));
  }
}

void identifier::await_answer(stage next) {
  stage_ = next;
  timer_.start(answer_timeout, [this] { give_up(); });
}

void identifier::give_up() {
  if (stage_ == stage::disconnecting) {
    post(RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    return begin_time_wait();
  }
  send(compose(kind::reject, refusal::timeout));
  end();
  post(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

void identifier::begin_time_wait() {
  end();
  timer_.start(time_wait, [this] { post(RDMA_CM_EVENT_TIMEWAIT_EXIT); });
}

void identifier::send(message const &sent) const {
  if (line_) transport::send(*line_, sent);
}

void identifier::hang_up() {
  if (auto const own = std::exchange(line_, std::nullopt)) manager_.transport.hang_up(*own);
}

void identifier::end() {
  timer_.cancel();
  hang_up();
  stage_ = stage::ended;
}

}  // namespace soft::cm
