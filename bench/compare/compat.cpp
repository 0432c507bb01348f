#include <rdmapp/rdmapp.h>
#include <verbena/loop.h>

#include "workloads.h"

// Nothing is pinned here: a poller and its executor are several threads.
namespace bench::compat {
namespace {

// A QP and a word on the heap, as a program written for rdmapp would have them.
struct end {
  // Gives the peer's word.
  rdmapp::remote_mr meet(line_socket const &other) {
    auto mine = region->serialize();
    std::ranges::copy(link->serialize(), std::back_inserter(mine));
    std::string line;
    for (auto const byte : mine)
      line += {static_cast<char>('a' + byte / 16), static_cast<char>('a' + byte % 16)};
    other.write_line(line);
    line = other.read_line();
    expect(line.size() == 2 * mine.size());
    for (std::size_t index = 0; index < mine.size(); ++index)
      mine[index] = static_cast<std::uint8_t>((line[2 * index] - 'a') * 16 + line[2 * index + 1] - 'a');
    auto const peer = rdmapp::deserialized_qp::deserialize(&mine[rdmapp::remote_mr::kSerializedSize]).header;
    link->rtr(peer.lid, peer.qp_num, peer.sq_psn, peer.gid);
    link->rts();
    other.write_line("connected");
    other.read_line();
    return rdmapp::remote_mr::deserialize(mine);
  }

  std::shared_ptr<rdmapp::device> opened = std::make_shared<rdmapp::device>();
  std::shared_ptr<rdmapp::pd> domain = std::make_shared<rdmapp::pd>(opened);
  std::shared_ptr<rdmapp::cq> completions = std::make_shared<rdmapp::cq>(opened);
  std::shared_ptr<rdmapp::qp> link = std::make_shared<rdmapp::qp>(domain, completions);
  std::unique_ptr<std::uint64_t> word = std::make_unique<std::uint64_t>();
  std::shared_ptr<rdmapp::local_mr> region =
      std::make_shared<rdmapp::local_mr>(domain->reg_mr(word.get(), 8));
};

template <template <class> class Task, class Qp>
Task<double> keep_writing(Qp &link, end const &own, rdmapp::remote_mr remote, load const &work) {
  meter writes(work);
  while (writes.next()) {
    ++*own.word;
    co_await link.write(remote, own.region);
  }
  co_return writes.mean();
}

double between(load const &work, std::function<double(end &, rdmapp::remote_mr)> const &drive) {
  child server([&](line_socket const &parent) {
    end own;
    own.meet(parent);
    parent.read_line();
    expect(*own.word == meter(work).total());
  });
  end own;
  auto const figure = drive(own, own.meet(server));
  server.write_line("done");
  server.finish();
  return figure;
}

}  // namespace

double rdmapp_writes(load const &work) {
  return between(work, [&](end &own, rdmapp::remote_mr remote) {
    rdmapp::cq_poller const poller(own.completions);
    return keep_writing<rdmapp::task>(*own.link, own, remote, work).get_future().get();
  });
}

double own_writes(load const &work) {
  return between(work, [&](end &own, rdmapp::remote_mr remote) {
    return verbena::run(keep_writing<verbena::task, verbena::qp>(*own.link, own, remote, work));
  });
}

}  // namespace bench::compat
