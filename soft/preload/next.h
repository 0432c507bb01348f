#pragma once

#include <dlfcn.h>

#include <atomic>

// Defines next_NAME(), which gives the definition of `symbol` that this library hides. That is found at load
// time: later, dlsym would wait for the loader's lock and wipe the program's dlerror(). Only a call from an
// earlier constructor has to find it itself.
// NOLINTBEGIN(bugprone-macro-parentheses): it takes a type.
#define DEFINE_NEXT(name, symbol, Result, Parameters)                                                \
  static auto next_##name() {                                                                        \
    static constinit std::atomic<Result(*) Parameters> known = nullptr;                              \
    if (known == nullptr) known = reinterpret_cast<Result(*) Parameters>(dlsym(RTLD_NEXT, #symbol)); \
    return known.load();                                                                             \
  }                                                                                                  \
  [[gnu::constructor]] static void find_##name() { next_##name(); }
// NOLINTEND(bugprone-macro-parentheses)
