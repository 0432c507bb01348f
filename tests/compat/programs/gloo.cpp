// An all-reduce between two threads, over Gloo's verbs transport.
#include <gloo/allreduce_ring.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <algorithm>
#include <cstdio>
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
    // The ring does not await its last send, but aborts if it is destroyed before. A barrier awaits a later
    // one.
    gloo::BarrierAllToAll barrier(context);
    barrier.run();
    // Neither may leave while the other still waits for its acknowledgement.
    store.set(std::to_string(rank) + " is done", {'.'});
    store.wait({"0 is done", "1 is done"});
    if (std::count(values.begin(), values.end(), 3) == count) std::printf("rank %d of 2 is right\n", rank);
  };
  std::thread other(take_part, 1);
  take_part(0);
  other.join();
}
