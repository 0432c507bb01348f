#include <verbena/verbena.h>

#include <cstdio>

verbena::task<void> server() {
  auto listener = co_await verbena::listen("127.0.0.1:7471");
  auto qp = co_await listener.accept();
  auto table = qp->pd_ptr()->allocate(1 << 20, verbena::access::remote_read);
  auto handle = table->serialize();
  co_await qp->send(handle.data(), handle.size());
  co_await qp->closed();
}

verbena::task<void> client() {
  auto qp = co_await verbena::connect("127.0.0.1:7471");
  std::uint8_t handle[verbena::remote_mr::serialized_size];
  co_await qp->recv(handle, sizeof handle);
  auto table = verbena::remote_mr::deserialize(handle);
  auto copy = qp->pd_ptr()->allocate(table.length());
  co_await qp->read(table, copy);
}

int main(int argc, char **) try {
  verbena::run(argc > 1 ? client() : server());
} catch (verbena::error const &failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
