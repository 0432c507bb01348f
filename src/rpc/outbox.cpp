#include "rpc/outbox.h"

#include <verbena/cancellation.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

// Each takes its own place among the channel's senders, so that a stream of later ones cannot starve it.
void outbox::keep(protocol::kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body) {
  senders_.spawn(send_later({what, id, detail}, id, {body.begin(), body.end()}));
  if (body.size() > longest_part_) in_parts_.insert(id);
  bytes_ += body.size();
  ++size_;
}

task<void> outbox::send_later(protocol::head last, std::uint32_t id, std::vector<std::byte> body) {
  protocol::head const of_part(protocol::kind::reply_part, id);
  try {
    protocol::bytes rest = body;
    for (; rest.size() > longest_part_; rest = rest.subspan(longest_part_))
      co_await enqueue(of_part, rest.first(longest_part_));
    co_await enqueue(last, rest);
  } catch (error const &cause) {
    // The peer must not wait for what will not come. An orderly end is already under way.
    if (cause.code() != errc::closed && cause.code() != errc::peer_closed)
      impl_of(*messages_.qp_ptr()).fail(cause);
  }
  if (body.size() > longest_part_) in_parts_.erase(in_parts_.find(id));
  bytes_ -= body.size();
  --size_;
  has_sent_.set();
}

task<void> outbox::enqueue(protocol::head const &head, protocol::bytes body) {
  while (true) {
    auto const sent = co_await as_result(with_timeout(patience_, messages_.enqueue(head.encoded(), body)));
    if (sent) co_return;
    if (sent.error().code() != std::errc::timed_out) co_yield fail_with(sent.error());
    co_await yield();  // This throws if the deadline was that of a drain.
    if (bytes_ > limit_)
      throw failure(errc::peer_violation, "a client has left {} bytes of replies untaken for too long",
                    bytes_);
  }
}

task<void> outbox::wait_for_room() {
  while (is_full()) {
    has_sent_.reset();
    co_await has_sent_.wait();
  }
}

}  // namespace verbena::detail
