// How can a GET be one RDMA read, when the server may be changing the value at that moment? Each slot carries
// a checksum, and a reader that finds it wrong reads again. A version at each end of the slot would not do: a
// device may read the bytes in any order.
#include <verbena/verbena.h>

#include <algorithm>
#include <cstdio>

namespace {

struct slot {
  // FNV-1a, since both ends must compute the same.
  std::uint64_t sum() const {
    std::uint64_t hash = 0xcbf29ce484222325 ^ key;
    for (char const each : value) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
    return hash;
  }

  std::uint64_t key;  // never 0
  std::array<char, 48> value;
  std::uint64_t checksum;
};

// Keys that share a slot evict each other, as in a cache.
constexpr std::size_t slot_count = 64;

// PUTs are messages. The server never hears of a GET.
verbena::task<void> server(verbena::listener &listener) {
  auto channel = co_await verbena::channel::open(co_await listener.accept());
  auto const table =
      channel.qp_ptr()->pd_ptr()->allocate(slot_count * sizeof(slot), verbena::access::remote_read);
  for (auto &empty : table->as<slot>()) empty.checksum = empty.sum();
  auto const handle = table->serialize();
  co_await channel.send(std::as_bytes(std::span(handle)));

  slot put{};
  while (co_await channel.recv(std::as_writable_bytes(std::span(&put, 1))) == sizeof put) {
    auto &target = table->as<slot>()[put.key % slot_count];
    target.key = put.key;
    // Slowly, so that readers do meet torn values.
    for (std::size_t index = 0; index < put.value.size(); ++index) {
      target.value[index] = put.value[index];
      co_await verbena::yield();
    }
    target.checksum = target.sum();
  }
}

struct store {
  verbena::task<void> put(std::uint64_t key, std::string value) {
    slot request{.key = key};
    value.copy(request.value.data(), request.value.size() - 1);
    co_await channel.send(std::as_bytes(std::span(&request, 1)));
  }

  verbena::task<std::optional<std::string>> get(std::uint64_t key) {
    for (slot copy{};; ++torn_reads) {
      co_await channel.qp_ptr()->read(table.slice(key % slot_count * sizeof copy), &copy, sizeof copy);
      if (copy.checksum != copy.sum()) continue;
      if (copy.key != key) co_return std::nullopt;
      co_return std::string(copy.value.begin(), std::ranges::find(copy.value, '\0'));
    }
  }

  verbena::channel channel;
  verbena::remote_mr table;
  int torn_reads = 0;
};

verbena::task<bool> client(std::string address) {
  auto channel = co_await verbena::channel::open(co_await verbena::connect(address));
  auto const table = verbena::remote_mr::deserialize((co_await channel.recv()).value().bytes());
  store remote{std::move(channel), table};

  // Until a PUT shows, each GET must give the whole of the value before it.
  bool all_whole = true;
  std::optional<std::string> before;
  for (int round = 0; round < 26 || remote.torn_reads == 0; ++round) {
    std::string const value(40, static_cast<char>('a' + round % 26));
    co_await remote.put(7, value);
    for (auto seen = before; seen != value;) {
      seen = co_await remote.get(7);
      all_whole &= seen == before || seen == value;
    }
    before = value;
  }
  std::printf("torn reads were detected, and %s\n",
              all_whole ? "every GET gave a whole value" : "one got through");
  co_await remote.channel.close();
  co_return all_whole;
}

verbena::task<bool> both() {
  auto listener = co_await verbena::listen("127.0.0.1:0");
  co_return std::get<1>(co_await verbena::when_all(server(listener), client(listener.address())));
}

}  // namespace

int main() { return verbena::run(verbena::with_timeout(std::chrono::seconds(60), both())) ? 0 : 1; }
