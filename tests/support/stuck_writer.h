#pragma once

#include <sys/mman.h>

#include <span>

#include "support/process.h"

namespace support {

// Makes a copy from these whole pages stop half way, tell the parent, and go on when the parent says so.
inline void stick_half_way(std::span<std::byte> pages, line const &parent) {
  static std::span<std::byte> second_half;
  static int socket = 0;
  second_half = pages.last(pages.size() / 2);
  socket = parent.fd();
  std::signal(SIGSEGV, [](int) {
    char byte = 0;
    if (write(socket, &byte, 1) != 1 || read(socket, &byte, 1) != 1) _exit(1);
    mprotect(second_half.data(), second_half.size(), PROT_READ | PROT_WRITE);
  });
  if (mprotect(second_half.data(), second_half.size(), PROT_NONE) != 0)
    throw std::runtime_error("mprotect failed");
}

}  // namespace support
