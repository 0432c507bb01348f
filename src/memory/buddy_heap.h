#pragma once

#include <verbena/buffer_pool.h>
#include <verbena/detail/list.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <list>

#include "base/poison.h"
#include "memory/registration.h"

namespace verbena::detail {

// A whole registration, or half of a block. It is idle while it is in a list.
struct block : link, loan {
  enum class standing : std::uint8_t {
    plain,
    unused,  // since the last sweep, as far as the heap knows: the end of a loan must tell it otherwise
    alone,   // Its registration ends with the loan.
  };

  buffer_store *store = nullptr;
  block *parent = nullptr;
  std::unique_ptr<std::array<block, 2>> halves;  // kept after a merge, so that the next split is free
  std::uint8_t size_class = 0;
  standing is = standing::plain;
};

// A pool's memory, for one thread at a time. Blocks are halved on demand, and joined again only when the cap
// is in the way or a large pool would have to grow, so that a steady load is a pop and a push, and no size
// starves another.
//
//   a chunk   [                64K                ]
//             [       32K       ][    32K idle    ]
//             [16K lent][16K idle]
class buddy_heap {
 public:
  static constexpr std::size_t smallest = 64;

  buddy_heap(buffer_store &store, std::shared_ptr<native_domain const> domain, pool_options const &options,
             std::size_t largest_kept);

  // Null unless one of just that class is idle.
  block *pop(std::size_t size) {
    if (size > ceiling_) return nullptr;
    auto &idle = idle_[class_of(size)];
    return idle.empty() ? nullptr : &idle.pop_front();
  }
  void push(block &returned) { idle_[returned.size_class].push_front(returned); }

  void check_size(std::size_t size) const;
  // Splits a larger block, or grows. Null at the cap.
  block *take(std::size_t size);
  // The same, after giving up idle chunks that are too small. Call it once all is merged.
  block *take_at_cap(std::size_t size);

  // As push(), and joins it with its idle neighbours.
  void merge(block &returned);
  void merge_all();

  // These two touch nothing that pop() and push() do. The block is a whole chunk, and in no list.
  void release(block &whole);
  std::size_t registered_bytes() const { return registered_; }

  // Gives up idle chunks, as far as that leaves `kept` bytes.
  void release_idle_chunks(std::size_t kept);
  std::size_t reserve() const { return options_.reserve; }
  // Gives up the chunks that nobody has used since the last call.
  void sweep();

 private:
  struct chunk {
    explicit chunk(registration made) : memory(std::move(made)) {}
    ~chunk() { unpoison(whole.bytes.bytes()); }
    registration memory;
    block whole;
  };

  static std::uint8_t class_of(std::size_t size) {
    return static_cast<std::uint8_t>(std::bit_width(std::max(size, smallest) - 1));
  }

  std::size_t room() const { return options_.cap - registered_; }
  std::size_t least_chunk_for(std::size_t size) const;
  block *carve(std::size_t size);
  block &split(block &whole);
  block &grow(std::size_t size);
  void release_if(std::function<bool(block const &)> const &is_spare);

  std::size_t const ceiling_;  // the largest request, and the top class even if it is no power of two
  std::array<list<block>, 64> idle_;
  buffer_store &store_;
  std::shared_ptr<native_domain const> const domain_;
  pool_options const options_;
  std::size_t const largest_kept_;
  std::list<chunk> chunks_;  // the newest first, so that those of the reserve go last
  std::size_t registered_ = 0;
};

}  // namespace verbena::detail
