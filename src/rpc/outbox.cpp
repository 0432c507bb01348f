#include "rpc/outbox.h"

#include <verbena/cancellation.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "queue/qp_impl.h"

namespace verbena::detail {

void outbox::keep(protocol::kind what, std::uint32_t id, std::uint8_t detail, protocol::bytes body) {
  unsent_.push_back({{what, id, detail}, {protocol::kind::reply_part, id}, {body.begin(), body.end()}});
  bytes_ += body.size();
  if (unsent_.size() == 1) sender_.spawn(send_all());
}

task<void> outbox::send_all() {
  auto const most = messages_.longest_copied() - protocol::head_size;
  for (; !unsent_.empty(); unsent_.pop_front()) {
    auto const &first = unsent_.front();
    try {
      for (protocol::bytes rest = first.body;;) {
        auto const part = rest.first(std::min(rest.size(), most));
        auto const &head = part.size() == rest.size() ? first.head : first.of_parts;
        auto const sent =
            co_await as_result(with_timeout(patience_, messages_.enqueue(head.encoded(), part)));
        if (sent && part.size() == rest.size()) break;
        if (sent) {
          rest = rest.subspan(part.size());
          continue;
        }
        if (sent.error().code() != std::errc::timed_out) throw error(sent.error());
        co_await yield();  // This throws if the deadline was that of a drain.
        if (bytes_ > limit_)
          throw failure(errc::peer_violation, "a client has left {} bytes of replies untaken for too long",
                        bytes_);
      }
    } catch (error const &cause) {
      // The peer must not wait for what will not come. An orderly end is already under way.
      if (cause.code() != errc::closed && cause.code() != errc::peer_closed)
        impl_of(*messages_.qp_ptr()).fail(cause);
    }
    bytes_ -= first.body.size();
    has_sent_.set();
  }
}

task<void> outbox::wait_for_room() {
  while (is_full()) {
    has_sent_.reset();
    co_await has_sent_.wait();
  }
}

}  // namespace verbena::detail
