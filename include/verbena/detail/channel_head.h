#pragma once

#include <endian.h>

#include <algorithm>
#include <cstring>

#include <verbena/detail/waiter.h>
#include <verbena/local_slice.h>

namespace verbena::detail {

class channel_wait;

// A message, in the order of its pieces. One that is not registered has the key 0.
using pieces = std::span<local_slice const>;

struct extent {
  VERBENA_DETAIL_INLINE explicit extent(pieces message) {
    for (auto const &each : message) {
      length += each.length();
      is_host_memory &= each.is_host_memory();
    }
  }
  bool can_be_copied(std::size_t limit) const { return length <= limit && (is_host_memory || length == 0); }

  std::size_t length = 0;
  bool is_host_memory = true;
};

VERBENA_DETAIL_INLINE inline void gather(pieces message, std::byte *into) {
  for (auto const &each : message) into = std::copy_n(each.bytes().data(), each.length(), into);
}

// In a packed frame, each message follows its length.
inline constexpr std::size_t length_size = sizeof(std::uint32_t);

// The first message in what is left of a packed frame, which has been checked.
inline std::span<std::byte const> first_record(std::span<std::byte const> rest) {
  std::uint32_t word = 0;
  std::memcpy(&word, rest.data(), sizeof word);
  return {rest.data() + length_size, be32toh(word)};
}

// What an await needs of a channel to add its message to the open frame without a call.
class channel_head {
 public:
  // Tells whether it has. Only the loop that owns the CQ can.
  VERBENA_DETAIL_INLINE bool try_pack(void const *loop, pieces message) {
    extent const size(message);
    if (loop != owner_.load(std::memory_order_relaxed) || length_size + size.length > room_.size() ||
        !size.can_be_copied(copy_limit_) || !takes_sends_ || !senders_.empty())
      return false;
    ++sent_;
    pack(message, size.length);
    return true;
  }

  list<channel_wait> packed_senders;  // whose sends end when the open frame is posted

 protected:
  explicit channel_head(std::atomic<void const *> const &owner) : owner_(owner) {}
  ~channel_head() = default;

  VERBENA_DETAIL_INLINE void pack(pieces message, std::size_t length) {
    auto *const record = std::exchange(room_, room_.subspan(length_size + length)).data();
    auto const word = htobe32(static_cast<std::uint32_t>(length));
    std::memcpy(record, &word, sizeof word);
    gather(message, record + length_size);
  }

  std::atomic<void const *> const &owner_;
  std::span<std::byte> room_;  // of the open frame
  std::size_t copy_limit_ = 0;
  std::uint64_t sent_ = 0;      // messages, so that an end can tell how many its peer has lost
  list<channel_wait> senders_;  // that wait for credit
  bool takes_sends_ = true;
};

}  // namespace verbena::detail
