#pragma once

#include "loop/wait_queue.h"
#include "memory/buddy_heap.h"
#include "memory/sweeper.h"
#include "memory/thread_bias.h"

namespace verbena::detail {

// The hidden half of a pool, the user's or the library's: a heap, who may touch it, and who waits for it.
//
// Its owner takes and returns without the mutex, and other threads leave what they return among the strays.
// While somebody waits, and once it is closed, nobody is favoured and every return is merged at once.
//
// The library's stores shrink. Each sweep marks the idle blocks and ends the favour, so the next use comes by
// the slow path, which is the only one that notes use. A store that nobody uses is not swept again.
//
// Under AddressSanitizer nobody is favoured, and the slow path poisons what is returned.
class buffer_store final : public wait_queue {
 public:
  // It lives until it is closed and every buffer is back. A store with a `largest_kept` is the library's: a
  // buffer above that has a registration to itself, which ends with the loan and ignores the cap.
  static buffer_store *open(std::shared_ptr<native_domain const> domain, pool_options const &options,
                            std::size_t largest_kept = SIZE_MAX);
  void close() noexcept;
  // Has every store of this process give up its idle chunks, beyond its reserve.
  static void shed_everywhere();

  // Null unless the caller is the owner and a buffer is at hand.
  loan *take_quickly(std::size_t size) {
    if (!bias_.enter()) return nullptr;
    auto *const found = heap_.pop(size);
    bias_.leave();
    return found;
  }
  // Null if it would have to wait.
  loan *try_take(std::size_t size);
  // Leaves a block of that size idle, to be split. For a store that has no cap, and keeps such a block.
  void grow_for(std::size_t size);

  // For a wait. The last two need the mutex.
  lock lock_in_this_process();
  void check_size(std::size_t size) const { heap_.check_size(size); }
  // Null at the cap, and then nobody is favoured.
  loan *take_in_turn(std::size_t size);

  void give_back(block &returned) noexcept {
    if (returned.is != block::standing::plain || !bias_.enter()) [[unlikely]]
      return give_back_slowly(returned);
    heap_.push(returned);
    bias_.leave();
  }

  std::size_t registered_bytes();

 private:
  buffer_store(std::shared_ptr<native_domain const> domain, pool_options const &options,
               std::size_t largest_kept)
      : heap_(*this, std::move(domain), options, largest_kept), shrinks_(largest_kept != SIZE_MAX) {}

  void give_back_slowly(block &returned) noexcept;
  void seize_heap();
  void note_use();
  void quarantine(block &returned);
  void end_quarantine();
  bool sweep();
  void after_serving() override;

  thread_bias bias_;
  buddy_heap heap_;
  list<block> strays_;
  std::vector<block *> quarantined_;  // the oldest first
  std::shared_ptr<buffer_store> self_;
  process_mark mark_;
  std::shared_ptr<reactor::address> home_;  // the loop that last took from it
  std::weak_ptr<sweeper> sweeper_;
  bool const shrinks_;
  bool was_used_ = false;
  bool is_closed_ = false;
  enrolment<buffer_store> enrolment_{*this};
};

}  // namespace verbena::detail
