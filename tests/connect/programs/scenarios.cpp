// What needs a machine arranged for it. tests/kernel does the arranging.
#include <verbena/rpc.h>

#include <algorithm>
#include <iostream>

namespace {

using namespace std::chrono_literals;
using verbena::task;
using verbena::via;

constexpr std::size_t table_size = 1 << 20;

void insist(bool holds, std::string const &claim) {
  if (!holds) throw std::runtime_error("not so: " + claim);
}

// Tells each client the MTU that it settled on, and lends it a table.
task<void> serve(via way, int clients) {
  // These come first, so that a visitor who has been served knows that they listen.
  auto const hidden_ipv4 = co_await verbena::listen("127.0.0.1:7472", {.via = way});
  auto const hidden_ipv6 = co_await verbena::listen("[::1]:7473", {.via = way});
  for (auto const *address : {"127.0.0.1:7472", "[::1]:7473"})
    co_await verbena::connect(address, {.via = way});
  auto listener = co_await verbena::listen(":7471", {.via = way});
  for (int served = 0; served < clients; ++served) {
    auto const peer = co_await listener.accept();
    auto const table = peer->pd_ptr()->allocate(table_size, verbena::access::all);
    std::ranges::fill(table->bytes(), std::byte{1});
    auto const handle = table->serialize();
    auto const mtu = peer->peer_path().mtu;
    co_await peer->send(&mtu, sizeof mtu);
    co_await peer->send(handle.data(), handle.size());
    auto const ending = co_await peer->closed();
    insist(ending == verbena::errc::peer_closed, "the client closed");
    insist(std::ranges::count(table->bytes(), std::byte{2}) == table_size, "the client wrote the table");
  }
}

task<void> knock_at_loopback_listener(via way, std::string host) {
  auto const address = host + (host.starts_with('[') ? ":7473" : ":7472");
  auto const made = co_await verbena::as_result(verbena::connect(address, {.via = way}));
  insist(!made, "a listener on a loopback address turns another host away");
  std::string const why = made.error().what();
  insist(why.find(way == via::tcp ? "nobody listens" : "serves only its own host") != std::string::npos,
         "this gives the reason: " + why);
  std::cout << why << '\n';
}

task<void> visit(via way, std::string host) {
  auto const address = host + ":7471";
  auto const domain = verbena::domain_for(address);
  auto made = co_await verbena::as_result(verbena::connect(address, {.via = way, .pd = domain}));
  // The server starts at about the same time.
  for (int tries = 0; !made && made.error().code() == std::errc::connection_refused && tries < 100; ++tries) {
    co_await verbena::sleep_for(200ms);
    made = co_await verbena::as_result(verbena::connect(address, {.via = way, .pd = domain}));
  }
  auto const peer = *made;
  co_await knock_at_loopback_listener(way, host);
  std::uint32_t mtu = 0;
  std::array<std::uint8_t, verbena::remote_mr::serialized_size> handle{};
  co_await peer->recv(&mtu, sizeof mtu);
  co_await peer->recv(handle.data(), handle.size());
  insist(mtu == peer->peer_path().mtu, "both ends have one MTU");
  auto const table = verbena::remote_mr::deserialize(handle);
  auto const copy = domain->allocate(table_size);
  co_await peer->read(table, copy);
  insist(std::ranges::count(copy->bytes(), std::byte{1}) == table_size, "the table was read");
  std::ranges::fill(copy->bytes(), std::byte{2});
  co_await peer->write(table, copy);
  co_await peer->close();
  std::cout << address << (way == via::tcp ? " by TCP" : " by CM") << ": MTU " << mtu << '\n';
}

constexpr verbena::rpc::method<std::string, std::string> echo{"echo"};
constexpr verbena::rpc::method<void, void> increment{"increment"};
constexpr verbena::rpc::method<void, void> hang{"hang"};
constexpr verbena::rpc::method<void, void> leave{"leave"};

task<void> serve_calls(int clients) {
  auto service = co_await verbena::rpc::listen(":7474", {.threads = 2});
  std::atomic<int> left = clients;
  service.handle(echo, [](std::string text) { return text; });
  service.handle(increment, [](verbena::rpc::call &call) -> task<void> {
    std::vector<std::byte> bytes(call.from_length());
    co_await call.pull(bytes);
    for (auto &each : bytes) each = static_cast<std::byte>(static_cast<int>(each) + 1);
    co_await call.push(bytes);
  });
  service.handle(hang, [] { return verbena::sleep_for(1h); });
  service.handle(leave, [&] {
    if (--left == 0) service.stop(60s);
  });
  co_await service.serve();
}

task<void> make_calls(std::string host) {
  auto client = co_await verbena::rpc::connect(host + ":7474");
  std::string const text(300'000, 'x');
  auto const [first, second] = co_await verbena::when_all(client.call(echo, text), client.call(echo, "y"));
  insist(first == text && second == "y", "both calls are echoed");
  auto const memory = client.pd_ptr()->allocate(table_size);
  verbena::rpc::bulk const both_ways{memory->slice(), memory->slice()};
  auto const late = co_await verbena::as_result(verbena::with_timeout(200ms, client.call(hang, both_ways)));
  insist(!late && late.error().code() == std::errc::timed_out, "a call times out");
  co_await client.call(increment, both_ways);
  insist(std::ranges::count(memory->bytes(), std::byte{1}) == table_size, "bulk data moves both ways");
  co_await client.call(leave);
  std::cout << host << ": calls\n";
}

task<void> lack_a_device() {
  for (auto const way : {via::rdma_cm, via::tcp}) {
    auto const server = co_await verbena::as_result(verbena::listen("127.0.0.1:0", {.via = way}));
    insist(!server, "listening fails");
    auto const client = co_await verbena::as_result(verbena::connect("127.0.0.1:7471", {.via = way}));
    insist(!client, "connecting fails");
    for (auto const &why : {server.error(), client.error()}) {
      insist(why.code() == verbena::errc::no_device &&
                 std::string_view(why.what()).find("verbena run") != std::string::npos,
             std::string("this names the cause and the remedy: ") + why.what());
    }
  }
}

// Prints a line when it is ready for the device to be removed.
task<void> lose_the_device() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  auto const near = co_await verbena::connect(listener.address());
  auto const far = co_await listener.accept();
  auto const buffer = far->pd_ptr()->allocate(8);
  std::cout << "connected\n" << std::flush;
  auto const received = co_await verbena::as_result(far->recv(buffer));
  insist(!received, "the receive fails");
  auto const ending = co_await near->closed();
  insist(ending == verbena::errc::device_failed || received.error().cause() == verbena::errc::device_failed,
         std::string("an end names the device: ") + received.error().what());
  auto const accepted = co_await verbena::as_result(listener.accept());
  insist(!accepted && accepted.error().code() == verbena::errc::device_failed, "accept names the device");
}

task<void> play(std::vector<std::string> words) {
  if (words.size() == 1 && words[0] == "no-device") co_return co_await lack_a_device();
  if (words.size() == 1 && words[0] == "removal") co_return co_await lose_the_device();
  if (words.size() == 2 && words[0] == "serve") {
    co_await verbena::when_all(serve(via::rdma_cm, std::stoi(words[1])), serve(via::tcp, std::stoi(words[1])),
                               serve_calls(std::stoi(words[1])));
    co_return;
  }
  if (words.size() < 2 || words[0] != "visit")
    throw std::invalid_argument("usage: connect_scenarios serve HOSTS | visit HOST... | removal | no-device");
  for (auto const &host : std::span(words).subspan(1)) {
    for (auto const way : {via::rdma_cm, via::tcp}) co_await visit(way, host);
    co_await make_calls(host);
  }
}

}  // namespace

int main(int argc, char **argv) try {
  verbena::run(verbena::with_timeout(120s, play({argv + 1, argv + argc})));
} catch (std::exception const &failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
