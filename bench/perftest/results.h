#pragma once

#include "client.h"

namespace bench {

std::string results_heading(measurement const &first);
std::string results_line(measurement const &found);
std::string results_ending(std::span<measurement const> all);
std::string results_json(std::span<measurement const> all);

}  // namespace bench
