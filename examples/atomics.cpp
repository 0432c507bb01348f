// How do clients share a counter and a lock in a server's memory, with no server code?
#include <verbena/verbena.h>

#include <cstddef>
#include <cstdio>

namespace {

struct shared {
  std::uint64_t counter;
  std::uint64_t lock;     // 0, or its holder's number
  std::uint64_t balance;  // which the lock guards
};

constexpr std::uint64_t clients = 4;
constexpr std::uint64_t rounds = 50;

verbena::task<void> client(std::shared_ptr<verbena::qp> qp, verbena::remote_mr memory, std::uint64_t me) {
  auto const counter = memory.slice(offsetof(shared, counter), 8);
  auto const lock = memory.slice(offsetof(shared, lock), 8);
  auto const balance = memory.slice(offsetof(shared, balance), 8);
  auto const buffer = qp->pd_ptr()->allocate(8);
  auto &value = buffer->as<std::uint64_t>().front();

  for (std::uint64_t round = 0; round < rounds; ++round) {
    co_await qp->fetch_and_add(counter, buffer, 1);

    // The buffer gets the old value, so 0 means that the lock is ours. A holder that dies keeps it for ever:
    // a real lock needs a lease.
    do {
      co_await qp->compare_and_swap(lock, buffer, 0, me);
    } while (value != 0);
    co_await qp->read(balance, buffer);
    value += 10;
    co_await qp->write(balance, buffer);
    // Not with a write: a device's atomics are atomic only among themselves.
    co_await qp->compare_and_swap(lock, buffer, me, 0);
  }
}

verbena::task<shared> everyone() {
  // One key serves every client only if their connections share a domain.
  auto const domain = verbena::domain_for("127.0.0.1:0");
  auto listener = co_await verbena::listen("127.0.0.1:0", {.pd = domain});
  std::vector<std::shared_ptr<verbena::qp>> connected;
  std::vector<std::shared_ptr<verbena::qp>> accepted;
  while (connected.size() < clients) {
    connected.push_back(co_await verbena::connect(listener.address()));
    accepted.push_back(co_await listener.accept());
  }
  // A real server would send each client `memory->serialize()`.
  auto const memory = domain->allocate(sizeof(shared), verbena::access::all);
  verbena::scope tasks;
  for (std::uint64_t number = 1; auto const &qp : connected)
    tasks.spawn(client(qp, memory->remote(), number++));
  co_await tasks.join();
  co_return memory->as<shared>().front();
}

}  // namespace

int main() {
  auto const [counter, lock, balance] = verbena::run(everyone());
  std::printf("counter %ju, balance %ju\n", std::uintmax_t{counter}, std::uintmax_t{balance});
  return counter == clients * rounds && balance == 10 * counter && lock == 0 ? 0 : 1;
}
