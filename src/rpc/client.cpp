#include <verbena/cancellation.h>
#include <verbena/loop_thread.h>
#include <verbena/sleep.h>

#include <map>
#include <mutex>
#include <random>

#include "base/errors.h"
#include "loop/reactor.h"
#include "rpc/client_link.h"
#include "rpc/tally.h"

namespace verbena::detail {

// The hidden half of a client: its connections, one after another. As a job it closes.
class client_core final : public job, public std::enable_shared_from_this<client_core> {
 public:
  client_core(std::string_view address, rpc::client_options const &options)
      : domain(options.pd.share()), address_(address), options_(options) {}

  static task<rpc::client> connect(std::shared_ptr<client_core> self);
  static void release(std::shared_ptr<client_core> dropped);
  std::vector<rpc::method_stats> stats() const;

  std::shared_ptr<pd> domain;

 private:
  friend outgoing_call;
  struct named_tally : tally {
    std::string name;
  };

  // `link` is that of a plain call, or null.
  static pooled_task<> see_through(std::shared_ptr<client_core> self, std::shared_ptr<client_link> link,
                                   outgoing_call &call);
  task<void> detour_for(outgoing_call &call);
  task<void> open_link();
  task<void> reconnect();
  task<void> await_link();
  inline void begin_counting(outgoing_call &call);
  void fail_calls();
  void run() override;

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
  mutable std::mutex tallies_mutex_;  // for changing the map, and for other threads
  std::map<std::uint64_t, named_tally> tallies_;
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
  connection_options const way{
      .via = options_.via, .pd = domain, .qp = options_.qp, .timeout = options_.timeout};
  auto const connection = co_await verbena::connect(address_, way);
  if (!domain) domain = connection->pd_ptr();
  auto opened = co_await as_result(with_deadline(until, greet(connection, rpc::client_limits(), SIZE_MAX)));
  if (!opened && opened.error().code() == std::errc::timed_out && clock::now() >= until) {
    co_yield fail_with(
        failure(opened.error().code(),
                "{} took the connection, and then said nothing: is it an rpc service, and does it serve()?",
                address_));
  }
  if (!opened) co_yield fail_with(opened.error());
  if (is_closed_) co_yield fail_with(client_closed());
  std::erase_if(links_, [](auto const &each) { return each->has_ended(); });
  tasks_->spawn(
      client_link::read_replies(links_.emplace_back(std::make_shared<client_link>(std::move(*opened)))));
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
  if (is_closed_) co_yield fail_with(client_closed());
  if (!waited && unreachable_)
    co_yield fail_with(failure(waited.error().code(), "{}; the last try to connect gave: {}",
                               waited.error().what(), unreachable_->what()));
  if (!waited) co_yield fail_with(waited.error());
  if (unreachable_)
    co_yield fail_with(
        error(errc::unavailable, unreachable_->what(), error::effect::none, unreachable_->code()));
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
  if (chain == nullptr || chain->live_home != client.home_ || has_bulk() ||
      !client.links_.back()->try_send(*this)) [[unlikely]]
    return detour.emplace(client.detour_for(*this)).suspend(caller, chain);
  plain_on = client.links_.back().get();
  wait_in(caller, chain);
  client.begin_counting(*this);
  return true;
}

task<void> client_core::detour_for(outgoing_call &call) {
  mark_.refuse_if_inherited("this client");  // The child may have destroyed our loop.
  if (is_closed_) throw client_closed();
  call.decodes_later = call.has_bulk() || reactor::current() != home_;
  task<void> work = see_through(shared_from_this(), nullptr, call);
  return reactor::current() == home_ ? std::move(work) : run_on(home_->face(), std::move(work));
}

pooled_task<> client_core::see_through(std::shared_ptr<client_core> self, std::shared_ptr<client_link> link,
                                       outgoing_call &call) {
  using setback = outgoing_call::setback;
  if (!link) self->begin_counting(call);
  call.count.into->bulk_bytes += call.lent.into.length() + call.lent.from.length();
  std::unique_ptr<call_count, decltype([](call_count *failed) { tally::end(*failed); })> const counted(
      &call.count);
  auto const *const chain = co_await this_fiber();
  bool was_lost = false;
  for (unsigned attempt = 1;; ++attempt) {
    if (auto const why = link || chain == nullptr ? std::nullopt : cancellation(chain->reason, "it")) {
      call.fail(*why, "was not sent");
    } else if (!link && !self->links_.back()->takes_calls()) {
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
    link = nullptr;
    call.joined.clear();
    call.has_given_up = call.is_released = false;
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

// A plain call's detour is made now, since it keeps the client and the link.
void outgoing_call::wake() {
  if (!can_resume()) return;
  if (plain_on != nullptr)
    detour.emplace(client_core::see_through(client.shared_from_this(), plain_on->shared_from_this(), *this));
  run_soon(*this);
}

void outgoing_call::run() {
  auto const waiting = caller();
  if (plain_on != nullptr) {
    plain_on = nullptr;
    end_wait();
    if (detour->suspend(waiting, waiting_fiber())) return;
  }
  waiting.resume();
}

void outgoing_call::cancel(std::errc /*reason*/) {
  if (now == stage::idle) unlink();  // from those who wait for room
  wake();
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

std::vector<rpc::method_stats> client_core::stats() const {
  std::vector<rpc::method_stats> all;
  std::scoped_lock const lock(tallies_mutex_);
  for (auto const &[method, each] : tallies_) each.add_to(all.emplace_back(rpc::method_stats{each.name}));
  std::ranges::sort(all, {}, &rpc::method_stats::name);
  return all;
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

// The tasks end on a later turn, since this may be inside one that a reader has resumed.
void client_core::release(std::shared_ptr<client_core> dropped) {
  if (dropped->mark_.is_inherited()) return leave_alone(std::move(dropped));
  if (!dropped->is_closed_.exchange(true) && reactor::current() == dropped->home_) dropped->fail_calls();
  dropped->home_address_->post([dropped] { dropped->run(); });
}

}  // namespace verbena::detail

namespace verbena::rpc {

client::~client() {
  if (core_) detail::client_core::release(std::move(core_));
}

std::shared_ptr<pd> const &client::pd_ptr() const { return core_->domain; }
std::vector<method_stats> client::stats() const { return core_->stats(); }

task<client> connect(std::string_view address, client_options const &options) {
  return detail::client_core::connect(std::make_shared<detail::client_core>(address, options));
}

}  // namespace verbena::rpc
