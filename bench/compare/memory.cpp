#include <verbena/buffer_pool.h>

#include <numeric>

#include "session.h"
#include "workloads.h"

namespace bench::library {
namespace {

using verbena::layout;
using verbena::local_slice;
using verbena::qp;
using verbena::task;

// Times `send_one()` and its receive, and leaves the last message in `sink`.
template <class Send>
task<double> time_messages(qp &far, local_slice sink, load const &work, Send send_one) {
  meter messages(work);
  while (messages.next()) co_await verbena::when_all(far.recv(sink), send_one());
  co_return messages.mean();
}

enum class column_by { layout, umr, packing };

double send_columns(load const &work, column_by means) {
  constexpr std::size_t columns = 64;
  auto const rows = work.size / sizeof(double);
  auto const body = [&](qp &near, qp &far) -> task<double> {
    auto const matrix = near.pd_ptr()->allocate(columns * work.size);
    auto const packed = near.pd_ptr()->allocate(work.size);
    auto const sink = far.pd_ptr()->allocate(work.size);
    auto const cells = matrix->as<double>();
    std::iota(cells.begin(), cells.end(), 0.0);
    auto const column = layout::strided(matrix->slice(), sizeof(double), columns * sizeof(double), rows)
                            .only_by(means == column_by::umr ? layout::way::umr : layout::way::none);
    auto const as_layout = [&] { return near.send(column); };
    auto const by_hand = [&] {
      auto const into = packed->as<double>();
      for (std::size_t row = 0; row < rows; ++row) into[row] = cells[row * columns];
      return near.send(packed->slice());
    };
    auto timing = means == column_by::packing ? time_messages(far, sink->slice(), work, by_hand)
                                              : time_messages(far, sink->slice(), work, as_layout);
    auto const mean = co_await std::move(timing);
    for (std::size_t row = 0; row < rows; ++row) expect(sink->as<double>()[row] == cells[row * columns]);
    co_return mean;
  };
  return locally(work, body, {.umr = means == column_by::umr});
}

enum class buffer_by { pool, registration };

// Each message is written into its buffer first, as a program's would be.
double send_fresh_buffers(load const &work, buffer_by means) {
  return locally(work, [&](qp &near, qp &far) -> task<double> {
    verbena::buffer_pool pool(near.pd_ptr());
    std::vector<std::byte> heap(work.size);
    auto const sink = far.pd_ptr()->allocate(work.size);
    auto const fill_and_send = [&](local_slice buffer) {
      std::ranges::fill(buffer.bytes(), pattern);
      return near.send(buffer);
    };
    auto const send_one = [&]() -> task<void> {
      if (means == buffer_by::pool) {
        auto const buffer = co_await pool.take(work.size);
        co_await fill_and_send(buffer);
      } else {
        auto const region = near.pd_ptr()->reg_mr(heap.data(), heap.size(), verbena::access::none);
        co_await fill_and_send(region.slice());
      }
    };
    auto const mean = co_await time_messages(far, sink->slice(), work, send_one);
    expect(is_patterned(sink->bytes()));
    co_return mean;
  });
}

double lend_and_revoke(load const &work, verbena::grant::kind kind) {
  return locally(work, [&](qp &near, qp & /*far*/) -> task<double> {
    auto const memory = near.pd_ptr()->allocate(work.size);
    constexpr auto rights = verbena::access::remote_read;
    meter grants(work);
    while (grants.next()) {
      auto lending = kind == verbena::grant::kind::window ? near.lend(memory->slice(), rights)
                                                          : near.lend(memory->addr(), work.size, rights);
      auto const lent = co_await std::move(lending);
      if (lent.made_of() != kind) throw std::runtime_error("this row needs type 2 memory windows");
    }
    co_return grants.mean();
  });
}

}  // namespace

double local_columns(load const &work) { return send_columns(work, column_by::layout); }
double local_columns_by_umr(load const &work) { return send_columns(work, column_by::umr); }
double local_packed_columns(load const &work) { return send_columns(work, column_by::packing); }

double local_pooled_sends(load const &work) { return send_fresh_buffers(work, buffer_by::pool); }
double local_registered_sends(load const &work) { return send_fresh_buffers(work, buffer_by::registration); }

double local_window_grants(load const &work) { return lend_and_revoke(work, verbena::grant::kind::window); }
double local_registered_grants(load const &work) {
  return lend_and_revoke(work, verbena::grant::kind::registration);
}

}  // namespace bench::library
