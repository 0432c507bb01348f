#include "memory/buffer_store.h"

#include "base/errors.h"
#include "loop/reactor.h"

namespace verbena::detail {
namespace {

loan *lend_out(block *taken) {
  if (taken != nullptr) unpoison(taken->bytes.bytes());
  return taken;
}

}  // namespace

void give_back(loan &ended) noexcept {
  auto &returned = static_cast<block &>(ended);
  returned.store->give_back(returned);
}

buffer_store *buffer_store::open(std::shared_ptr<native_domain const> domain, pool_options const &options,
                                 std::size_t largest_kept) {
  domain->port.mark.refuse_if_inherited("a pd");
  std::shared_ptr<buffer_store> const made(new buffer_store(std::move(domain), options, largest_kept));
  made->self_ = made;
  return made.get();
}

void buffer_store::close() noexcept {
  // A forked child would wake the parent's waiters, or wait for a thread that it does not have.
  if (mark_.is_inherited()) return leave_alone(self_);
  lock held(mutex);
  is_closed_ = true;
  seize_heap();
  end_quarantine();
  heap_.merge_all();
  serve(std::move(held));
}

buffer_store::lock buffer_store::lock_in_this_process() {
  mark_.refuse_if_inherited("a pool");
  return lock(mutex);
}

void buffer_store::seize_heap() {
  bias_.suspend();
  while (!strays_.empty()) heap_.push(strays_.pop_front());
}

void buffer_store::shed_everywhere() {
  enrolment<buffer_store>::for_each([](buffer_store &each) {
    // Its holder may be waiting for its turn here, and then sheds it.
    lock const held(each.mutex, std::try_to_lock);
    if (!held || each.is_closed_) return;
    each.seize_heap();
    each.end_quarantine();
    each.heap_.release_idle_chunks(each.heap_.reserve());
  });
}

// A message's buffer would otherwise be posted again at once, and a stale view of it go unreported.
void buffer_store::quarantine(block &returned) {
  constexpr std::size_t most_quarantined = 16;
  quarantined_.push_back(&returned);
  if (quarantined_.size() <= most_quarantined) return;
  heap_.push(*quarantined_.front());
  quarantined_.erase(quarantined_.begin());
}

void buffer_store::end_quarantine() {
  for (auto *each : quarantined_) heap_.push(*each);
  quarantined_.clear();
}

void buffer_store::note_use() {
  was_used_ = true;
  if (!home_ || is_closed_ || !sweeper_.expired()) return;
  sweeper_ = sweeper::start_on(*home_, [weak = std::weak_ptr(self_)] {
    auto const store = weak.lock();
    return store && store->sweep();
  });
  if (sweeper_.expired()) home_.reset();
}

// Tells whether another is needed.
bool buffer_store::sweep() {
  if (mark_.is_inherited()) return false;
  lock const held(mutex);
  if (is_closed_) return false;
  seize_heap();
  end_quarantine();
  heap_.sweep();
  if (!was_used_) sweeper_.reset();
  return std::exchange(was_used_, false);
}

loan *buffer_store::take_in_turn(std::size_t size) {
  if (is_closed_) throw failure(errc::closed, "a pool was destroyed during a wait for {} bytes", size);
  if (auto const *loop = reactor::current(); loop != nullptr && shrinks_) home_ = loop->own_address();
  note_use();
  // Behind a queue, the caller may only have returned a buffer, and all is merged.
  if (waiters.empty() && !has_address_sanitizer()) bias_.claim();
  seize_heap();
  auto *found = heap_.take(size);
  if (found == nullptr && waiters.empty()) heap_.merge_all();
  if (found == nullptr) found = heap_.take_at_cap(size);
  if (found != nullptr && waiters.empty()) bias_.restore();
  return lend_out(found);
}

loan *buffer_store::try_take(std::size_t size) {
  auto const held = lock_in_this_process();
  check_size(size);
  return waiters.empty() ? take_in_turn(size) : nullptr;
}

void buffer_store::grow_for(std::size_t size) {
  auto const held = lock_in_this_process();
  heap_.push(static_cast<block &>(*try_take(size)));
}

void buffer_store::give_back_slowly(block &returned) noexcept {
  if (mark_.is_inherited()) return;
  lock held(mutex);
  note_use();
  poison(returned.bytes.bytes());
  if (std::exchange(returned.is, block::standing::plain) == block::standing::alone) {
    heap_.release(returned);
  } else if (bias_.favours_another()) {
    strays_.push_back(returned);
  } else if (is_closed_ || !waiters.empty()) {
    heap_.merge(returned);
  } else if (shrinks_ && has_address_sanitizer()) {
    quarantine(returned);
  } else {
    heap_.push(returned);
  }
  serve(std::move(held));
}

void buffer_store::after_serving() {
  if (is_closed_) {
    heap_.release_idle_chunks(0);
    if (heap_.registered_bytes() == 0) self_ = nullptr;
  } else if (waiters.empty()) {
    bias_.restore();
  }
}

std::size_t buffer_store::registered_bytes() {
  auto const held = lock_in_this_process();
  return heap_.registered_bytes();
}

}  // namespace verbena::detail
