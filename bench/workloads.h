#pragma once

#include <verbena/loop.h>

#include <chrono>

#include "process.h"

// Each runs once, between this process and a peer of its own, through the public API with default options
// and allocated memory. Each checks the bytes that it moved.
namespace bench {

using nanoseconds = std::chrono::duration<double, std::nano>;

struct load {
  std::size_t size = 8;
  // For a ping-pong, the receives that are posted ahead; 1 is a plain "send, then recv".
  std::size_t depth = 1;
  std::size_t count = 0;
  verbena::waiting waiting = verbena::waiting::adaptive;
};

// These give the mean time of one message or operation; for the ping-pong, of one way.
nanoseconds ping_pong(load const &work, cores const &on);
nanoseconds stream_sends(load const &work, cores const &on);
nanoseconds stream_writes(load const &work, cores const &on);
nanoseconds stream_reads(load const &work, cores const &on);
nanoseconds stream_additions(load const &work, cores const &on);

// The share of a core that a server uses while it waits for a message on each of its connections.
double idle_share(std::size_t connections, std::chrono::milliseconds period, cores const &on);

}  // namespace bench
