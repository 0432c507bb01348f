// Shows the soft device to programs that look for one in /sys and /dev. Each of the C library's functions
// that takes a path gets those paths from the device's own tree, and any other as it was given.
//
// This is loaded into every program, so it allocates nothing. Its functions are
// declared here, by their symbols, since the library's headers rename them in too many ways.
#include <array>
#include <climits>
#include <cstring>

#include "abi/for_siblings.h"
#include "preload/next.h"

namespace {

bool starts_with(char const *path, char const *prefix) {
  return std::strncmp(path, prefix, std::strlen(prefix)) == 0;
}

// Apart, so that other paths need no room on the stack.
[[gnu::noinline]] auto with_own_path(char const *path, auto call) {
  std::array<char, PATH_MAX> own{};
  return call(verbena_soft_locate(path, own.data(), own.size()) ? own.data() : path);
}

auto with_path(char const *path, auto call) {
  bool const is_ours =
      path != nullptr && (starts_with(path, "/sys/class/infiniband") || starts_with(path, "/dev/infiniband"));
  return is_ours ? with_own_path(path, call) : call(path);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier): they take types, and glibc's own
// names.
#define FORWARD(Result, name, parameters, target, Target, ...)                             \
  DEFINE_NEXT(name, target, Result, Target)                                                \
  [[gnu::visibility("default")]] Result own_##name parameters asm(#name);                  \
  Result own_##name parameters {                                                           \
    return with_path(given, [&](char const *path) { return next_##name()(__VA_ARGS__); }); \
  }
#define WRAP(Result, name, parameters, ...) FORWARD(Result, name, parameters, name, parameters, __VA_ARGS__)
#define WRAP_BOTH(Result, name, parameters, ...) \
  WRAP(Result, name, parameters, __VA_ARGS__) WRAP(Result, name##64, parameters, __VA_ARGS__)

// A mode that the caller left out is rubbish, which the kernel then ignores too.
WRAP_BOTH(int, open, (char const *given, int flags, unsigned mode), path, flags, mode)
WRAP_BOTH(int, openat, (int at, char const *given, int flags, unsigned mode), at, path, flags, mode)
WRAP(int, __open_2, (char const *given, int flags), path, flags)
WRAP(int, __open64_2, (char const *given, int flags), path, flags)
WRAP(int, __openat_2, (int at, char const *given, int flags), at, path, flags)
WRAP(int, __openat64_2, (int at, char const *given, int flags), at, path, flags)
WRAP_BOTH(void *, fopen, (char const *given, char const *mode), path, mode)
WRAP(void *, opendir, (char const *given), path)
WRAP_BOTH(int, scandir, (char const *given, void *list, void *filter, void *order), path, list, filter, order)
WRAP_BOTH(int, stat, (char const *given, void *about), path, about)
WRAP_BOTH(int, lstat, (char const *given, void *about), path, about)
WRAP_BOTH(int, fstatat, (int at, char const *given, void *about, int flags), at, path, about, flags)
WRAP(int, statx, (int at, char const *given, int flags, unsigned mask, void *about), at, path, flags, mask,
     about)
WRAP(int, access, (char const *given, int mode), path, mode)
WRAP(int, eaccess, (char const *given, int mode), path, mode)
WRAP(int, euidaccess, (char const *given, int mode), path, mode)
WRAP(int, faccessat, (int at, char const *given, int mode, int flags), at, path, mode, flags)
WRAP(int, chdir, (char const *given), path)
WRAP(long, readlink, (char const *given, char *into, std::size_t size), path, into, size)
WRAP(long, getxattr, (char const *given, char const *name, void *into, std::size_t size), path, name, into,
     size)
WRAP(long, lgetxattr, (char const *given, char const *name, void *into, std::size_t size), path, name, into,
     size)
WRAP(char *, __realpath_chk, (char const *given, char *into, std::size_t size), path, into, size)

// For these, dlsym gives an older version or none. Programs built before glibc 2.33 call the others.
FORWARD(char *, realpath, (char const *given, char *into), __realpath_chk,
        (char const *, char *, std::size_t), path, into, PATH_MAX)
FORWARD(int, __xstat, (int, char const *given, void *about), stat, (char const *, void *), path, about)
FORWARD(int, __xstat64, (int, char const *given, void *about), stat, (char const *, void *), path, about)
FORWARD(int, __lxstat, (int, char const *given, void *about), lstat, (char const *, void *), path, about)
FORWARD(int, __lxstat64, (int, char const *given, void *about), lstat, (char const *, void *), path, about)
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier)
