#include "fabric/identity.h"

#include <sys/random.h>

#include "os/failure.h"
#include "os/spin_lock.h"
#include "os/uncancellable.h"

namespace soft {
namespace {

std::string node_name(shared::node_id id) { return "node/" + std::to_string(id); }

}  // namespace

std::uint32_t random_word() {
  std::uint32_t word = 0;
  checked(getrandom(&word, sizeof word, 0));
  return word;
}

identity::identity(names const &fabric) : fabric_(fabric) {
  while (!name_) {
    id_ = random_word() | 1;
    name_ = fabric.claim(node_name(id_), SOCK_DGRAM);
  }
}

bool identity::is_alive(shared::node_id other) const {
  uncancellable const here;
  try {
    return other == id_ || fabric_.dial(node_name(other), SOCK_DGRAM);
  } catch (failure const &) {
    return true;  // Out of descriptors: waiting longer is safe, and going on is not.
  }
}

bool identity::wait_for(shared::lock_word &word) const {
  for (backoff waiting;; waiting.pause()) {
    auto holder = word.load();
    if (holder != 0 && (!waiting.is_long() || is_alive(holder))) continue;
    if (word.compare_exchange_strong(holder, id_)) return holder != 0;
  }
}

shared::visitor &identity::find_seat(shared::segment &host, std::uint32_t hint, std::uint64_t word) {
  for (backoff waiting;; waiting.pause()) {
    for (std::uint32_t step = 1; step <= shared::max_visitors; ++step) {
      auto &seat = host.visitors[(hint + step) % shared::max_visitors];
      std::uint64_t free = 0;
      if (seat.word.compare_exchange_strong(free, word)) return seat;
    }
  }
}

}  // namespace soft
