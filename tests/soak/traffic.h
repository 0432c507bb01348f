#pragma once

#include <verbena/rpc.h>

#include <algorithm>
#include <stdexcept>

// What both ends of a soak connection do to each other, checking every byte.
namespace soak {

inline void insist(bool holds, char const *otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// From one that travels in a completion to one that takes a while to copy.
inline constexpr std::array<std::size_t, 4> sizes{8, 200, 4096, 65536};

inline std::size_t size_of(std::uint64_t round) { return sizes[round % sizes.size()]; }

inline void stamp(verbena::local_slice const &buffer, std::uint64_t round) {
  std::ranges::fill(buffer.as<std::uint64_t>(), round);
}

inline void check_stamp(verbena::local_slice const &buffer, std::uint64_t round) {
  insist(std::ranges::all_of(buffer.as<std::uint64_t>(), [&](std::uint64_t word) { return word == round; }),
         "a wrong byte arrived");
}

inline verbena::task<void> send_messages(verbena::qp &link) {
  auto const memory = link.pd_ptr()->allocate(sizes.back());
  for (std::uint64_t round = 0;; ++round) {
    stamp(memory->slice(0, size_of(round)), round);
    co_await link.send(memory->slice(0, size_of(round)));
  }
}

inline verbena::task<void> receive_messages(verbena::qp &link) {
  auto const memory = link.pd_ptr()->allocate(sizes.back());
  for (std::uint64_t round = 0;; ++round) {
    auto const [length, immediate] = co_await link.recv(memory);
    insist(length == size_of(round), "a message has the wrong length");
    check_stamp(memory->slice(0, length), round);
  }
}

// The first word of the peer's region is a counter.
inline verbena::task<void> use_memory(verbena::qp &link, verbena::remote_mr remote, std::uint64_t &rounds) {
  auto const source = link.pd_ptr()->allocate(sizes.back());
  auto const sink = link.pd_ptr()->allocate(sizes.back());
  for (std::uint64_t round = 0;; ++round, ++rounds) {
    stamp(source->slice(0, size_of(round)), round);
    co_await link.write(remote.slice(8), source->slice(0, size_of(round)));
    co_await link.read(remote.slice(8), sink->slice(0, size_of(round)));
    check_stamp(sink->slice(0, size_of(round)), round);
    co_await link.fetch_and_add(remote, sink, 1);
    check_stamp(sink->slice(0, 8), round);
  }
}

// One region is mapped by the peer, and the other reached by system calls.
inline verbena::task<void> run_traffic(verbena::qp &link, std::uint64_t &rounds) {
  using verbena::as_result;
  std::vector<std::uint64_t> heap(1 + sizes.back() / 8);
  auto const mapped = link.pd_ptr()->allocate(8 + sizes.back(), verbena::access::all);
  auto const unmapped = link.pd_ptr()->reg_mr(heap.data(), 8 * heap.size(), verbena::access::all);
  auto ours = mapped->serialize();
  std::ranges::copy(unmapped.serialize(), std::back_inserter(ours));
  std::vector<std::uint8_t> theirs(ours.size());
  co_await verbena::when_all(link.recv(theirs.data(), theirs.size()), link.send(ours.data(), ours.size()));
  // None cancels another, so each must fail by itself.
  auto ended = co_await verbena::when_all(
      as_result(send_messages(link)), as_result(receive_messages(link)),
      as_result(use_memory(link, verbena::remote_mr::deserialize(theirs.data()), rounds)),
      as_result(
          use_memory(link, verbena::remote_mr::deserialize(theirs.data() + theirs.size() / 2), rounds)));
  std::get<0>(ended).value();
}

// The server takes a stamped buffer, and gives it back with the next stamp.
inline constexpr verbena::rpc::method<std::uint64_t, std::uint64_t> restamp{"restamp"};

inline verbena::task<std::uint64_t> answer_restamp(verbena::buffer_pool &pool, std::uint64_t round,
                                                   verbena::rpc::call &call) {
  auto const buffer = co_await pool.take(sizes.back());
  auto const bytes = buffer.slice().slice(0, size_of(round));
  co_await call.pull(bytes);
  check_stamp(bytes, round);
  stamp(bytes, round + 1);
  co_await call.push(bytes);
  co_return round + 1;
}

// Every seventh has a deadline that it may well miss.
inline verbena::task<void> make_calls(verbena::rpc::client &client) {
  auto const memory = client.pd_ptr()->allocate(sizes.back());
  for (std::uint64_t round = 0;; ++round) {
    auto const bytes = memory->slice(0, size_of(round));
    stamp(bytes, round);
    std::chrono::microseconds const limit =
        round % 7 == 0 ? std::chrono::microseconds(20) : std::chrono::minutes(1);
    auto const reply = co_await verbena::as_result(
        verbena::with_timeout(limit, client.call(restamp, round, {bytes, bytes})));
    if (!reply && round % 7 == 0 && reply.error().code() == std::errc::timed_out) continue;
    check_stamp(bytes, reply.value());
  }
}

// Runs until the connection fails, and gives the error.
inline verbena::task<verbena::error> exchange(verbena::qp &link, std::uint64_t &rounds) {
  auto const ended = co_await verbena::as_result(run_traffic(link, rounds));
  co_return ended.error();
}

}  // namespace soak
