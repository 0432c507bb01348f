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
  if (bytes_ > limit_ && !std::exchange(is_watched_, true)) senders_.spawn(watch());
}

task<void> outbox::send_later(protocol::head last, std::uint32_t id, std::vector<std::byte> body) {
  protocol::head const of_part(protocol::kind::reply_part, id);
  try {
    protocol::bytes rest = body;
    for (; rest.size() > longest_part_; rest = rest.subspan(longest_part_)) {
      co_await messages_.enqueue(of_part.encoded(), rest.first(longest_part_));
      has_sent_.set();
    }
    co_await messages_.enqueue(last.encoded(), rest);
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

task<void> outbox::watch() {
  while (bytes_ > limit_) {
    has_sent_.reset();
    auto const moved = co_await as_result(with_timeout(patience_, has_sent_.wait()));
    if (moved) continue;
    co_await yield();  // This throws if the deadline was that of a drain.
    impl_of(*messages_.qp_ptr())
        .fail(failure(errc::peer_violation, "a client has left {} bytes of replies untaken for too long",
                      bytes_));
  }
  is_watched_ = false;
}

task<void> outbox::wait_for_room() {
  while (is_full()) {
    has_sent_.reset();
    co_await has_sent_.wait();
  }
}

}  // namespace verbena::detail
