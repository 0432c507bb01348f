#include "lanes.h"
#include "pages.h"
#include "session.h"
#include "workloads.h"

namespace bench::library {
namespace {

using verbena::local_slice;
using verbena::qp;
using verbena::remote_mr;
using verbena::task;

// Messages carry rising numbers, and each is answered with the next. The lanes take turns, so each is
// posted ahead of its message.
template <bool Serves>
task<double> rally(qp &link, load const &work) {
  meter rounds(work);
  auto const memory = link.pd_ptr()->allocate((work.depth + 1) * work.size);
  std::uint64_t expected = Serves ? 0 : 1;
  std::size_t unposted = rounds.total();
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (unposted != 0) {
      --unposted;
      co_await link.recv(buffer);
      expect(number_in(buffer) == expected);
      expected += 2;
      ++number_in(buffer);
      if (Serves || rounds.next()) co_await link.send(buffer);
    }
  };
  if (!Serves && rounds.next()) co_await link.send(memory->slice(work.depth * work.size));
  co_await in_lanes(work.depth, lane);
  co_return rounds.mean() / 2;
}

task<double> take_stream(qp &link, load const &work) {
  meter messages(work);
  auto const lanes = work.size <= 4096 ? 4 * work.depth : work.depth;
  auto const memory = link.pd_ptr()->allocate(lanes * work.size);
  std::uint64_t expected = 0;
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (messages.next()) {
      co_await link.recv(buffer);
      expect(number_in(buffer) == expected++);
    }
  };
  co_await in_lanes(lanes, lane);
  expect(is_patterned(memory->bytes().subspan(8, work.size - 8)));
  co_await link.send(local_slice());
  co_return 0;
}

// The time runs until the peer has taken the last message.
task<double> send_stream(qp &link, load const &work) {
  meter messages(work);
  auto const memory = link.pd_ptr()->allocate(work.depth * work.size);
  co_await send_numbered(link, memory->slice(), work, messages);
  co_await link.recv(local_slice());
  co_return messages.mean();
}

task<double> lend_region(qp &link, verbena::local_mr const &region) {
  auto const handle = region.serialize();
  co_await link.send(handle.data(), handle.size());
  co_await link.closed();
  co_return 0;
}

task<double> lend(qp &link, load const &work) {
  auto const memory = link.pd_ptr()->allocate(work.size, verbena::access::all);
  co_return co_await lend_region(link, *memory);
}

task<double> lend_heap(qp &link, load const &work) {
  std::vector<std::byte> memory(work.size);
  auto const region = link.pd_ptr()->reg_mr(memory.data(), memory.size(), verbena::access::all);
  co_return co_await lend_region(link, region);
}

task<remote_mr> borrow(qp &link) {
  std::array<std::uint8_t, remote_mr::serialized_size> handle{};
  co_await link.recv(handle.data(), handle.size());
  co_return remote_mr::deserialize(handle);
}

template <bool Writes, class Buffer>
task<void> keep_moving(qp &link, remote_mr const remote, Buffer const buffer, meter &operations) {
  while (operations.next()) {
    if constexpr (Writes) {
      co_await link.write(remote, buffer);
    } else {
      co_await link.read(remote, buffer);
    }
  }
}

template <bool Writes>
task<double> move_bytes(qp &link, remote_mr remote, load const &work) {
  auto const source = link.pd_ptr()->allocate(work.size);
  auto const sink = link.pd_ptr()->allocate(work.size);
  std::ranges::fill(source->bytes(), pattern);
  if (!Writes) co_await link.write(remote, source);
  meter operations(work);
  auto const lane = [&](std::size_t) {
    auto const &own = Writes ? source : sink;
    return work.passes_region ? keep_moving<Writes>(link, remote, own, operations)
                              : keep_moving<Writes>(link, remote, own->slice(), operations);
  };
  co_await in_lanes(work.depth, lane);
  auto const mean = operations.mean();
  if (Writes) co_await link.read(remote, sink);
  expect(is_patterned(sink->bytes()));
  co_return mean;
}

template <bool Writes>
task<double> borrow_and_move(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  co_return co_await move_bytes<Writes>(link, remote, work);
}

task<double> write_batches(qp &link, remote_mr remote, load const &work) {
  auto const source = link.pd_ptr()->allocate(work.size);
  auto const sink = link.pd_ptr()->allocate(work.size);
  std::ranges::fill(source->bytes(), pattern);
  verbena::batch writes(link.shared_from_this());
  for (std::size_t count = 0; count < work.depth; ++count)
    work.passes_region ? writes.write(remote, source) : writes.write(remote, source->slice());
  meter batches(load{.count = (work.count + work.depth - 1) / work.depth, .reads_clock = work.reads_clock});
  while (batches.next()) co_await writes.submit();
  auto const mean = batches.mean() / static_cast<double>(work.depth);
  co_await link.read(remote, sink);
  expect(is_patterned(sink->bytes()));
  co_return mean;
}

