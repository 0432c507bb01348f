#pragma once

#include "load.h"

// Between two processes, unless the name begins with `local`: those have both QPs in one thread, so that
// nothing spins. A ping-pong gives the time of one way. Each checks the bytes that it moved.

// The public coroutine API, with default options and allocated memory.
namespace bench::library {

double ping_pong(load const &work);
double sends(load const &work);
double reads(load const &work);
double writes(load const &work);
double writes_to_heap(load const &work);
double batched_writes(load const &work);
// Of `size` bytes in scattered pages.
double page_writes(load const &work);
double additions(load const &work);

double local_sends(load const &work);
double local_reads(load const &work);
double local_writes(load const &work);
double local_batched_writes(load const &work);

// A matrix's column of `size` bytes, sent as a layout without UMR and with it, or packed by hand.
double local_columns(load const &work);
double local_columns_by_umr(load const &work);
double local_packed_columns(load const &work);
// A send from a buffer that is taken from a pool for it, or registered for it.
double local_pooled_sends(load const &work);
double local_registered_sends(load const &work);
// Lending a range and revoking it.
double local_window_grants(load const &work);
double local_registered_grants(load const &work);

// For 16 writes.
double post_calls(load const &work);
double completions(load const &work);

// For each of `count` connections or regions.
double connecting(load const &work);
double resident_kibibytes(load const &work);
double registering(load const &work);
double registering_memfds(load const &work);
double allocating(load const &work);
// The percentage of a core that a server uses over `count` milliseconds, waiting on each idle connection.
double idle_processor(load const &work);

}  // namespace bench::library

// Calls with default options, `depth` of them in flight. Each gives the time of a whole call.
namespace bench::rpc {

// A request and a reply of 32 bytes each.
double calls(load const &work);
// The server pushes `size` bytes.
double bulk_calls(load const &work);

}  // namespace bench::rpc

// Writes of a word on the heap to another: through rdmapp's interface under a poller, or on a loop.
namespace bench::compat {

double rdmapp_writes(load const &work);
double own_writes(load const &work);

}  // namespace bench::compat

// Hand-written loops of plain verbs, on the same device and the same kind of memory.
namespace bench::verbs {

double ping_pong(load const &work);
double reads(load const &work);
double writes(load const &work);
double writes_between_containers(load const &work);

double local_sends(load const &work);
double local_reads(load const &work);
double local_writes(load const &work);
// Through ibv_wr_* and an extended CQ.
double local_extended_sends(load const &work);
double local_extended_reads(load const &work);

}  // namespace bench::verbs

// What the machine can do with no RDMA at all.
namespace bench::machine {

double cache_line_ping_pong(load const &work);
double yield_ping_pong(load const &work);
double copies(load const &work);
double page_copies(load const &work);
double process_writes(load const &work);

}  // namespace bench::machine
