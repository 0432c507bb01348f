#pragma once

#include <verbena/channel.h>

#include "files.h"

// One file over one channel, as docs/wire-formats.md lays it out.
namespace cli::cp {

// The user data that a sender connects with.
inline constexpr std::string_view greeting = "verbena cp 1";
inline constexpr verbena::channel_options limits{.longest = 1 << 20, .small = 1024, .window = 4};

struct receipt {
  std::uint64_t size;
  std::string checksum;  // as `xxhsum -H2` shows it
};

verbena::task<receipt> send(verbena::channel &receiver, source &file);
verbena::task<receipt> receive(verbena::channel &sender, destination &file);

}  // namespace cli::cp
