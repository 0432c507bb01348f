#pragma once

#include "row.h"

namespace bench {

std::string quantity(double value, unit in);

std::string table_heading();
std::string table_line(outcome const &found);

// An SVG of how many times as fast as its rival Verbena is, in each row that moves data and has a target.
std::string chart(std::span<outcome const> outcomes, std::string const &caption);

}  // namespace bench
