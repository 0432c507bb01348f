#pragma once

#include <verbena/channel.h>

#include "rpc/protocol.h"

namespace verbena::detail {

struct greeted {
  channel messages;
  rpc::client_limits stated;  // by the peer
};

inline task<greeted> greet(std::shared_ptr<qp> connection, rpc::client_limits ours,
                           std::size_t longest_message) {
  channel_options const options{.longest = longest_message};
  auto messages = co_await channel::open(std::move(connection), options);
  auto const greeting = protocol::encode_greeting(ours);
  co_await messages.send(greeting);
  std::array<std::uint8_t, 64> theirs{};
  auto const length = co_await as_result(messages.recv(std::as_writable_bytes(std::span(theirs))));
  if (!length && length.error().code() != errc::too_long) co_yield fail_with(length.error());
  if (length && !*length)
    co_yield fail_with({errc::unavailable, "the peer closed its channel before any call"});
  auto const stated = protocol::parse_greeting(std::span(theirs).first(length ? **length : 0));
  co_return greeted{std::move(messages), stated};
}

}  // namespace verbena::detail
