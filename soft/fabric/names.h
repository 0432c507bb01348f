#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/descriptor.h"
#include "settings/settings.h"

namespace soft {

// The names of one fabric. A name ends with its holder, so there is no daemon.
//
//                  within a network namespace       in a folder
//   held by        an abstract datagram socket      a lock on a file, which the next start removes if free
//   listened on    an abstract packet socket        a packet socket beside that file
//   open to        our own user                     whoever may write to the folder
class names {
 public:
  // Holds a name while it lives. In a forked child, its end leaves the parent's name alone.
  class lease {
   public:
    lease() = default;
    lease(lease &&) = default;
    lease &operator=(lease other) noexcept;
    ~lease();

    explicit operator bool() const { return bool{holder_}; }

   private:
    friend names;

    descriptor holder_;
    std::string name_;
    std::string path_;  // of the locked file
    pid_t process_ = 0;
  };

  // A non-blocking socket to another process.
  struct link {
    descriptor socket;
    pid_t pid = 0;              // 0 if our PID namespace cannot see it
    std::uint64_t process = 0;  // tells it from the others that we dial; 0 if nothing does
  };

  explicit names(fabric_name const &fabric);

  // False if the name is taken.
  lease claim(std::string_view name) const;
  bool is_claimed(std::string_view name) const;
  // A non-blocking listener. None if somebody who did not claim the name listens there.
  descriptor listen(lease const &held) const;

  // Nothing if nobody listens. Fails with EACCES if a stranger does, and with EAGAIN if too many wait there.
  std::optional<link> dial(std::string_view name) const;
  // The next caller who is no stranger, if there is one.
  std::optional<link> accept(descriptor const &listener) const;

  // The rest of each name that begins so. Any user may have claimed it.
  std::vector<std::string> list(std::string_view beginning) const;

  bool spans_namespaces() const { return !folder_.empty(); }
  // The same for all members, and very likely for no other fabric on any host.
  std::uint64_t digest() const;

  // Removes what dead processes have left in a folder.
  static void sweep(std::string const &folder);

 private:
  std::string path_of(std::string_view name) const;
  std::optional<link> admit(descriptor socket) const;
  int attach_in_folder(decltype(&connect) attach, descriptor const &socket, std::string const &path) const;

  std::string folder_;
  std::string prefix_;
};

// This thread's, as a number.
std::uint64_t network_namespace();
bool has_hung_up(descriptor const &socket);

}  // namespace soft
