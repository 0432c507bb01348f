#include "doctor/exchange.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "doctor/pattern.h"

namespace cli::exchange {
namespace {

using verbena::local_slice;

constexpr std::string_view magic = "verbena doctor 1";
// Every device takes a send of this size.
constexpr std::size_t message_size = smallest;

enum class step : std::uint8_t { read = 1, write, request, answer };

void fill(local_slice const &buffer, step which) {
  fill_pattern(buffer.bytes(), static_cast<unsigned>(which));
}

void verify(local_slice const &buffer, step which, std::string_view what) {
  verify_bytes(buffer.bytes(), pattern(static_cast<unsigned>(which), buffer.length()), what);
}

std::size_t agreed_size(verbena::qp &peer, std::size_t offered) {
  auto const theirs = size_in(peer.user_data());
  if (theirs == 0) throw std::runtime_error("the peer is not a `verbena doctor --listen` of this version");
  return std::min(theirs, offered);
}

}  // namespace

std::vector<std::uint8_t> greeting(std::size_t size) {
  std::vector<std::uint8_t> bytes(magic.size() + 1, static_cast<std::uint8_t>(std::countr_zero(size)));
  std::ranges::copy(magic, bytes.begin());
  return bytes;
}

std::size_t size_in(std::span<std::uint8_t const> user_data) {
  for (auto size = smallest; size <= largest; size *= 2) {
    auto const known = greeting(size);
    // RDMA CM pads it.
    if (std::ranges::mismatch(known, user_data).in1 == known.end()) return size;
  }
  return 0;
}

verbena::task<std::size_t> visit(std::shared_ptr<verbena::qp> server, std::size_t offered) {
  auto const size = agreed_size(*server, offered);
  auto const memory = server->pd_ptr()->allocate(size);
  auto const all = memory->slice();
  auto const message = memory->slice(0, message_size);

  co_await server->recv(message);
  auto const theirs = verbena::remote_mr::deserialize(message.bytes());
  co_await server->read(theirs, all);
  verify(all, step::read, "a read");
  fill(all, step::write);
  co_await server->write(theirs, all);
  fill(message, step::request);
  co_await server->send(message);
  // It comes only if the server found our bytes right.
  co_await server->recv(message);
  verify(message, step::answer, "a send");
  co_await server->close();
  co_return size;
}

verbena::task<std::size_t> serve(std::shared_ptr<verbena::qp> client, std::size_t offered) {
  using enum verbena::access;
  auto const size = agreed_size(*client, offered);
  auto const exposed = client->pd_ptr()->allocate(size, remote_read | remote_write);
  auto const memory = client->pd_ptr()->allocate(message_size);
  auto const message = memory->slice();

  fill(exposed->slice(), step::read);
  auto const handle = exposed->serialize();
  std::ranges::copy(handle, message.as<std::uint8_t>().begin());
  co_await client->send(message.slice(0, handle.size()));
  co_await client->recv(message);
  verify(exposed->slice(), step::write, "a write");
  verify(message, step::request, "a send");
  fill(message, step::answer);
  co_await client->send(message);
  co_await client->closed();
  co_return size;
}

}  // namespace cli::exchange
