#include <mutex>
#include <random>

#include "rpc/client_link.h"

namespace verbena::detail {

// The hidden half of a client: its connections, one after another. As a job it closes.
class client_core final : public job, public std::enable_shared_from_this<client_core> {
 public:
  client_core(std::string_view address, rpc::client_options const &options)
      : domain_(options.pd.share()), address_(address), options_(options) {}

  static task<rpc::client> connect(std::shared_ptr<client_core> self);

 private:
  friend outgoing_call;
  friend rpc::client;

  // `link` is that of a plain call, or null.
  static task<void> see_through(std::shared_ptr<client_core> self, std::shared_ptr<client_link> link,
                                outgoing_call &call);
  task<void> open_link();
  task<void> reconnect();
  task<void> await_link();
  inline void begin_counting(outgoing_call &call);
  void fail_calls();
  void run() override;

  std::shared_ptr<pd> domain_;
  std::string const address_;
  rpc::client_options const options_;
  process_mark const mark_;
  reactor *home_ = nullptr;
  std::shared_ptr<reactor::address> home_address_;
  std::atomic<bool> is_closed_ = false;
  // The last takes the calls. One whose server is stopping may still have some.
  std::vector<std::shared_ptr<client_link>> links_;
  bool is_reconnecting_ = false;
  event reconnected_;
  std::optional<error> unreachable_;
  std::mutex tallies_mutex_;  // for changing the map, and for other threads
  std::map<std::uint64_t, tally> tallies_;
  std::optional<scope> tasks_{std::in_place};
};

static error client_closed() { return {errc::closed, "the client was destroyed, or its loop has ended"}; }

task<rpc::client> client_core::connect(std::shared_ptr<client_core> self) {
  self->home_ = &reactor::required();
  self->home_address_ = self->home_->own_address();
  co_await self->open_link();
  self->home_->at_end.push_back(*self);
  co_return rpc::client(self);
}

task<void> client_core::open_link() {
  auto const until = after(options_.timeout);
  auto const greeting = protocol::encode_greeting({});
  connection_options const way{.via = options_.via,
                               .user_data = greeting,
                               .pd = domain_,
                               .qp = options_.qp,
                               .timeout = options_.timeout};
  auto const connection = co_await verbena::connect(address_, way);
  auto const limits = protocol::parse_greeting(connection->user_data());
  if (!domain_) domain_ = connection->pd_ptr();
  auto opened = co_await as_result(with_deadline(until, channel::open(connection, transport::options)));
  if (!opened && clock::now() >= until)
    throw failure(opened.error().code(), "{} took the connection, and is silent: does it serve()?", address_);
  if (is_closed_) throw client_closed();
  std::erase_if(links_, [](auto const &each) { return each->has_ended(); });
  links_.push_back(std::make_shared<client_link>(std::move(*opened), limits));
  tasks_->spawn(client_link::read_replies(links_.back()));
}

// The pauses vary, so that a server's clients do not all come back at once.
task<void> client_core::reconnect() {
  using namespace std::chrono_literals;
  std::minstd_rand random(std::random_device{}());
  auto const until = after(options_.reconnect_for);
  for (std::chrono::microseconds pause = 10ms;; pause = std::min<std::chrono::microseconds>(2 * pause, 1s)) {
    auto const opened = co_await as_result(open_link());
    unreachable_ = opened ? std::nullopt : std::optional(opened.error());
    if (opened || is_closed_ || opened.error().code() == errc::bad_handshake || clock::now() >= until) break;
    co_await sleep_until(std::min(until, after(pause / 2 + pause * (random() % 512) / 1024)));
  }
  is_reconnecting_ = false;
  reconnected_.set();
}

task<void> client_core::await_link() {
  if (!is_closed_ && !std::exchange(is_reconnecting_, true)) {
    reconnected_.reset();
    tasks_->spawn(reconnect());
  }
  auto const waited = co_await as_result(reconnected_.wait());
  if (is_closed_) throw client_closed();
  if (!waited)
    co_yield fail_with({waited.error().code(), (unreachable_ ? *unreachable_ : waited.error()).what()});
  if (unreachable_)
    throw error(errc::unavailable, unreachable_->what(), error::effect::none, unreachable_->code());
}

[[gnu::always_inline]] inline void client_core::begin_counting(outgoing_call &call) {
  auto found = tallies_.find(call.method);
  if (found == tallies_.end()) [[unlikely]] {
    std::scoped_lock const lock(tallies_mutex_);
    found = tallies_.try_emplace(call.method).first;
    found->second.name = call.name;
  }
  found->second.begin(call.count, call.request.size());
}

bool outgoing_call::start(std::coroutine_handle<> caller, fiber *chain) {
  if (chain != nullptr && chain->live_home == client.home_ && !has_bulk() &&
      client.links_.back()->try_send(*this)) [[likely]] {
    plain_on = client.links_.back().get();
    wait_in(caller, chain);
    client.begin_counting(*this);
    return true;
  }
  client.mark_.refuse_if_inherited("this client");  // The child may have destroyed our loop.
  if (client.is_closed_) throw client_closed();
  detour = client_core::see_through(client.shared_from_this(), nullptr, *this);
  // With no fiber, it would be resumed from inside the link.
  if (chain == nullptr) detour = as_task(with_stop_token({}, std::move(*detour)));
  if (reactor::current() != client.home_) detour = run_on(client.home_->face(), std::move(*detour));
  return detour->suspend(caller, chain);
}

task<void> client_core::see_through(std::shared_ptr<client_core> self, std::shared_ptr<client_link> link,
                                    outgoing_call &call) {
  using setback = outgoing_call::setback;
  if (!link) self->begin_counting(call);
  tally::add(call.count.into->bulk_bytes, call.lent.into.length() + call.lent.from.length());
  scope_exit const counted([&call] { tally::end(call.count); });
  bool was_lost = false;
  for (unsigned attempt = 1;; ++attempt, link = nullptr) {
    if (!link && !self->links_.back()->takes_calls()) {
      auto const linked = co_await as_result(self->await_link());
      if (!linked) call.fail(linked.error(), "was not sent, for want of a connection");
    }
    if (!link && !call.failure) link = self->links_.back();
    if (link) co_await link->exchange(call);
    if (!call.failure) break;
    auto last = *std::exchange(call.failure, std::nullopt);
    if (was_lost)
      last = error(last.code(), fmt::format("{}; an earlier attempt was lost, and may have run", last.what()),
                   error::effect::possible, last.cause());
    if (call.why == setback::final || attempt >= self->options_.attempts ||
        (call.why == setback::lost && call.repeats != rpc::repeat::idempotent))
      co_yield fail_with(last);
    was_lost = last.may_have_taken_effect();
  }
  tally::end(call.count, call.reply.size());
}

void outgoing_call::fail(error const &cause, std::string_view how, setback kind) {
  why = kind;
  failure.emplace(
      cause.code(),
      fmt::format("a call of {:?} {}{}{}", name, how, *cause.what() != 0 ? ": " : "", cause.what()),
      cause.may_have_taken_effect() ? error::effect::possible : error::effect::none, cause.cause());
}

// A plain call's detour is made now, since it keeps the client and the link, and begins in the next turn.
void outgoing_call::wake() {
  if (news != nullptr) return news->set();
  if (detour) return;
  detour = client_core::see_through(client.shared_from_this(), plain_on->shared_from_this(), *this);
  run_soon(*this);
}

void outgoing_call::run() {
  auto const waiting = caller();
  plain_on = nullptr;
  end_wait();
  if (!detour->suspend(waiting, waiting_fiber())) waiting.resume();
}

void outgoing_call::abandon() noexcept {
  unlink();
  end_wait();
  plain_on->leave(*this);
  tally::end(count);
}

void outgoing_call::refuse_reply(undecodable const &cause) const {
  throw error(errc::wrong_type, fmt::format("the reply to a call of {:?} {}", name, cause.why),
              error::effect::possible);
}

void client_core::fail_calls() {
  for (auto const &each : links_) each->end(client_closed(), outgoing_call::setback::final);
  reconnected_.set();
}

void client_core::run() {
  is_closed_ = true;
  unlink();
  fail_calls();
  tasks_.reset();
}

}  // namespace verbena::detail

namespace verbena::rpc {

// The tasks end on a later turn, since this may be inside one that a reader has resumed.
client::~client() {
  if (core_ && core_->mark_.is_inherited()) detail::leave_alone(std::move(core_));
  if (!core_) return;
  if (!core_->is_closed_.exchange(true) && detail::reactor::current() == core_->home_) core_->fail_calls();
  core_->home_address_->post([dropped = core_] { dropped->run(); });
}

std::shared_ptr<pd> const &client::pd_ptr() const { return core_->domain_; }

std::vector<method_stats> client::stats() const {
  std::vector<method_stats> all;
  std::scoped_lock const lock(core_->tallies_mutex_);
  for (auto &[method, each] : core_->tallies_) each.add_to(all.emplace_back(method_stats{each.name}));
  std::ranges::sort(all, {}, &method_stats::name);
  return all;
}

task<client> connect(std::string_view address, client_options const &options) {
  return detail::client_core::connect(std::make_shared<detail::client_core>(address, options));
}

}  // namespace verbena::rpc
