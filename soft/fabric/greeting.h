#pragma once

#include <optional>

#include "fabric/peer.h"

namespace soft {

// The first message on a link, in either direction.
struct greeting {
  enum class kind : std::uint32_t {
    connection,  // hands our segment and our memory to the process that the program named
    enquiry,     // hands over nothing, and asks for the segment in order to send datagrams
    answer,      // hands over the segment alone
  };

  kind purpose;
  shared::node_id node;
  peer::credentials credentials;
};

// Tells whether the other end was still there.
bool send_greeting(descriptor const &link, greeting::kind purpose, shared::node_id node,
                   descriptor const &segment);

// Leaves the message on the link, to be drained like a ring. Gives nothing while none has arrived, or while
// we are out of descriptors. Fails with EPROTO on another layout's greeting, and with ECONNRESET if the link
// has closed.
std::optional<greeting> receive_greeting(descriptor const &link);

}  // namespace soft
