// The program of docs/tutorial.md: clients vote by message, and read the tally without the server's help.
#include <verbena/verbena.h>

#include <iostream>

using namespace std::chrono_literals;

namespace {

constexpr std::array<std::string_view, 3> choices{"tea", "coffee", "water"};

verbena::task<void> count_votes(std::shared_ptr<verbena::qp> qp, std::shared_ptr<verbena::local_mr> tally) {
  auto channel = co_await verbena::with_timeout(10s, verbena::channel::open(qp, {.longest = 1024}));
  auto const handle = tally->serialize();
  co_await channel.send(handle);
  while (auto const vote = co_await channel.recv()) {
    auto const index = static_cast<std::size_t>(std::ranges::find(choices, vote->text()) - choices.begin());
    if (index < choices.size()) ++tally->as<std::uint64_t>()[index];
    std::string_view const answer = index < choices.size() ? "counted" : "unknown";
    co_await channel.send(answer);
  }
}

verbena::task<void> log_failure(verbena::task<void> work) {
  auto const outcome = co_await verbena::as_result(std::move(work));
  if (!outcome) std::cerr << "lost a client: " << outcome.error().what() << '\n';
}

// A listener goes on after a failure, such as a QP that cannot be made, unless its device is gone.
verbena::task<std::shared_ptr<verbena::qp>> next_client(verbena::listener &listener) {
  while (true) {
    auto const client = co_await verbena::as_result(listener.accept());
    if (client || client.error().code() == verbena::errc::device_failed) co_return client.value();
    co_await verbena::sleep_for(10ms);  // This throws if we were cancelled.
    std::cerr << "cannot accept: " << client.error().what() << '\n';
  }
}

verbena::task<void> server(std::string address) {
  auto const pd = verbena::domain_for(address);
  auto const tally = pd->allocate(choices.size() * sizeof(std::uint64_t), verbena::access::remote_read);
  auto listener = co_await verbena::listen(address, {.pd = pd});
  std::cout << "listening on " << listener.address() << '\n' << std::flush;
  while (true) verbena::spawn(log_failure(count_votes(co_await next_client(listener), tally)));
}

verbena::task<void> client(std::string address, std::string choice) {
  auto const qp = co_await verbena::connect(address);
  auto channel = co_await verbena::channel::open(qp);
  auto const tally = verbena::remote_mr::deserialize((co_await channel.recv()).value().bytes());

  co_await channel.send(choice);
  auto const answer = co_await channel.recv();
  if (answer.value().text() != "counted") throw std::runtime_error("the server has no such choice");

  std::array<std::uint64_t, choices.size()> votes{};
  co_await qp->read(tally, votes.data(), sizeof votes);
  for (std::size_t i = 0; i < votes.size(); ++i) std::cout << choices[i] << ": " << votes[i] << '\n';
  co_await channel.close();
}

}  // namespace

int main(int argc, char **argv) try {
  if (argc == 2) {
    verbena::run(server(argv[1]));
  } else if (argc == 3) {
    verbena::run(verbena::with_timeout(30s, client(argv[1], argv[2])));
  } else {
    throw std::runtime_error("usage: vote HOST:PORT [CHOICE]");
  }
} catch (std::exception const &failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
