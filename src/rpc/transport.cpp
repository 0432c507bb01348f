#include "rpc/transport.h"

namespace verbena::detail {

// For an honest peer, no more than three messages of each call can be waiting.
void transport::keep(protocol::head head, protocol::bytes body) {
  if (backlog_.size() > 4 * std::size_t{limits.calls})
    return pair.fail(failure(errc::peer_violation, "the peer takes no replies, and goes on"));
  if (backlog_.empty()) sender_->spawn(send_backlog());
  backlog_.emplace_back(head, std::vector(body.begin(), body.end()));
  unsent_ += body.size();
}

task<void> transport::send_backlog() {
  auto const longest = messages.longest_copied() - sizeof(protocol::head::words);
  auto const *const chain = co_await this_fiber();
  for (std::size_t done = 0; !backlog_.empty();) {
    auto const &[head, body] = backlog_.front();
    auto const rest = std::span(body).subspan(done);
    auto const part = rest.first(std::min(rest.size(), longest));
    std::array const encoded{
        (part.size() == rest.size() ? head : protocol::head{protocol::kind::part}).encode()};
    auto const sent = co_await as_result(
        with_timeout(patience_, messages.enqueue(std::as_bytes(std::span(encoded)), part)));
    bool const is_late =
        !sent && sent.error().code() == std::errc::timed_out && !chain->is_cancelled() && !pair.has_failed();
    if (is_late && unsent_ <= limits.bytes) continue;
    // The peer must not wait for what will not come. An orderly end is already under way.
    if (!sent && sent.error().code() != errc::closed && sent.error().code() != errc::peer_closed) {
      pair.fail(
          is_late ? failure(errc::peer_violation, "the peer has left {} bytes untaken for too long", unsent_)
                  : sent.error());
    }
    done += part.size();
    if (sent && done != body.size()) continue;
    unsent_ -= body.size();
    done = 0;
    backlog_.pop_front();
    has_sent_.set();
  }
}

task<void> transport::wait_for_room() {
  while (is_full()) {
    has_sent_.reset();
    co_await has_sent_.wait();
  }
}

void transport::add_part(protocol::bytes part) {
  if (parts_.size() + part.size() > protocol::loan_size + std::max(limits.longest, protocol::longest_failure))
    protocol::refuse("is longer than the server's limit");
  parts_.insert(parts_.end(), part.begin(), part.end());
}

}  // namespace verbena::detail
