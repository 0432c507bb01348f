#include <filesystem>

#include "verbs_end.h"
#include "workloads.h"

// Requests are built once, go inline when they can, and are chained. Only those that the loop must wait for,
// or that free the send queue, are signalled.
namespace bench::verbs {
namespace {

void succeed(bool held) {
  if (!held) throw std::runtime_error("a request of the hand-written loop failed");
}

void post(ibv_qp *on, ibv_send_wr &chain) {
  ibv_send_wr *bad = nullptr;
  succeed(ibv_post_send(on, &chain, &bad) == 0);
}

void post(ibv_qp *on, ibv_recv_wr &chain) {
  ibv_recv_wr *bad = nullptr;
  succeed(ibv_post_recv(on, &chain, &bad) == 0);
}

// Spins until `Count` completions have come, and gives the id of the last.
template <int Count = 1>
std::uint64_t complete(ibv_cq *from) {
  ibv_wc done[Count];
  for (int taken = 0; taken < Count;) {
    int const more = ibv_poll_cq(from, Count - taken, done + taken);
    succeed(more >= 0);
    taken += more;
  }
  for (auto const &each : done) succeed(each.status == IBV_WC_SUCCESS);
  return done[Count - 1].wr_id;
}

template <int Count = 1>
void complete(ibv_cq_ex *from) {
  static ibv_poll_cq_attr plain{};
  for (int taken = 0; taken < Count; ibv_end_poll(from)) {
    for (int error = 0; (error = ibv_start_poll(from, &plain)) != 0;) succeed(error == ENOENT);
    do {
      succeed(from->status == IBV_WC_SUCCESS);
    } while (++taken < Count && ibv_next_poll(from) == 0);
  }
}

unsigned inline_flag(load const &work) { return work.size <= end::inline_size ? IBV_SEND_INLINE : 0; }

std::uint64_t &number_at(ibv_sge const &entry) { return *reinterpret_cast<std::uint64_t *>(entry.addr); }

// The reply leaves before the receive is posted again, which keeps that post off the critical path.
template <bool Serves>
double rally(end const &own, load const &work) {
  constexpr std::uint64_t send_id = ~std::uint64_t{0};
  constexpr std::uint64_t signal_every = end::queue_depth / 2;
  auto *const qp = own.qp();
  auto *const cq = own.cq();
  std::vector<ibv_sge> entries(work.depth);
  std::vector<ibv_recv_wr> receives(work.depth);
  for (std::size_t index = 0; index < work.depth; ++index) {
    entries[index] = own.entry(index * work.size, work.size);
    receives[index] = {.wr_id = index, .sg_list = &entries[index], .num_sge = 1};
    post(qp, receives[index]);
  }
  auto outgoing = own.entry(work.depth * work.size, work.size);
  ibv_send_wr request{.wr_id = send_id, .sg_list = &outgoing, .num_sge = 1, .opcode = IBV_WR_SEND};
  auto const flags = inline_flag(work);
  std::uint64_t sent = 0;
  auto const send = [&](std::uint64_t number) {
    number_at(outgoing) = number;
    request.send_flags = ++sent % signal_every == 0 ? flags | IBV_SEND_SIGNALED : flags;
    post(qp, request);
  };
  meter rounds(work);
  if (!Serves && rounds.next()) send(0);
  for (std::uint64_t expected = Serves ? 0 : 1, last = 2 * rounds.total(); expected < last; expected += 2) {
    auto id = complete(cq);
    while (id == send_id) id = complete(cq);
    expect(number_at(entries[id]) == expected);
    if (Serves || rounds.next()) send(expected + 1);
    post(qp, receives[id]);
  }
  return rounds.mean() / 2;
}

// A chain of `depth` requests at a time. The memory holds the source and then the sink.
template <bool Writes>
double move_bytes(end const &own, load const &work) {
  auto *const qp = own.qp();
  auto *const cq = own.cq();
  std::ranges::fill(own.memory().bytes().first(work.size), pattern);
  auto source = own.entry(0, work.size);
  auto sink = own.entry(work.size, work.size);
  ibv_send_wr write{.sg_list = &source,
                    .num_sge = 1,
                    .opcode = IBV_WR_RDMA_WRITE,
                    .send_flags = IBV_SEND_SIGNALED | inline_flag(work),
                    .wr = {.rdma = {own.remote_address, own.remote_key}}};
  ibv_send_wr read{.sg_list = &sink,
                   .num_sge = 1,
                   .opcode = IBV_WR_RDMA_READ,
                   .send_flags = IBV_SEND_SIGNALED,
                   .wr = write.wr};
  auto const perform = [&](ibv_send_wr &first) {
    post(qp, first);
    complete(cq);
  };
  std::vector chain(work.depth, Writes ? write : read);
  for (std::size_t index = 0; index + 1 < work.depth; ++index) {
    chain[index].next = &chain[index + 1];
    chain[index].send_flags &= ~unsigned{IBV_SEND_SIGNALED};
  }
  if (!Writes) perform(write);
  meter chains(load{.count = (work.count + work.depth - 1) / work.depth});
  while (chains.next()) perform(chain.front());
  auto const mean = chains.mean() / static_cast<double>(work.depth);
  if (Writes) perform(read);
  expect(is_patterned(own.memory().bytes().subspan(work.size, work.size)));
  return mean;
}

double stand_by(end const &, load const &) { return 0; }

using part = double (*)(end const &, load const &);

double between(part serve, part drive, load const &work, bool is_contained = false) {
  auto const play = [&](part mine, int core, line_socket const &other) {
    pin_to(core);
    end own((work.depth + 1) * work.size);
    auto const meet = [&](std::string const &line) {
      other.write_line(line);
      return other.read_line();
    };
    own.connect(meet(own.address()));
    meet("connected");
    auto const figure = mine(own, work);
    meet("done");
    return figure;
  };
  child server([&](line_socket const &parent) {
    auto const body = [&] { play(serve, work.on[1], parent); };
    is_contained ? in_container(body) : body();
  });
  auto const figure = play(drive, work.on[0], server);
  server.finish();
  return figure;
}

struct local_ends {
  explicit local_ends(load const &work, interface through = interface::plain)
      : near(2 * work.size, nullptr, through), far(work.size, &near) {
    pin_to(work.on[0]);
    near.connect(far.address());
    far.connect(near.address());
  }

