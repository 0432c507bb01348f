#pragma once

#include <fmt/ranges.h>
#include <verbena/rpc.h>

#include "support/library.h"

namespace calls {

using namespace std::chrono_literals;
using namespace support;
using namespace verbena;
using bytes = std::vector<std::byte>;

inline constexpr rpc::method<std::string, std::string> echo{"echo"};
inline constexpr rpc::method<std::uint64_t, std::uint64_t> twice{"twice"};
inline constexpr rpc::method<void, void> hang{"hang"};

// A service on this loop. Handlers may be added until the first client connects.
struct server {
  explicit server(rpc::service opened) : service(std::move(opened)) {
    service.handle(echo, [](std::string text) { return text; });
    service.handle(twice, [](std::uint64_t number) { return 2 * number; });
    service.handle(hang, [this](rpc::call &call) -> task<void> {
      ++hanging;
      auto const woken = co_await as_result(let_go.wait());
      EXPECT_EQ(call.is_cancelled(), !woken);
      if (!woken) cancelled_with = woken.error().code();
      --hanging;
    });
  }

  task<rpc::client> connect(rpc::client_options options = {}) {
    if (!std::exchange(is_serving, true)) serving.spawn(service.serve());
    return rpc::connect(service.address(), options);
  }

  rpc::service service;
  int hanging = 0;
  event let_go;
  std::error_code cancelled_with;
  bool is_serving = false;
  scope serving;
};

task<void> until(auto holds) {
  while (!holds()) co_await sleep_for(1ms);
}

inline task<void> expect_working(rpc::client &client) { EXPECT_EQ(co_await client.call(twice, 21), 42U); }

inline std::vector<std::uint8_t> from_hex(std::string digits) {
  std::erase(digits, ' ');
  std::vector<std::uint8_t> all;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    all.push_back(static_cast<std::uint8_t>(std::stoi(digits.substr(at, 2), nullptr, 16)));
  return all;
}

inline constexpr char const *honest_greeting = "56524252 0003 00000004 0000000000001000 0000000000000100";

inline task<listener> bare_listener(std::string greeting = honest_greeting) {
  auto const user_data = from_hex(greeting);
  connection_options const options{.user_data = user_data};
  co_return co_await listen("127.0.0.1:0", options);
}

// A channel to a service or from a client, which speaks the documented format byte by byte, or lies in it.
struct bare_peer {
  explicit bare_peer(channel opened) : messages(std::move(opened)) {}

  task<void> put(std::string frame) {
    auto const all = from_hex(frame);
    co_await messages.send(all);
  }
  task<std::string> get() {
    auto const next = co_await messages.recv();
    std::string digits;
    for (auto const byte : next.value().bytes()) digits += fmt::format("{:02x}", static_cast<unsigned>(byte));
    co_return digits;
  }

  channel messages;
};

inline task<bare_peer> bare_server(listener &door) {
  co_return bare_peer(co_await channel::open(co_await door.accept()));
}

}  // namespace calls