task<double> borrow_and_write_batches(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  co_return co_await write_batches(link, remote, work);
}

task<double> lend_pages(qp &link, load const &work) {
  auto const memory = link.pd_ptr()->allocate(scattered_pages(work).extent, verbena::access::all);
  co_return co_await lend_region(link, *memory);
}

task<double> write_pages(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  scattered_pages const pages(work);
  auto const source = link.pd_ptr()->allocate(pages.extent);
  pages.fill(source->bytes());
  verbena::batch writes(link.shared_from_this());
  meter copies(work);
  // A cache has other pages to move each time, so building the batch counts.
  while (copies.next()) {
    writes.clear();
    writes.write_pages(remote, pages.to, source->slice(), pages.from, pages.page_size);
    co_await writes.submit();
  }
  auto const mean = copies.mean();
  auto const sink = link.pd_ptr()->allocate(pages.extent);
  co_await link.read(remote, sink);
  pages.check(source->bytes(), sink->bytes());
  co_return mean;
}

task<double> add(qp &link, load const &work) {
  auto const remote = co_await borrow(link);
  auto const memory = link.pd_ptr()->allocate(8);
  auto const old = memory->slice();
  meter operations(work);
  for (std::uint64_t expected = 0; operations.next(); ++expected) {
    co_await link.fetch_and_add(remote, old, 1);
    expect(number_in(old) == expected);
  }
  co_return operations.mean();
}

// Counts in the context's table of operations, through which the data path reaches any provider.
struct calls {
  static inline ibv_context_ops original;
  static inline double posts = 0;
  static inline double completions = 0;

  template <double *Counter>
  static task<double> for_sixteen_writes(qp &link, load const &work) {
    auto const remote = co_await borrow(link);
    auto &table = link.pd_ptr()->device_ptr()->native_handle()->ops;
    original = table;
    table.post_send = [](ibv_qp *on, ibv_send_wr *chain, ibv_send_wr **bad) {
      ++posts;
      return original.post_send(on, chain, bad);
    };
    table.poll_cq = [](ibv_cq *from, int most, ibv_wc *into) {
      int const taken = original.poll_cq(from, most, into);
      completions += taken;
      return taken;
    };
    *Counter = 0;
    co_await move_bytes<true>(link, remote, work);
    table = original;
    co_return 16 * *Counter / static_cast<double>(meter(work).total());
  }
};

template <bool Writes>
double move_locally(load const &work) {
  return locally(work, [&](qp &near, qp &far) -> task<double> {
    auto const target = far.pd_ptr()->allocate(work.size, verbena::access::all);
    co_return co_await move_bytes<Writes>(near, target->remote(), work);
  });
}

}  // namespace

double ping_pong(load const &work) { return between(rally<true>, rally<false>, work); }
double sends(load const &work) { return between(take_stream, send_stream, work); }
double reads(load const &work) { return between(lend, borrow_and_move<false>, work); }
double writes(load const &work) { return between(lend, borrow_and_move<true>, work); }
double writes_to_heap(load const &work) { return between(lend_heap, borrow_and_move<true>, work); }
double batched_writes(load const &work) { return between(lend, borrow_and_write_batches, work); }
double page_writes(load const &work) { return between(lend_pages, write_pages, work); }
double additions(load const &work) { return between(lend, add, work); }

double post_calls(load const &work) { return between(lend, calls::for_sixteen_writes<&calls::posts>, work); }
double completions(load const &work) {
  return between(lend, calls::for_sixteen_writes<&calls::completions>, work);
}

double local_reads(load const &work) { return move_locally<false>(work); }
double local_writes(load const &work) { return move_locally<true>(work); }

double local_batched_writes(load const &work) {
  return locally(work, [&](qp &near, qp &far) -> task<double> {
    auto const target = far.pd_ptr()->allocate(work.size, verbena::access::all);
    co_return co_await write_batches(near, target->remote(), work);
  });
}

double local_sends(load const &work) {
  return locally(work, [&](qp &near, qp &far) -> task<double> {
    auto const source = near.pd_ptr()->allocate(work.size);
    auto const sink = far.pd_ptr()->allocate(work.size);
    meter messages(work);
    auto const take = [](qp &link, auto buffer, std::uint64_t const &number,
                         std::uint64_t total) -> task<void> {
      for (std::uint64_t expected = 0; expected < total; ++expected) {
        co_await link.recv(buffer);
        expect(number == expected);
      }
    };
    auto const give = [](qp &link, auto buffer, std::uint64_t &number, meter &count) -> task<void> {
      for (; count.next(); ++number) co_await link.send(buffer);
    };
    auto const both = [&](auto const &into, auto const &from) {
      return verbena::when_all(take(far, into, number_in(sink->slice()), messages.total()),
                               give(near, from, number_in(source->slice()), messages));
    };
    auto exchange = work.passes_region ? both(sink, source) : both(sink->slice(), source->slice());
    co_await exchange;
    co_return messages.mean();
  });
}

}  // namespace bench::library
