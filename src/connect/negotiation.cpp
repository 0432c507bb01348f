#include "connect/negotiation.h"

#include <verbena/loop_thread.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "connect/transport.h"

namespace verbena::detail {
namespace {

// What a callback spawned starts in the next turn, and is posted as that turn ends.
task<void> let_receives_be_posted() {
  co_await yield();
  co_await yield();
}

}  // namespace

negotiation::negotiation(setup const &options, std::shared_ptr<device> const &on, std::shared_ptr<cq> chosen)
    : options_(options), face_(options.make_qp(on, std::move(chosen))), way(pair().widest_route()) {}

negotiation::~negotiation() {
  if (face_ && !pair().mark.is_inherited()) pair().close();
}

void negotiation::narrow(std::uint32_t mtu, std::uint8_t outgoing_reads, std::uint8_t incoming_reads) {
  way.mtu = std::min(way.mtu, mtu);
  way.outgoing_reads = std::min(way.outgoing_reads, outgoing_reads);
  way.incoming_reads = std::min(way.incoming_reads, incoming_reads);
}

task<std::vector<std::uint8_t>> negotiation::show_request(socket_address client,
                                                          std::vector<std::uint8_t> user_data) {
  face_->user_data() = std::move(user_data);
  // A copy, so that the callback may replace itself.
  auto const callback = options_.on_request;
  if (!callback) co_return options_.user_data;
  connection_request request{client.text(), face_, options_.user_data};
  try {
    callback(request);
    if (!request.rejection) options_.check_user_data(request.reply, purpose::listening);
  } catch (error const &cause) {
    throw own_failure{cause, true};
  } catch (std::exception const &thrown) {
    throw own_failure{failure(errc::rejected, "the listener's on_request callback threw: {}", thrown.what()),
                      true};
  } catch (...) {
    throw own_failure{failure(errc::rejected, "the listener's on_request callback threw")};
  }
  if (request.rejection) throw error(errc::rejected, *request.rejection);
  co_await let_receives_be_posted();
  if (auto *const driver = face_->loop_ptr(); !options_.loops.empty() && driver != nullptr)
    co_await run_on(*driver, let_receives_be_posted());
  co_return std::move(request.reply);
}

task<void> negotiation::show_reply(std::vector<std::uint8_t> user_data) {
  face_->user_data() = std::move(user_data);
  if (!options_.prepare) co_return;
  options_.prepare(face_);
  co_await let_receives_be_posted();
}

void negotiation::go_live(socket_address const &peer) {
  way.peer_address = peer.text();
  pair().move_to_rtr(way);
  pair().move_to_rts();
}

std::shared_ptr<qp> negotiation::finish(std::unique_ptr<control_link> control) {
  pair().host(std::make_unique<disconnect_watcher>(pair(), std::move(control)));
  pair().start_keep_alive(qp::impl::peer_is::ready);
  return std::move(face_);
}

}  // namespace verbena::detail
