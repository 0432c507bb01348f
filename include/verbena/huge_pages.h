#pragma once

#include <cstddef>

namespace verbena {

/// Whether memory comes from the system's reserve of huge pages, which spare the device address translations.
enum class huge_pages {
  none,
  prefer,   ///< Ordinary pages if too few are free.
  require,  ///< An error if too few are free.
};

/// Such memory takes a whole number of these.
inline constexpr std::size_t huge_page_size = std::size_t{2} << 20;

}  // namespace verbena
