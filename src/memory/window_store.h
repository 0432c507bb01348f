#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace verbena::detail {

// A channel's message may take a key that has just died. Its window serves one peer, to whom the bytes are
// being sent anyway. It and a call's are bound behind a channel's sends, which stall only
// at a peer whose SRQ has run dry.
enum class loan_of : std::uint8_t { memory, call, message };

// A domain's idle type 2 windows, and the choice of their keys. Only a key's low byte is ours to choose, so
// a window that was simply reused would bring a stale key back after 256 grants. Its owner does the locking.
class window_store {
 public:
  // A revoked key is not given to a window again until this many more have been revoked.
  static constexpr std::uint32_t quarantine = 4096;

  struct offer {
    ibv_mw *window;
    std::uint32_t key;  // to bind it with
  };

  window_store() = default;
  window_store(window_store const &) = delete;

  // Nothing if the device has no more.
  std::optional<offer> take(ibv_pd *domain, loan_of kind);
  // Keeps an invalid window, unless there are enough.
  bool keep(ibv_mw *window);
  void note_revoked(std::uint32_t key);
  void deallocate_all();

 private:
  std::optional<std::uint32_t> rested_key_after(std::uint32_t key, loan_of kind) const;

  std::vector<ibv_mw *> idle_;
  // By a hash of the key, when it last died, or 0. A collision, or a count that has wrapped, only makes us
  // pass over a key.
  std::vector<std::uint16_t> revoked_at_;
  std::uint16_t revocations_ = 0;
};

}  // namespace verbena::detail
