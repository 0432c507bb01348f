#pragma once

#include <verbena/connect.h>
#include <verbena/loop.h>

#include <span>
#include <stdexcept>
#include <string>

// What `doctor --thorough` tries, between QPs of one process.
namespace cli::features {

// The device does not claim to have the feature. Any other exception is a failure.
struct absent : std::runtime_error {
  using runtime_error::runtime_error;
};

struct feature {
  std::string_view name;
  // On the device and port that the options name. Gives what it found to be right.
  verbena::task<std::string> (*check)(verbena::connection_options);
  verbena::waiting waiting = verbena::waiting::adaptive;
};

std::span<feature const> all();

}  // namespace cli::features
