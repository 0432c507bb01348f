#pragma once

#include <sys/random.h>

#include <cstdint>

#include "os/failure.h"

namespace soft {

inline std::uint32_t random_word() {
  std::uint32_t word = 0;
  checked(getrandom(&word, sizeof word, 0), "getrandom");
  return word;
}

}  // namespace soft
