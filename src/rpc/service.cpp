#include <verbena/cancellation.h>
#include <verbena/loop_thread.h>
#include <verbena/sleep.h>
#include <verbena/when_any.h>

#include <list>
#include <mutex>

#include "base/errors.h"
#include "rpc/session.h"

namespace verbena {
namespace detail {

// The hidden half of a service: the listener, and the loops that its sessions run on.
struct service_core : method_table {
  task<void> accept_clients(scope &sessions);
  task<void> serve_client(std::shared_ptr<qp> connection);
  void report(error const &why, bool is_own) const noexcept;

  std::string address;
  std::shared_ptr<pd> domain;
  std::shared_ptr<srq> shared;
  std::function<void(error const &)> on_refusal;
  bool has_begun = false;
  std::atomic<clock::time_point> drain_ends = clock::time_point::max();
  mutable std::mutex methods_mutex;  // for adding one, and for other threads' stats
  loop *home = nullptr;
  std::list<loop_thread> threads;
  std::vector<loop *> loops;  // those of the threads, or else the listener's
  std::optional<listener> door;
};

void service_core::report(error const &why, bool is_own) const noexcept {
  if (on_refusal) return on_refusal(why);
  if (is_own)
    fmt::print(stderr, "verbena: a server at {} turned a client away: {:?}\n", address,
               std::string_view(why.what()));
}

task<void> service_core::accept_clients(scope &sessions) {
  while (true) {
    auto const next = co_await as_result(door->accept());
    if (next) {
      sessions.spawn(as_result(run_on(*(*next)->loop_ptr(), serve_client(*next))));
    } else if (next.error().code() == errc::device_failed) {
      co_yield fail_with(next.error());
    } else {
      co_await sleep_for(std::chrono::milliseconds(10));  // This throws if we were cancelled.
      report(next.error(), true);
    }
  }
}

task<void> service_core::serve_client(std::shared_ptr<qp> connection) {
  auto const index = static_cast<std::size_t>(std::ranges::find(loops, loop::current()) - loops.begin());
  try {
    auto opened =
        co_await with_timeout(timeout, greet(connection, limits, protocol::longest_message(limits)));
    session served(std::move(opened.messages), *this, index);
    co_await served.run();
  } catch (error const &why) {
    bool const is_own =
        why.code() == std::errc::not_enough_memory || why.code() == std::errc::operation_not_permitted;
    if (is_own || why.code() == errc::peer_violation || why.code() == errc::bad_handshake)
      report(failure(why.code(), "dropped {}: {}", connection->peer_address(), why.what()), is_own);
  } catch (std::bad_alloc const &) {
    report(failure(errno_code(ENOMEM), "dropped {}: there is no memory for it", connection->peer_address()),
           true);
  }
}

static task<rpc::service> open_service(std::unique_ptr<service_core> core, rpc::service_options options) {
  auto const &limits = core->limits;
  if (!protocol::is_in_range(limits)) {
    throw failure(errno_code(EINVAL),
                  "a service cannot allow {} calls, {} bytes and {} for each: calls are 1 to {}, and the "
                  "longest at most 1 GiB, and neither is more than the bytes",
                  limits.calls, limits.bytes, limits.longest, protocol::most_calls);
  }
  if (!core->domain) core->domain = core->shared ? core->shared->pd_ptr() : domain_for(core->address);
  connection_options const way{.via = options.via,
                               .pd = core->domain,
                               .srq = core->shared,
                               .qp = options.qp,
                               .timeout = options.timeout};
  core->door = co_await verbena::listen(core->address, way);
  core->address = core->door->address();
  core->timeout = options.timeout;
  while (core->loops.size() < options.threads) core->loops.push_back(&core->threads.emplace_back().loop());
  core->door->spread_over(core->loops);
  core->home = loop::current();
  if (core->loops.empty()) core->loops.push_back(core->home);
  co_return rpc::service(std::move(core));
}

static task<void> serve_with(service_core &core) {
  if (loop::current() != core.home) co_return co_await run_on(*core.home, serve_with(core));
  if (std::exchange(core.has_begun, true)) throw failure(errno_code(EBUSY), "a service serves only once");
  scope sessions;
  auto const stopped = co_await as_result(when_any(core.accept_clients(sessions), core.stopping.wait()));
  core.door.reset();
  if (!stopped) sessions.cancel();
  static_cast<void>(co_await as_result(with_deadline(core.drain_ends, sessions.join())));
  if (!stopped) co_yield fail_with(stopped.error());
}

}  // namespace detail

namespace rpc {

using detail::errno_code;
using detail::failure;

service::service(std::unique_ptr<detail::service_core> core) : core_(std::move(core)) {}
service::service(service &&other) noexcept = default;
service &service::operator=(service &&other) noexcept = default;
service::~service() = default;

void service::add(detail::any_handler handler) {
  std::scoped_lock const lock(core_->methods_mutex);
  if (core_->has_begun)
    throw failure(errno_code(EBUSY), "a handler for {:?} comes too late: add it before serve()",
                  handler.name);
  auto const [place, is_new] = core_->methods.try_emplace(handler.method);
  if (!is_new) throw failure(errno_code(EEXIST), "{:?} has a handler already", place->second.handler.name);
  place->second.handler = std::move(handler);
  place->second.by_loop = std::vector<detail::tally>(core_->loops.size());
}

task<void> service::serve() { return detail::serve_with(*core_); }

void service::stop(clock::duration drain) {
  if (auto unset = clock::time_point::max();
      core_->drain_ends.compare_exchange_strong(unset, detail::after(drain)))
    core_->stopping.set();
}

task<void> service::serve_until_task(task<void> cue, clock::duration drain) {
  auto const stop_at_cue = [&]() -> task<void> {
    co_await std::move(cue);
    stop(drain);
    co_await sleep_until(clock::time_point::max());
  };
  co_await when_any(serve(), stop_at_cue());
}

void service::on_refusal(std::function<void(error const &)> callback) {
  core_->on_refusal = std::move(callback);
}
std::string const &service::address() const { return core_->address; }
std::shared_ptr<pd> const &service::pd_ptr() const { return core_->domain; }

std::vector<method_stats> service::stats() const {
  std::vector<method_stats> all;
  std::scoped_lock const lock(core_->methods_mutex);
  for (auto const &[method, entry] : core_->methods) {
    all.push_back({entry.handler.name});
    for (auto const &each : entry.by_loop) each.add_to(all.back());
  }
  std::ranges::sort(all, {}, &method_stats::name);
  return all;
}

task<service> listen(std::string_view address, service_options const &options) {
  auto core = std::make_unique<detail::service_core>();
  core->limits = options.limits;
  core->address = address;
  core->domain = options.pd.share();
  core->shared = options.srq.share();
  return detail::open_service(std::move(core), options);
}

}  // namespace rpc
}  // namespace verbena
