#include <verbena/cancellation.h>
#include <verbena/sleep.h>

#include "base/errors.h"
#include "base/impl_of.h"
#include "connect/transport.h"
#include "loop/async_queue.h"
#include "loop/reactor.h"

namespace verbena {

using namespace detail;

// Each client's handshake is a task of its own, so none holds up another.
class listener::impl {
 public:
  using arrival = result<std::shared_ptr<qp>>;

  // Those who wait in accept() share it. They may be on any loop, and may outlive the listener.
  struct arrivals : async_queue<arrival> {
    static task<std::shared_ptr<qp>> next(std::shared_ptr<arrivals> self) {
      self->mark.refuse_if_inherited("this listener");
      auto first = co_await as_result(self->pop());
      if (!first || !*first) co_yield fail_with(first ? first->error() : first.error());
      co_return std::move(**first);
    }

    process_mark const mark;
    bool is_closed = false;  // for the listener's loop
  };

  impl(std::unique_ptr<acceptor> opened, setup given, std::shared_ptr<device> kept_open)
      : bound(std::move(opened)), options(std::move(given)), kept_open_(std::move(kept_open)) {
    tasks_.spawn(admit_clients());
  }
  ~impl() {
    arrived->is_closed = true;
    arrived->take_all();  // which closes them
    arrived->end(failure(errc::closed, "the listener was destroyed"));
  }

  std::shared_ptr<arrivals> const arrived = std::make_shared<arrivals>();
  std::function<void(error const &)> on_refusal;
  std::unique_ptr<acceptor> const bound;
  setup options;

 private:
  task<void> admit_clients();
  task<void> shake_hands(std::unique_ptr<pending_connection> client,
                         std::list<pending_connection *>::iterator place);
  bool evict_oldest();
  void turn_away(pending_connection &client, error const &why) const;
  void report(socket_address const &client, error const &why) const;

