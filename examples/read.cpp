// How do I read a peer's memory, without its program taking part?
#include <verbena/verbena.h>

#include <cstdio>
#include <numeric>

namespace {

// Says where its table is, and then does nothing.
verbena::task<void> owner(verbena::listener &listener) {
  auto const qp = co_await listener.accept();
  auto const table = qp->pd_ptr()->allocate(1000 * sizeof(int), verbena::access::remote_read);
  std::iota(table->as<int>().begin(), table->as<int>().end(), 0);
  auto const handle = table->serialize();
  co_await qp->send(handle.data(), handle.size());
  co_await qp->closed();
}

verbena::task<bool> reader(std::string address) {
  auto const qp = co_await verbena::connect(address);
  auto const table = verbena::remote_mr::deserialize((co_await qp->receive()).bytes());

  auto const copy = qp->pd_ptr()->allocate(3 * sizeof(int));
  co_await qp->read(table.slice(500 * sizeof(int)), copy);
  auto const entries = copy->as<int>();
  std::printf("entries 500 to 502: %d %d %d\n", entries[0], entries[1], entries[2]);
  co_return entries[0] == 500 && entries[1] == 501 && entries[2] == 502;
}

verbena::task<bool> both() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  co_return std::get<1>(co_await verbena::when_all(owner(listener), reader(listener.address())));
}

}  // namespace

int main() { return verbena::run(both()) ? 0 : 1; }