  end near;
  end far;
};

}  // namespace

double ping_pong(load const &work) { return between(rally<true>, rally<false>, work); }
double reads(load const &work) { return between(stand_by, move_bytes<false>, work); }
double writes(load const &work) { return between(stand_by, move_bytes<true>, work); }

double writes_between_containers(load const &work) {
  auto folder = (std::filesystem::temp_directory_path() / "verbena-bench-XXXXXX").string();
  or_throw(mkdtemp(folder.data()) != nullptr ? 0 : -1, "cannot make a fabric's folder");
  setenv("VERBENA_FABRIC_DIR", folder.c_str(), 1);
  auto const figure = between(stand_by, move_bytes<true>, work, true);
  std::filesystem::remove_all(folder);
  return figure;
}

double local_reads(load const &work) { return move_bytes<false>(local_ends(work).near, work); }
double local_writes(load const &work) { return move_bytes<true>(local_ends(work).near, work); }

// One at a time: like an awaited send, each ends with its completion.
double local_sends(load const &work) {
  local_ends const both(work);
  auto *const near = both.near.qp();
  auto *const far = both.far.qp();
  auto *const cq = both.near.cq();
  auto source = both.near.entry(0, work.size);
  auto sink = both.far.entry(0, work.size);
  ibv_send_wr send{.sg_list = &source,
                   .num_sge = 1,
                   .opcode = IBV_WR_SEND,
                   .send_flags = IBV_SEND_SIGNALED | inline_flag(work)};
  ibv_recv_wr receive{.sg_list = &sink, .num_sge = 1};
  meter messages(work);
  for (; messages.next(); ++number_at(source)) {
    post(far, receive);
    post(near, send);
    complete<2>(cq);
    expect(number_at(sink) == number_at(source));
  }
  return messages.mean();
}

double local_extended_reads(load const &work) {
  local_ends const both(work, interface::extended);
  auto *const qp = ibv_qp_to_qp_ex(both.near.qp());
  auto *const cq = reinterpret_cast<ibv_cq_ex *>(both.near.cq());
  auto const sink = both.near.entry(0, work.size);
  auto const source = both.far.entry(0, work.size);
  auto const key = both.near.remote_key;
  std::ranges::fill(both.far.memory().bytes(), pattern);
  qp->wr_flags = IBV_SEND_SIGNALED;
  meter reads(work);
  while (reads.next()) {
    ibv_wr_start(qp);
    ibv_wr_rdma_read(qp, key, source.addr);
    ibv_wr_set_sge(qp, sink.lkey, sink.addr, sink.length);
    succeed(ibv_wr_complete(qp) == 0);
    complete(cq);
  }
  auto const mean = reads.mean();
  expect(is_patterned(both.near.memory().bytes().first(work.size)));
  return mean;
}

double local_extended_sends(load const &work) {
  local_ends const both(work, interface::extended);
  auto *const near = ibv_qp_to_qp_ex(both.near.qp());
  auto *const far = both.far.qp();
  auto *const cq = reinterpret_cast<ibv_cq_ex *>(both.near.cq());
  auto const source = both.near.entry(0, work.size);
  auto sink = both.far.entry(0, work.size);
  ibv_recv_wr receive{.sg_list = &sink, .num_sge = 1};
  near->wr_flags = IBV_SEND_SIGNALED;
  meter messages(work);
  for (; messages.next(); ++number_at(source)) {
    post(far, receive);
    ibv_wr_start(near);
    ibv_wr_send(near);
    ibv_wr_set_inline_data(near, &number_at(source), work.size);
    succeed(ibv_wr_complete(near) == 0);
    complete<2>(cq);
    expect(number_at(sink) == number_at(source));
  }
  return messages.mean();
}

}  // namespace bench::verbs
