#include "doctor/features.h"

#include <fmt/format.h>
#include <verbena/verbena.h>

#include <array>

#include "doctor/pattern.h"
#include "terminal.h"

namespace cli::features {
namespace {

using namespace std::chrono_literals;
using verbena::access;
using verbena::as_result;
using verbena::connection_options;
using verbena::local_slice;
using verbena::task;
using verbena::when_all;
using region = std::shared_ptr<verbena::local_mr>;

constexpr std::uint32_t immediate = 0x01020304;
constexpr auto a_moment = 50ms;

void require(bool holds, char const *otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

template <class T>
void require_error(verbena::result<T> const &outcome, std::error_code wanted, char const *what) {
  if (outcome) throw std::runtime_error(fmt::format("{} succeeded", what));
  if (outcome.error().cause() != wanted)
    throw std::runtime_error(fmt::format("{} gave the wrong error: {}", what, outcome.error().what()));
}

// Both ends of a connection. Each has a region: `mine` holds a pattern, and `theirs` is open to the near end.
struct link {
  verbena::device const &port() const { return *near->pd_ptr()->device_ptr(); }

  std::shared_ptr<verbena::qp> near;
  std::shared_ptr<verbena::qp> far;
  region mine;
  region theirs;
};

task<link> make_link(connection_options near, connection_options far) {
  auto listener = co_await verbena::listen("127.0.0.1:0", far);
  link made;
  made.near = co_await verbena::connect(listener.address(), near);
  made.far = co_await listener.accept();
  auto const size = std::min<std::size_t>(
      {64 << 10, made.port().attributes().max_mr_size, made.port().port_attributes().max_msg_sz});
  made.mine = made.near->pd_ptr()->allocate(size);
  made.theirs = made.far->pd_ptr()->allocate(size, access::remote_read | access::remote_write);
  fill_pattern(made.mine->bytes(), 1);
  co_return made;
}

task<link> make_link(connection_options options) { return make_link(options, options); }

// Each moves the bytes of `here` to `there`, or back.
using movement = task<void> (*)(link const &, local_slice here, local_slice there);

task<void> by_send(link const &ends, local_slice here, local_slice there) {
  auto const got = std::get<0>(co_await when_all(ends.far->recv(there), ends.near->send(here)));
  require(got.first == here.length() && !got.second, "a receive gave the wrong length, or an immediate");
}

task<void> by_send_with_imm(link const &ends, local_slice here, local_slice there) {
  auto const got =
      std::get<0>(co_await when_all(ends.far->recv(there), ends.near->send_with_imm(here, immediate)));
  require(got.first == here.length() && got.second == immediate,
          "a receive gave the wrong length or immediate");
}

// The send makes sure that the far end's CPU can see what was written.
task<void> by_write(link const &ends, local_slice here, local_slice /*there*/) {
  co_await ends.near->write(ends.theirs->remote(), here);
  co_await by_send(ends, {}, {});
}

task<void> by_write_with_imm(link const &ends, local_slice here, local_slice /*there*/) {
  auto const got = std::get<0>(co_await when_all(
      ends.far->recv(local_slice()), ends.near->write_with_imm(ends.theirs->remote(), here, immediate)));
  require(got.first == here.length() && got.second == immediate,
          "a receive gave the wrong length or immediate");
}

task<void> by_read(link const &ends, local_slice here, local_slice /*there*/) {
  co_await ends.near->read(ends.theirs->remote(), here);
}

task<void> by_late_receive(link const &ends, local_slice here, local_slice there) {
  auto const late = [&]() -> task<void> {
    co_await verbena::sleep_for(10ms);
    co_await ends.far->recv(there);
  };
  co_await when_all(ends.near->send(here), late());
}

// The sizes lie around where devices change their ways: inside a completion, inline, one packet, and many.
task<std::string> at_every_size(link const &ends, movement move) {
  auto const most = ends.mine->length();
  auto const source = (move == by_read ? ends.theirs : ends.mine)->bytes();
  auto const target = (move == by_read ? ends.mine : ends.theirs)->bytes();
  unsigned seed = 1;
  for (auto size : std::to_array<std::size_t>({0, 1, 32, 33, 64, 96, 97, 128, 129, 1024, 4097, most})) {
    size = std::min(size, most);
    fill_pattern(source, ++seed);
    fill_pattern(target, ++seed);
    std::vector wanted(target.begin(), target.end());
    std::ranges::copy(source.first(size), wanted.begin());
    co_await move(ends, ends.mine->slice(0, size), ends.theirs->slice(0, size));
    verify_bytes(target, wanted, fmt::format("a transfer of {} bytes", size));
  }
  co_return fmt::format("from 0 B to {}", size_text(most));
}

template <movement Move>
task<std::string> transfers(connection_options options) {
  auto const ends = co_await make_link(options);
  co_return co_await at_every_size(ends, Move);
}

task<std::string> queues(connection_options options) {
  auto const ends = co_await make_link(options);
  auto const granted = ends.near->capacities();
  auto const path = ends.near->peer_path();
  co_return fmt::format(
      "{} sends, {} receives, {} entries, {} inline bytes, {} reads at once, MTU {}, GID {}",
      granted.max_send_wr, granted.max_recv_wr, granted.max_send_sge, granted.max_inline_data,
      path.outgoing_reads, path.mtu, path.gid_index);
}

task<std::string> rdma_cm(connection_options options) {
  options.via = verbena::via::rdma_cm;
  auto const ends = co_await make_link(options);
  co_await at_every_size(ends, by_send);
  co_await at_every_size(ends, by_read);
  co_await ends.near->close();
  require(co_await ends.far->closed() == verbena::errc::peer_closed, "the peer did not hear of the close");
  co_return "connected, sent, read and closed";
}

region word_for_atomics(link const &ends, std::uint64_t value) {
  if (!ends.port().capabilities().atomics) throw absent("the device has no atomics");
  auto word = ends.far->pd_ptr()->allocate(sizeof value, access::remote_atomic);
  word->as<std::uint64_t>().front() = value;
  return word;
}

// No byte of it equals another, so a device that swaps them is found out.
constexpr std::uint64_t first_value = 0x01020304050607ff;

task<std::string> fetch_add(connection_options options) {
  auto const ends = co_await make_link(options);
  auto const word = word_for_atomics(ends, first_value);
  auto const old = ends.mine->slice(0, 8);
  for (std::uint64_t const before : {first_value, first_value + 3}) {
    co_await ends.near->fetch_and_add(word->remote(), old, 3);
    require(old.as<std::uint64_t>().front() == before, "it gave the wrong old value");
  }
  require(word->as<std::uint64_t>().front() == first_value + 6, "it left the wrong sum");
  co_return "in the host's byte order";
}

task<std::string> compare_swap(connection_options options) {
  auto const ends = co_await make_link(options);
  auto const word = word_for_atomics(ends, first_value);
  auto const old = ends.mine->slice(0, 8);
  for (std::uint64_t const guess : {first_value + 1, first_value}) {
    co_await ends.near->compare_and_swap(word->remote(), old, guess, 7);
    require(old.as<std::uint64_t>().front() == first_value, "it gave the wrong old value");
  }
  require(word->as<std::uint64_t>().front() == 7, "it did not swap");
  co_return "swaps only on a match";
}

task<std::string> unregistered(connection_options options) {
  auto const ends = co_await make_link(options);
  // Inline, copied, and registered for the occasion.
  auto const most = std::min<std::size_t>(
      {256 << 10, ends.port().attributes().max_mr_size, ends.port().port_attributes().max_msg_sz});
  for (auto const size : std::to_array<std::size_t>({8, 2000, most})) {
    auto const sent = pattern(2, size);
    std::vector<std::byte> got(size);
    co_await when_all(ends.far->recv(got.data(), size), ends.near->send(sent.data(), size));
    verify_bytes(got, sent, "a send");
  }
  co_return fmt::format("sends from and to the heap, up to {}", size_text(most));
}

task<std::string> on_demand(connection_options options) {
  auto const ends = co_await make_link(options);
  if (!ends.port().capabilities().on_demand_paging) throw absent("the device has no on-demand paging");
  std::vector<std::byte> plain(ends.mine->length());
  auto const paged =
      ends.far->pd_ptr()->reg_mr(plain.data(), plain.size(), access::local_write | access::on_demand);
  co_await by_send(ends, ends.mine->slice(), paged.slice());
  verify_bytes(plain, ends.mine->bytes(), "a send");
  co_return "a send into pages that are not pinned";
}

task<std::string> batches(connection_options options) {
  auto const ends = co_await make_link(options);
  // Far more than the send queue holds, so that it wraps.
  constexpr std::size_t count = 1024;
  auto const piece = ends.mine->length() / count;
  verbena::batch work(ends.near);
  for (auto offset = count * piece; offset != 0;) {
    offset -= piece;
    work.write(ends.theirs->remote().slice(offset, piece), ends.mine->slice(offset, piece));
  }
  co_await work.submit();
  std::ranges::fill(ends.mine->bytes(), std::byte{});
  work.clear();
  for (auto offset = count * piece; offset != 0;) {
    offset -= piece;
    work.read(ends.theirs->remote().slice(offset, piece), ends.mine->slice(offset, piece));
  }
  co_await work.submit();
  verify_bytes(ends.mine->bytes().first(count * piece), pattern(1, count * piece), "a batch");
  co_return fmt::format("{} writes, and as many reads", count);
}

task<void> receive_from(link const &ends, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    auto const sent = ends.mine->slice(index, 100);
    auto const got = std::get<0>(co_await when_all(ends.far->receive(), ends.near->send(sent)));
    verify_bytes(got.bytes(), sent.bytes(), "a send");
  }
}

task<std::string> connections(connection_options options) {
  std::vector<link> links;
  while (links.size() < 8) {
    links.push_back(co_await make_link(options));
    co_await receive_from(links.back(), 1);
  }
  for (auto const &each : links) co_await receive_from(each, 40);
  co_return fmt::format("{} at once, each with receives posted", links.size());
}

std::shared_ptr<verbena::pd> new_domain(connection_options const &options) {
  return std::make_shared<verbena::pd>(
      std::make_shared<verbena::device>(std::string(options.device), options.device_port));
}

task<std::string> shared_receives(connection_options options) {
  auto const domain = new_domain(options);
  if (domain->device_ptr()->attributes().max_srq == 0)
    throw absent("the device has no shared receive queues");
  auto const shared = std::make_shared<verbena::srq>(domain, 16);
  auto sharing = options;
  sharing.srq = shared;
  auto const first = co_await make_link(options, sharing);
  auto const second = co_await make_link(options, sharing);
  co_await receive_from(first, 40);
  co_await first.far->close();
  co_await receive_from(second, 40);
  co_return "served two QPs, and outlived the first";
}

task<std::string> datagrams(connection_options options) {
  auto const domain = new_domain(options);
  auto const &port = domain->device_ptr();
  verbena::datagram_qp client(domain, std::make_shared<verbena::cq>(port));
  verbena::datagram_qp server(domain, std::make_shared<verbena::cq>(port));
  auto const sent = pattern(1, client.max_size());
  auto const there = client.resolve(server.serialize());
  co_await client.send(there, sent.data(), sent.size());
  auto const request = co_await server.receive();
  auto const back = server.sender_of(request);
  co_await server.send(back, request.slice());
  auto const reply = co_await client.receive();
  verify_bytes(reply.bytes(), sent, "a datagram");
  co_return fmt::format("{} there and back", size_text(sent.size()));
}

task<void> write_through(link const &ends, verbena::grant const &lent, local_slice range, unsigned seed) {
  fill_pattern(ends.mine->bytes(), seed);
  auto const sent = ends.mine->slice(0, range.length());
  co_await ends.near->write(lent.remote(), sent);
  co_await by_send(ends, {}, {});
  verify_bytes(range.bytes(), sent.bytes(), "a write through a grant");
}

// This fails the connection, as it should.
task<void> require_dead(link const &ends, verbena::remote_mr key, local_slice range) {
  std::vector const before(range.bytes().begin(), range.bytes().end());
  fill_pattern(ends.mine->bytes(), 99);
  auto const outcome = co_await as_result(ends.near->write(key, ends.mine->slice(0, range.length())));
  require(std::ranges::equal(range.bytes(), before), "a write through a dead key changed the memory");
  require(!outcome, "a write through a dead key succeeded");
}

task<std::string> grants(connection_options options) {
  auto const ends = co_await make_link(options);
  auto const memory = ends.far->pd_ptr()->allocate(4096);
  auto const range = memory->slice(1024, 1024);
  auto lent = co_await ends.far->lend(range, access::remote_write);
  auto const *const kind = lent.made_of() == verbena::grant::kind::window ? "window" : "registration";
  verbena::remote_mr const key = lent.remote();
  co_await write_through(ends, lent, range, 2);
  lent.revoke();
  co_await require_dead(ends, key, range);
  co_return fmt::format("a {} let a write in, and none once it was revoked", kind);
}

task<std::string> windows(connection_options options) {
  auto const ends = co_await make_link(options);
  if (!ends.port().capabilities().type_2_windows) throw absent("the device has no type 2 memory windows");
  auto const memory = ends.far->pd_ptr()->allocate(1024);
  verbena::remote_mr key;
  for (unsigned const seed : {2U, 3U}) {
    auto lent = co_await ends.far->lend(memory->slice(), access::remote_write);
    if (lent.made_of() != verbena::grant::kind::window)
      throw absent("the device's memory windows are of no use, so grants are registrations");
    key = lent.remote();
    co_await write_through(ends, lent, memory->slice(), seed);
    auto const reply =
        std::get<0>(co_await when_all(ends.far->recv(ends.theirs->slice()).with_receipt(),
                                      ends.near->send(ends.mine->slice(0, 8)).returning(lent.remote())));
    require(reply.invalidated_key == key.rkey(), "a send did not invalidate its window");
    if (seed == 3) co_await require_dead(ends, key, memory->slice());
    lent.revoke(reply);
  }
  co_return "bound, invalidated by a send, and bound again";
}

// Sends that many pieces from the near end, and reads them back into their places. Gives the way of the send.
task<char const *> move_pieces(link const &ends, std::size_t count, verbena::layout::way required) {
  constexpr std::size_t piece = 24;
  constexpr std::size_t stride = 40;
  auto const column = verbena::layout::strided(ends.mine->slice(), piece, stride, count).only_by(required);
  auto const packed = ends.theirs->bytes().first(column.length());
  auto const verify = [&](char const *what) {
    for (std::size_t index = 0; index < count; ++index)
      verify_bytes(packed.subspan(index * piece, piece), ends.mine->bytes().subspan(index * stride, piece),
                   what);
  };
  co_await when_all(ends.far->recv(ends.theirs->slice()), ends.near->send(column));
  verify("a piece of a send");
  auto const *const way = to_string(column.way_taken());
  fill_pattern(packed, 2);
  co_await ends.near->read(ends.theirs->remote(), column);
  verify("a piece of a read");
  co_return way;
}

task<std::string> layouts(connection_options options) {
  auto const ends = co_await make_link(options);
  auto const *const few = co_await move_pieces(ends, 2, verbena::layout::way::none);
  auto const *const many = co_await move_pieces(ends, 100, verbena::layout::way::none);
  co_return fmt::format("2 pieces by {}, and 100 by {}", few, many);
}

task<std::string> umr(connection_options options) {
  options.qp.umr = true;
  auto const ends = co_await make_link(options);
  if (!ends.near->has_umr()) throw absent("the device, or this build of Verbena, has no UMR");
  for (std::size_t const count : {100U, 50U}) co_await move_pieces(ends, count, verbena::layout::way::umr);
  co_return "two layouts through indirect keys";
}

task<std::string> channels(connection_options options) {
  auto const ends = co_await make_link(options);
  auto both = co_await when_all(verbena::channel::open(ends.near), verbena::channel::open(ends.far));
  auto &writer = std::get<0>(both);
  auto &reader = std::get<1>(both);
  auto const most = std::min<std::size_t>(256 << 10, ends.port().attributes().max_mr_size);
  std::array<std::size_t, 5> const sizes{0, 1, 1000, most / 8, most};
  // More than a window, so that credits must come back.
  constexpr unsigned count = 50;
  auto const write = [&]() -> task<void> {
    for (unsigned number = 1; number <= count; ++number) {
      auto const sent = pattern(number, sizes[number % sizes.size()]);
      co_await writer.send(std::span(sent));
    }
    co_await writer.close();
  };
  auto const read = [&]() -> task<void> {
    unsigned number = 0;
    while (auto const got = co_await reader.recv()) {
      ++number;
      verify_bytes(got->bytes(), pattern(number, sizes[number % sizes.size()]), "a message");
    }
    require(number == count, "the wrong number of messages arrived");
  };
  co_await when_all(write(), read());
  co_return fmt::format("{} messages from 0 B to {}, and their end", count, size_text(most));
}

task<std::string> deadlines(connection_options options) {
  auto const timed_out = make_error_code(std::errc::timed_out);
  auto const kept = co_await make_link(options);
  auto const nothing = co_await as_result(verbena::with_timeout(a_moment, kept.far->receive()));
  require_error(nothing, timed_out, "a wait for no message");
  co_await receive_from(kept, 1);

  auto const idle = co_await make_link(options);
  auto const unfilled =
      co_await as_result(verbena::with_timeout(a_moment, idle.far->recv(idle.theirs->slice())));
  require_error(unfilled, timed_out, "a receive with no sender");

  auto const stalled = co_await make_link(options);
  auto const unheard =
      co_await as_result(verbena::with_timeout(a_moment, stalled.near->send(stalled.mine->slice())));
  require_error(unheard, timed_out, "a send with no receiver");
  co_return "ended a wait, a posted receive and a stalled send";
}

task<std::string> closing(connection_options options) {
  auto const ends = co_await make_link(options);
  co_await by_send(ends, ends.mine->slice(), ends.theirs->slice());
  auto const close_soon = [&]() -> task<void> {
    co_await verbena::sleep_for(a_moment);
    co_await ends.near->close();
  };
  auto const outcomes = co_await when_all(as_result(ends.near->recv(ends.mine->slice())),
                                          as_result(ends.far->recv(ends.theirs->slice())), close_soon());
  require_error(std::get<0>(outcomes), verbena::errc::closed, "a receive at the end that closed");
  require_error(std::get<1>(outcomes), verbena::errc::peer_closed, "a receive at its peer");
  co_await ends.far->close();
  co_return "ended the posted receives of both ends";
}

constexpr auto every_feature = std::to_array<feature>({
    {"qp", queues},
    {"send", transfers<by_send>},
    {"send-imm", transfers<by_send_with_imm>},
    {"write", transfers<by_write>},
    {"write-imm", transfers<by_write_with_imm>},
    {"read", transfers<by_read>},
    {"fetch-add", fetch_add},
    {"compare-swap", compare_swap},
    {"late-receive", transfers<by_late_receive>},
    {"cq-events", transfers<by_send>, verbena::waiting::sleep},
    {"unregistered", unregistered},
    {"on-demand", on_demand},
    {"batch", batches},
    {"connections", connections},
    {"srq", shared_receives},
    {"datagram", datagrams},
    {"grant", grants},
    {"window", windows},
    {"layout", layouts},
    {"umr", umr},
    {"channel", channels},
    {"deadline", deadlines},
    {"close", closing},
    {"rdma-cm", rdma_cm},
});

}  // namespace

std::span<feature const> all() { return every_feature; }

}  // namespace cli::features
