// One conversation between two processes, with every operation, spoken by an rdmapp program and by plain
// verbs:
//
//   client: QP, with a greeting  ->  <-  server: QP, with that greeting; then its table, in a send
//   client: read, write, fetch-and-add, compare-and-swap, write with immediate, and a long send
#include "program.h"

#include "support/process.h"
#include "verbs_peer.h"

namespace {

using rdmapp::socket::tcp_connection;
using rdmapp::socket::tcp_listener;
using verbs::bytes;
using verbs::pattern;

// Several packets long, so that the two ends must agree on the MTU.
constexpr uint32_t table_size = 20'000;
constexpr uint32_t immediate = 0x01020304;
constexpr uint64_t addend = 5;
constexpr uint64_t swapped_in = 0x1122334455667788;

bytes greeting() { return {'h', 'i', 0xff}; }
bytes first_table() { return pattern(table_size, 1); }
bytes written_table() { return pattern(table_size, 2); }
bytes farewell() { return pattern(table_size, 3); }

uint64_t first_word(bytes const &table) {
  uint64_t word = 0;
  std::memcpy(&word, table.data(), sizeof word);
  return word;
}

// The write with immediate puts the compare-and-swap's result in the second word.
bytes last_table() {
  auto table = written_table();
  uint64_t const words[] = {swapped_in, first_word(table) + addend};
  std::memcpy(table.data(), words, sizeof words);
  return table;
}

rdmapp::task<void> serve(rdmapp::acceptor &acceptor) {
  auto qp = co_await acceptor.accept();
  EXPECT_EQ(qp->user_data(), greeting());
  auto table = first_table();
  auto mr = std::make_shared<rdmapp::local_mr>(qp->pd_ptr()->reg_mr(table.data(), table.size()));
  auto handle = mr->serialize();
  co_await qp->send(handle.data(), handle.size());

  auto [written, imm] = co_await qp->recv(mr);
  EXPECT_EQ(written, 8);
  EXPECT_EQ(imm, immediate);
  EXPECT_EQ(table, last_table());

  bytes last(2 * table_size);
  auto [length, none] = co_await qp->recv(last.data(), last.size());
  last.resize(length);
  EXPECT_EQ(last, farewell());
  EXPECT_FALSE(none.has_value());
}

rdmapp::task<void> visit(rdmapp::connector &connector) {
  using namespace rdmapp;
  auto connected = co_await connector.connect(greeting());
  EXPECT_EQ(connected->user_data(), greeting());
  char handle[remote_mr::kSerializedSize];
  co_await connected->recv(handle, sizeof(handle));
  auto table = remote_mr::deserialize(handle);

  bytes copy(table.length());
  EXPECT_EQ(co_await connected->read(table, copy.data(), copy.size()), table_size);
  EXPECT_EQ(copy, first_table());
  copy = written_table();
  EXPECT_EQ(co_await connected->write(table, copy.data(), copy.size()), table_size);

  uint64_t old = 0;
  co_await connected->fetch_and_add(table, &old, sizeof(old), addend);
  EXPECT_EQ(old, first_word(copy));
  co_await connected->compare_and_swap(table, &old, sizeof(old), old + addend, swapped_in);
  remote_mr second_word(static_cast<char *>(table.addr()) + 8, 8, table.rkey());
  co_await connected->write_with_imm(second_word, &old, sizeof(old), immediate);
  copy = farewell();
  co_await connected->send(copy.data(), copy.size());
}

void rdmapp_server(tcp_listener const &listener) {
  auto device = std::make_shared<rdmapp::device>(0, 1);
  auto pd = std::make_shared<rdmapp::pd>(device);
  auto recv_cq = std::make_shared<rdmapp::cq>(device);
  auto send_cq = std::make_shared<rdmapp::cq>(device);
  auto executor = std::make_shared<rdmapp::executor>(2);
  auto recv_poller = std::make_shared<rdmapp::cq_poller>(recv_cq, executor);
  auto send_poller = std::make_shared<rdmapp::cq_poller>(send_cq, executor, 32);
  rdmapp::acceptor acceptor(listener, pd, recv_cq, send_cq);
  auto serving = serve(acceptor);
  serving.detach();
  serving.get_future().get();
}

void rdmapp_client(uint16_t port) {
  auto device = std::make_shared<rdmapp::device>();
  auto cq = std::make_shared<rdmapp::cq>(device);
  rdmapp::cq_poller poller{cq};
  rdmapp::connector connector{port, std::make_shared<rdmapp::pd>(device), cq};
  visit(connector).get_future().get();
}

void learn_peer(verbs::rdmapp_peer &self, tcp_connection const &connection) {
  std::array<uint8_t, verbs::rdmapp_peer::qp_size> fixed{};
  connection.read(fixed.data(), fixed.size());
  bytes user_data(self.connect(fixed));
  connection.read(user_data.data(), user_data.size());
  EXPECT_EQ(user_data, greeting());
}

void verbs_server(tcp_listener const &listener) {
  verbs::rdmapp_peer self;
  auto const connection = listener.accept();
  learn_peer(self, *connection);
  connection->write(self.describe_qp(greeting()));

  auto table = first_table();
  verbs::region const offered(self.pd(), table);
  auto const handle = verbs::rdmapp_peer::describe(offered);
  self.run({.opcode = IBV_WR_SEND},
           verbs::region(self.pd(), handle).local(0, verbs::rdmapp_peer::region_size));

  auto const notice = self.receive(offered.local(0, table_size));
  EXPECT_EQ(notice.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(notice.imm_data, immediate);
  EXPECT_EQ(table, last_table());
  EXPECT_EQ(self.receive(offered.local(0, table_size)).byte_len, table_size);
  EXPECT_EQ(table, farewell());
}

void verbs_client(uint16_t port) {
  verbs::rdmapp_peer self;
  auto const connection = tcp_connection::to(port);
  connection->write(self.describe_qp(greeting()));
  learn_peer(self, *connection);

  bytes copy(table_size);
  verbs::region const memory(self.pd(), copy);
  auto const whole = memory.local(0, table_size);
  auto const word = memory.local(0, 8);
  EXPECT_EQ(self.receive(whole).byte_len, verbs::rdmapp_peer::region_size);
  auto const [address, length, rkey] = verbs::rdmapp_peer::parse_region(copy);
  EXPECT_EQ(length, table_size);

  self.run({.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {address, rkey}}}, whole);
  EXPECT_EQ(copy, first_table());
  std::ranges::copy(written_table(), copy.begin());
  self.run({.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {address, rkey}}}, whole);
  self.run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr = {.atomic = {address, addend, 0, rkey}}}, word);
  self.run({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
            .wr = {.atomic = {address, first_word(copy) + addend, swapped_in, rkey}}},
           word);
  ibv_send_wr notice{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .wr = {.rdma = {address + 8, rkey}}};
  notice.imm_data = immediate;
  self.run(notice, word);
  std::ranges::copy(farewell(), copy.begin());
  self.run({.opcode = IBV_WR_SEND}, whole);
}

bool converse(decltype(rdmapp_server) *server, decltype(rdmapp_client) *client) {
  tcp_listener const listener;
  support::child serving([&](support::line &) { server(listener); });
  client(listener.port());
  return serving.passed();
}

TEST(program, does_every_operation_between_two_processes) {
  EXPECT_TRUE(converse(rdmapp_server, rdmapp_client));
}
TEST(program, serves_a_peer_that_runs_rdmapp) { EXPECT_TRUE(converse(rdmapp_server, verbs_client)); }
TEST(program, connects_to_a_peer_that_runs_rdmapp) { EXPECT_TRUE(converse(verbs_server, rdmapp_client)); }

}  // namespace
