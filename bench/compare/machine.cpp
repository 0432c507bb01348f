#include <sched.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>

#include "pages.h"
#include "workloads.h"

namespace bench::machine {
namespace {

// Page-aligned and shared with a child, as allocated memory is.
std::shared_ptr<std::byte> shared_pages(std::size_t size) {
  void *const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  or_throw(pages == MAP_FAILED ? -1 : 0, "cannot map memory");
  return {static_cast<std::byte *>(pages), [size](std::byte *mapped) { munmap(mapped, size); }};
}

// Two processes take turns to raise one number.
template <class Wait>
double take_turns(load const &work, Wait wait) {
  auto const page = shared_pages(sizeof(std::uint64_t));
  std::atomic_ref const turn(*reinterpret_cast<std::uint64_t *>(page.get()));
  auto const play = [&](unsigned side) {
    pin_to(work.on.at(side));
    meter rounds(work);
    for (std::uint64_t mine = side; rounds.next(); mine += 2) {
      // Relaxed: the number is all that is exchanged.
      while (turn.load(std::memory_order_relaxed) != mine) wait();
      turn.store(mine + 1, std::memory_order_relaxed);
    }
    return rounds.mean() / 2;
  };
  child other([&](line_socket const &parent) {
    pin_to(work.on[1]);
    parent.write_line("ready");
    play(1);
  });
  other.read_line();
  auto const mean = play(0);
  other.finish();
  return mean;
}

}  // namespace

double cache_line_ping_pong(load const &work) {
  return take_turns(work, [] {});
}
double yield_ping_pong(load const &work) { return take_turns(work, sched_yield); }

double copies(load const &work) {
  pin_to(work.on[0]);
  auto const source = shared_pages(work.size);
  auto const sink = shared_pages(work.size);
  std::fill_n(source.get(), work.size, pattern);
  meter operations(work);
  while (operations.next()) {
    std::memcpy(sink.get(), source.get(), work.size);
    asm volatile("" : : "r"(sink.get()) : "memory");  // The copy is used.
  }
  return operations.mean();
}

double page_copies(load const &work) {
  pin_to(work.on[0]);
  scattered_pages const pages(work);
  auto const source = shared_pages(pages.extent);
  auto const sink = shared_pages(pages.extent);
  pages.fill({source.get(), pages.extent});
  meter operations(work);
  while (operations.next()) {
    for (std::size_t each = 0; each < pages.from.size(); ++each) {
      std::memcpy(sink.get() + pages.to[each] * pages.page_size,
                  source.get() + pages.from[each] * pages.page_size, pages.page_size);
    }
    asm volatile("" : : "r"(sink.get()) : "memory");  // The copy is used.
  }
  auto const mean = operations.mean();
  pages.check({source.get(), pages.extent}, {sink.get(), pages.extent});
  return mean;
}

double process_writes(load const &work) {
  std::vector<std::byte> sink(work.size);
  child target([&](line_socket const &parent) {
    parent.read_line();
    expect(is_patterned(sink));
  });
  pin_to(work.on[0]);
  auto const source = shared_pages(work.size);
  std::fill_n(source.get(), work.size, pattern);
  iovec const from{source.get(), work.size};
  iovec const to{sink.data(), work.size};
  meter operations(work);
  while (operations.next()) {
    if (process_vm_writev(target.pid(), &from, 1, &to, 1, 0) < 0) or_throw(-1, "process_vm_writev failed");
  }
  auto const mean = operations.mean();
  target.write_line("done");
  target.finish();
  return mean;
}

}  // namespace bench::machine
