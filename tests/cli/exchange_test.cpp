#include "doctor/exchange.h"

#include <gmock/gmock.h>
#include <verbena/verbena.h>

namespace cli::exchange {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using verbena::task;
using connection = std::shared_ptr<verbena::qp>;
using role = task<std::size_t> (*)(connection, std::size_t);

// Gives the size that the client reports.
task<std::size_t> meet(role server, role client,
                       std::vector<std::uint8_t> server_greeting = greeting(largest)) {
  auto const client_greeting = greeting(largest);
  auto listener = co_await verbena::listen("127.0.0.1:0", {.user_data = server_greeting});
  auto const address = listener.address();
  auto const near = co_await verbena::connect(address, {.user_data = client_greeting});
  auto const far = co_await listener.accept();
  auto const sizes = co_await verbena::when_all(client(near, largest), server(far, size_in(server_greeting)));
  co_return std::get<0>(sizes);
}

task<std::size_t> expose_zeros(connection client, std::size_t size) {
  auto const zeros = client->pd_ptr()->allocate(size, verbena::access::remote_read);
  auto const handle = zeros->serialize();
  co_await client->send(handle.data(), handle.size());
  co_await client->closed();
  co_return size;
}

task<std::size_t> skip_the_write(connection server, std::size_t size) {
  auto const memory = server->pd_ptr()->allocate(smallest);
  co_await server->recv(memory);
  co_await server->send(memory);
  co_await server->closed();
  co_return size;
}

task<std::size_t> stay_silent(connection peer, std::size_t size) {
  co_await peer->closed();
  co_return size;
}

TEST(doctors_exchange, uses_the_smaller_of_the_two_sizes) {
  EXPECT_EQ(verbena::run(meet(serve, visit, greeting(4096))), 4096);
}

TEST(doctors_exchange, finds_wrong_bytes_in_a_read) {
  EXPECT_THAT([] { verbena::run(meet(expose_zeros, visit)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("a read brought wrong data")));
}

TEST(doctors_exchange, finds_a_write_that_did_not_arrive) {
  EXPECT_THAT([] { verbena::run(meet(serve, skip_the_write)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("a write brought wrong data")));
}

TEST(doctors_exchange, tells_another_kind_of_server_from_a_doctor) {
  EXPECT_THAT([] { verbena::run(meet(stay_silent, visit, {})); },
              ThrowsMessage<std::runtime_error>(HasSubstr("the peer is not")));
}

TEST(doctors_exchange, refuses_a_greeting_that_is_cut_short_or_out_of_range) {
  auto const sound = greeting(largest);
  EXPECT_EQ(size_in(sound), largest);
  EXPECT_EQ(size_in(std::span(sound).first(sound.size() - 1)), 0);
  EXPECT_EQ(size_in(greeting(largest * 2)), 0);
  EXPECT_EQ(size_in(greeting(smallest / 2)), 0);
}

}  // namespace
}  // namespace cli::exchange
