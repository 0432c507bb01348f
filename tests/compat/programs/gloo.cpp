// An all-reduce between two threads, over Gloo's verbs transport.
#include <gloo/allreduce_ring.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

int main() {
  constexpr int count = 1 << 16;
  gloo::rendezvous::HashStore store;
  auto const take_part = [&](int rank) {
    auto device = gloo::transport::ibverbs::CreateDevice({"verbena0", 1, 0});
    auto const context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
    context->connectFullMesh(store, device);
    std::vector<int> values(count, rank + 1);
    gloo::AllreduceRing<int> sum(context, {values.data()}, count);
    sum.run();
    if (std::count(values.begin(), values.end(), 3) == count) std::printf("rank %d of 2 is right\n", rank);
    std::fflush(stdout);
    store.set(std::to_string(rank) + " is done", {'.'});
    store.wait({"0 is done", "1 is done"});
    // Gloo's destructors race with its device thread: they abort unless that has seen the last send complete,
    // which none of its algorithms awaits. So the process ends without them.
    std::_Exit(0);
  };
  std::thread(take_part, 1).detach();
  take_part(0);
}
