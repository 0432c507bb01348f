#include <list>
#include <mutex>

#include "rpc/session.h"

namespace verbena::detail {

// The hidden half of a service: the listener, and the loops that its sessions run on.
struct service_core : method_table {
  task<void> serve();
  task<void> accept_clients(scope &sessions);
  task<void> serve_client(std::shared_ptr<qp> connection);
  void report(error const &why, bool is_own) const noexcept;

  std::string address;
  std::shared_ptr<pd> domain;
  std::shared_ptr<srq> shared;
  std::function<void(error const &)> on_refusal;
  bool has_begun = false;
  std::atomic<clock::time_point> drain_ends = clock::time_point::max();
  std::mutex methods_mutex;  // for adding one, and for other threads' stats
  loop *home = nullptr;
  std::list<loop_thread> threads;
  std::vector<loop *> loops;  // those of the threads, or else the listener's
  std::optional<listener> door;
};

static task<rpc::service> open_service(std::shared_ptr<service_core> core, rpc::service_options options) {
  if (!protocol::is_in_range(options.limits)) {
    throw failure(errno_code(EINVAL),
                  "a service's limits are out of range: calls are 1 to {}, and the longest at most 1 GiB, "
                  "and neither is more than the bytes",
                  protocol::most_calls);
  }
  if (!core->domain) core->domain = core->shared ? core->shared->pd_ptr() : domain_for(core->address);
  auto const greeting = protocol::encode_greeting(options.limits);
  connection_options way{.via = options.via, .user_data = greeting, .pd = core->domain, .srq = core->shared};
  way.qp = options.qp;
  way.timeout = core->timeout = options.timeout;
  core->door = co_await verbena::listen(core->address, way);
  core->address = core->door->address();
  while (core->loops.size() < options.threads) core->loops.push_back(&core->threads.emplace_back().loop());
  core->door->spread_over(core->loops);
  core->home = loop::current();
  if (core->loops.empty()) core->loops.push_back(core->home);
  co_return rpc::service(std::move(core));
}

task<void> service_core::serve() {
  if (loop::current() != home) co_return co_await run_on(*home, serve());
  if (std::exchange(has_begun, true)) throw failure(errno_code(EBUSY), "a service serves only once");
  scope sessions;
  auto const stopped = co_await as_result(when_any(accept_clients(sessions), stopping.wait()));
  door.reset();
  if (!stopped) sessions.cancel();
  std::ignore = co_await as_result(with_deadline(drain_ends, sessions.join()));
  if (!stopped) co_yield fail_with(stopped.error());
}

task<void> service_core::accept_clients(scope &sessions) {
  while (true) {
    auto const next = co_await as_result(door->accept());
    if (next) {
      sessions.spawn(as_result(run_on(*(*next)->loop_ptr(), serve_client(*next))));
      continue;
    }
    if (next.error().code() == errc::device_failed) co_yield fail_with(next.error());
    co_await sleep_for(std::chrono::milliseconds(10));  // This throws if we were cancelled.
    report(next.error(), true);
  }
}

task<void> service_core::serve_client(std::shared_ptr<qp> connection) try {
  protocol::parse_greeting(connection->user_data());
  auto opened = co_await with_timeout(timeout, channel::open(connection, transport::options));
  auto const index = std::ranges::find(loops, loop::current()) - loops.begin();
  session served(std::move(opened), *this, static_cast<std::size_t>(index));
  co_await served.run();
} catch (error const &why) {
  bool const is_own =
      why.code() == std::errc::not_enough_memory || why.code() == std::errc::operation_not_permitted;
  if (is_own || why.code() == errc::peer_violation || why.code() == errc::bad_handshake)
    report(failure(why.code(), "dropped {}: {}", connection->peer_address(), why.what()), is_own);
} catch (std::bad_alloc const &) {
  report(failure(errno_code(ENOMEM), "dropped {}: no memory is left", connection->peer_address()), true);
}

void service_core::report(error const &why, bool is_own) const noexcept {
  if (on_refusal) return on_refusal(why);
  if (is_own)
    fmt::print(stderr, "verbena: the server at {} refused a client: {:?}\n", address,
               std::string_view(why.what()));
}

}  // namespace verbena::detail

namespace verbena::rpc {

using namespace detail;

void service::add(std::uint64_t id, any_handler const &handler) {
  std::scoped_lock const lock(core_->methods_mutex);
  if (core_->has_begun)
    throw failure(errno_code(EBUSY), "{:?} must get its handler before serve()", handler.name);
  if (!core_->methods.try_emplace(id, method_table::entry{handler, std::vector<tally>(core_->loops.size())})
           .second)
    throw failure(errno_code(EEXIST), "{:?} has a handler already", handler.name);
}

task<void> service::serve() { return core_->serve(); }

void service::stop(clock::duration drain) {
  auto unset = clock::time_point::max();
  if (core_->drain_ends.compare_exchange_strong(unset, after(drain))) core_->stopping.set();
}

task<void> service::serve_until_task(task<void> cue, clock::duration drain) {
  auto const stop_at_cue = [&]() -> task<void> {
    co_await std::move(cue);
    stop(drain);
    co_await sleep_until(clock::time_point::max());
  };
  co_await when_any(serve(), stop_at_cue());
}

void service::on_refusal(std::function<void(error const &)> report) { core_->on_refusal = std::move(report); }
std::string const &service::address() const { return core_->address; }
std::shared_ptr<pd> const &service::pd_ptr() const { return core_->domain; }

std::vector<method_stats> service::stats() const {
  std::vector<method_stats> all;
  std::scoped_lock const lock(core_->methods_mutex);
  for (auto &[method, entry] : core_->methods) {
    all.push_back({entry.name});
    for (auto &each : entry.by_loop) each.add_to(all.back());
  }
  std::ranges::sort(all, {}, &method_stats::name);
  return all;
}

task<service> listen(std::string_view address, service_options const &options) {
  auto core = std::make_shared<service_core>();
  core->limits = options.limits;
  core->address = address;
  core->domain = options.pd.share();
  core->shared = options.srq.share();
  return open_service(std::move(core), options);
}

}  // namespace verbena::rpc