  std::shared_ptr<device> kept_open_;
  std::list<pending_connection *> handshakes_;  // the oldest first
  scope tasks_;
};

task<void> listener::impl::admit_clients() {
  while (true) {
    auto client = co_await as_result(bound->next());
    if (!client && client.error().code() == errc::device_failed) co_return arrived->end(client.error());
    if (!client) {
      // Out of descriptors. The client waits in the kernel's queue, and a silent one can make room.
      report({}, client.error());
      evict_oldest();
      co_await sleep_for(std::chrono::milliseconds(10));
      continue;
    }
    if (arrived->size() >= options.backlog) {
      turn_away(**client,
                failure(errc::rejected,
                        "the listener's backlog is full: it has {} connections that it has yet to accept",
                        arrived->size()));
    } else if (handshakes_.size() >= options.backlog && !evict_oldest()) {
      turn_away(**client,
                failure(errc::rejected, "the listener's backlog is full: {} handshakes are under way",
                        handshakes_.size()));
    } else {
      auto const place = handshakes_.insert(handshakes_.end(), client->get());
      tasks_.spawn(shake_hands(std::move(*client), place));
    }
    co_await yield();
  }
}

bool listener::impl::evict_oldest() {
  auto const evicted = std::ranges::find_if(handshakes_, &pending_connection::evict);
  if (evicted == handshakes_.end()) return false;
  handshakes_.erase(evicted);
  return true;
}

task<void> listener::impl::shake_hands(std::unique_ptr<pending_connection> client,
                                       std::list<pending_connection *>::iterator place) {
  auto const evicted = client->evicted();
  std::optional<error> refusal;
  try {
    auto made = co_await with_stop_token(evicted, with_timeout(options.timeout, client->admit(options)));
    arrived->push_back(arrival(std::move(made)));
  } catch (own_failure const &ours) {
    refusal = ours.is_the_programs ? failure(errc::rejected, "the listener's on_request callback threw")
                                   : ours.cause;
    arrived->push_back(arrival(ours.cause));
  } catch (error const &theirs) {
    refusal = theirs;
    if (theirs.code() == std::errc::timed_out)
      refusal = failure(theirs.code(), "the handshake did not finish within {} ms", options.timeout.count());
    if (evicted.stop_requested())
      refusal = failure(errc::rejected,
                        "the listener's backlog is full: this handshake was the oldest of too many");
  } catch (std::exception const &thrown) {
    // Nobody joins these tasks, so one that threw would silently cancel the rest.
    refusal = failure(errc::rejected, "the handshake failed: {}", thrown.what());
    arrived->push_back(arrival(*refusal));
  }
  if (!evicted.stop_requested()) handshakes_.erase(place);
  if (refusal) turn_away(*client, *refusal);
}

void listener::impl::turn_away(pending_connection &client, error const &why) const {
  client.refuse(why.what());
  report(client.address, why);
}

// As a job of its own, so that the callback may destroy the listener, or throw.
void listener::impl::report(socket_address const &client, error const &why) const {
  if (!on_refusal) return;
  auto told = client.port() == 0 ? why : failure(why.code(), "refused {}: {}", client.text(), why.what());
  run_soon(make_job([callback = on_refusal, alive = arrived, told = std::move(told)] {
    if (!alive->is_closed) callback(told);
  }));
}

namespace {

// Each call is made on a copy, so that a callback may replace itself. The copies must share its state.
template <class Argument>
std::function<void(Argument)> with_shared_state(std::function<void(Argument)> callback) {
  if (!callback) return nullptr;
  return
      [kept = std::make_shared<decltype(callback)>(std::move(callback))](Argument given) { (*kept)(given); };
}

task<listener> listen_with(std::string address, setup options) {
  options.check(purpose::listening);
  auto const where = host_and_port::parse(address);
  auto const candidates = co_await resolve(where, purpose::listening);
  for (auto const &candidate : candidates) {
    auto kept_open = options.device_for(candidate);
    std::unique_ptr<acceptor> opened;
    try {
      opened = options.via == via::tcp ? listen_over_tcp(candidate) : listen_over_cm(candidate, options);
    } catch (error const &refusal) {
      // Another address of the same name would only split the clients between two servers.
      if (refusal.code() == std::errc::address_in_use || &candidate == &candidates.back()) throw;
      continue;
    }
    co_return impl_access::wrap<listener>(
        std::make_unique<listener::impl>(std::move(opened), std::move(options), std::move(kept_open)));
  }
  throw failure(errc::bad_address, "{:?} has no address", address);
}

}  // namespace

listener::listener(std::unique_ptr<impl> opened) : impl_(std::move(opened)) {}
listener::listener(listener &&other) noexcept = default;

listener &listener::operator=(listener &&other) noexcept {
  listener const replaced(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

listener::~listener() {
  if (impl_ && impl_->arrived->mark.is_inherited()) detail::leave_alone(std::move(impl_));
}

detail::returnable<std::shared_ptr<qp>> listener::accept() {
  using arrivals = impl::arrivals;
  return {arrivals::next(impl_->arrived), impl_->arrived,
          [](std::shared_ptr<void> const &queue, std::shared_ptr<qp> &taken) {
            static_cast<arrivals *>(queue.get())->push_front(impl::arrival(std::move(taken)));
          }};
}

void listener::on_request(std::function<void(connection_request &)> callback) {
  impl_->options.on_request = with_shared_state(std::move(callback));
}
void listener::on_refusal(std::function<void(error const &)> callback) {
  impl_->on_refusal = with_shared_state(std::move(callback));
}
void listener::spread_over(std::span<loop *const> loops) {
  if (impl_->options.completions)
    throw failure(errno_code(EINVAL),
                  "a listener that was given a cq cannot spread its connections over loops");
  for (auto *const each : loops) required(each, "a listener's loop");
  impl_->options.loops.assign(loops.begin(), loops.end());
}
std::string listener::address() const { return impl_->bound->address().text(); }
std::uint16_t listener::port() const { return impl_->bound->address().port(); }

task<listener> listen(std::string_view address, connection_options const &options) {
  return listen_with(std::string(address), detail::setup(options));
}

}  // namespace verbena
