// An echo server with one loop for each core, up to eight. They share only the device: each has its own port,
// CQ and SRQ, and serves any number of clients from that one SRQ. It runs until its standard input ends.
#include <verbena/verbena.h>

#include <algorithm>
#include <cstdio>
#include <list>
#include <thread>

namespace {

// A client that has gone costs only its own reply. One that never receives is dropped, or its requests would
// soon be all that the SRQ may hold.
verbena::task<void> reply_to(verbena::message request) {
  auto const patience = std::chrono::seconds(5);
  auto const most_replies_waiting = 1000U;
  auto const client = request.qp_ptr();
  if (!client) co_return;
  if (client->stats().send_queue.in_flight >= most_replies_waiting) co_return co_await client->close();
  static_cast<void>(co_await verbena::as_result(verbena::with_timeout(patience, client->send(request))));
}

verbena::task<void> echo(verbena::srq &requests) {
  while (true) verbena::spawn(reply_to(co_await requests.receive()));
}

verbena::task<void> keep_until_closed(std::shared_ptr<verbena::qp> client) { co_await client->closed(); }

// A listener goes on after a failure, such as a QP that cannot be made, unless its device is gone.
verbena::task<std::shared_ptr<verbena::qp>> next_client(verbena::listener &listener) {
  while (true) {
    auto const client = co_await verbena::as_result(listener.accept());
    if (client || client.error().code() == verbena::errc::device_failed) co_return client.value();
    co_await verbena::sleep_for(std::chrono::milliseconds(10));  // This throws if we were cancelled.
    std::fprintf(stderr, "cannot accept: %s\n", client.error().what());
  }
}

verbena::task<void> accept_clients(verbena::listener &listener) {
  while (true) verbena::spawn(keep_until_closed(co_await next_client(listener)));
}

verbena::task<void> serve(std::shared_ptr<verbena::device> device, std::string host) {
  auto const domain = std::make_shared<verbena::pd>(device);
  auto const requests = std::make_shared<verbena::srq>(domain, 64);
  auto listener = co_await verbena::listen(host + ":0", {.srq = requests});
  std::printf("%s\n", listener.address().c_str());
  std::fflush(stdout);
  co_await verbena::when_all(accept_clients(listener), echo(*requests));
}

}  // namespace

int main(int argc, char **argv) try {
  auto const device = std::make_shared<verbena::device>();
  // Each pins under 1 MiB, and an ordinary user may usually pin 8.
  std::list<verbena::loop_thread> workers(std::clamp(std::thread::hardware_concurrency(), 1U, 8U));
  for (auto &worker : workers) worker.loop().spawn(serve(device, argc > 1 ? argv[1] : "127.0.0.1"));
  while (std::getchar() != EOF) {
  }
  for (auto &worker : workers) worker.stop();
} catch (verbena::error const &failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
