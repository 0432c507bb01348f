#include "channel.h"

#include <verbena/channel.h>

#include "lanes.h"
#include "session.h"

namespace bench::channel {
namespace {

using library::number_in;
using verbena::qp;
using verbena::task;

task<double> answer(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  std::uint64_t expected = 0;
  // g++ 16.2 cannot compile this declaration as the condition of a `for`.
  while (auto const message = co_await peer.recv()) {
    expect(message->length() == work.size && number_in(message->slice())++ == expected);
    expected += 2;
    co_await peer.send(message->slice());
  }
  co_return 0;
}

task<double> ask(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  auto const memory = link.pd_ptr()->allocate(work.size);
  auto const question = memory->slice();
  meter rounds(work);
  while (rounds.next()) {
    co_await peer.send(question);
    auto const reply = co_await peer.recv();
    expect(reply && number_in(reply->slice()) == number_in(question) + 1);
    number_in(question) += 2;
  }
  auto const one_way = rounds.mean() / 2;
  co_await peer.close();
  co_return one_way;
}

task<double> take_stream(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  meter messages(work);
  auto const memory = link.pd_ptr()->allocate(work.depth * work.size);
  std::uint64_t expected = 0;
  auto const lane = [&](std::size_t index) -> task<void> {
    auto const buffer = memory->slice(index * work.size, work.size);
    while (messages.next()) {
      auto const length = co_await peer.recv(buffer);
      expect(length == work.size && number_in(buffer) == expected++);
    }
  };
  co_await in_lanes(work.depth, lane);
  expect(is_patterned(memory->bytes().subspan(8, work.size - 8)));
  co_await peer.send("");
  co_await peer.close();
  co_return 0;
}

// The time runs until the peer has taken the last message.
task<double> send_stream(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  meter messages(work);
  auto const memory = link.pd_ptr()->allocate(work.depth * work.size);
  co_await library::send_numbered(peer, memory->slice(), work, messages);
  co_await peer.recv();
  auto const mean = messages.mean();
  co_await peer.recv();
  co_return mean;
}

task<double> enqueue_stream(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  meter messages(work);
  auto const memory = link.pd_ptr()->allocate(work.size);
  auto const buffer = memory->slice();
  std::ranges::fill(buffer.bytes(), pattern);
  for (number_in(buffer) = 0; messages.next(); ++number_in(buffer)) co_await peer.enqueue(buffer);
  co_await peer.recv();
  auto const mean = messages.mean();
  co_await peer.recv();
  co_return mean;
}

// A frame at a time, and where it lies, as UCX's callbacks take theirs.
task<double> take_frames(qp &link, load const &work) {
  auto peer = co_await verbena::channel::open(link.shared_from_this());
  meter messages(work);
  for (std::uint64_t expected = 0; expected != messages.total();) {
    auto const frame = co_await peer.recv_many();
    for (auto const each : frame.value()) {
      std::uint64_t number = 0;
      expect(messages.next() && each.size() == work.size);
      std::memcpy(&number, each.data(), sizeof number);
      expect(number == expected++);
    }
  }
  co_await peer.send("");
  co_await peer.close();
  co_return 0;
}

}  // namespace

double ping_pong(load const &work) { return library::between(answer, ask, work); }
double sends(load const &work) { return library::between(take_stream, send_stream, work); }
double small_sends(load const &work) { return library::between(take_frames, send_stream, work); }
double enqueues(load const &work) { return library::between(take_frames, enqueue_stream, work); }

}  // namespace bench::channel
