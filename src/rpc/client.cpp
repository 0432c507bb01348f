#include <verbena/cancellation.h>
#include <verbena/loop_thread.h>
#include <verbena/sleep.h>

#include <list>
#include <map>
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
  task<void> start(outgoing_call &asked);
  static void release(std::shared_ptr<client_core> dropped);
  std::vector<rpc::method_stats> stats() const;

  std::shared_ptr<pd> domain;

 private:
  struct named_tally : tally {
    std::string name;
  };

  pooled_task<> call(outgoing_call &asked);
  task<void> open_link();
  task<void> reconnect();
  task<void> await_link();
  tally &tally_of(outgoing_call const &asked);
  void fail_calls();
  void run() override;

  std::string const address_;
  rpc::client_options const options_;
  process_mark const mark_;
  reactor *home_ = nullptr;
  std::shared_ptr<reactor::address> home_address_;
  std::atomic<bool> is_closed_ = false;
  // The last takes the calls. One whose server is stopping may still have some.
  std::list<client_link> links_;
  unsigned calls_ = 0;
  std::shared_ptr<client_core> until_calls_end_;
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
  links_.remove_if([](client_link const &each) { return each.is_unused(); });
  tasks_->spawn(links_.emplace_back(std::move(*opened), *tasks_).read_replies());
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

task<void> client_core::start(outgoing_call &asked) {
  if (reactor::current() == home_) [[likely]]
    return call(asked);
  mark_.refuse_if_inherited("this client");  // The child may have destroyed our loop.
  if (is_closed_) throw client_closed();
  return [](std::shared_ptr<client_core> self, outgoing_call &foreign) -> task<void> {
    co_await run_on(self->home_->face(), task<void>(self->call(foreign)));
  }(shared_from_this(), asked);
}

pooled_task<> client_core::call(outgoing_call &asked) {
  using setback = client_link::setback;
  mark_.refuse_if_inherited("this client");
  if (is_closed_) [[unlikely]]
    co_yield fail_with(client_closed());
  auto const leave = [](client_core *self) {
    if (--self->calls_ == 0) self->until_calls_end_.reset();
  };
  ++calls_;
  std::unique_ptr<client_core, decltype(leave)> const under_way(this, leave);
  counted_call counted(tally_of(asked), asked.request.size());
  counted.counts.bulk_bytes += asked.lent.into.length() + asked.lent.from.length();
  auto so_far = error::effect::none;
  auto const failed = [&](error const &last, std::string text) {
    if (so_far == error::effect::possible) text += "; an earlier attempt was lost, and may have run";
    if (last.may_have_taken_effect()) so_far = error::effect::possible;
    return error(last.code(), text, so_far, last.cause());
  };
  auto const *const chain = co_await this_fiber();
  for (unsigned attempt = 1;; ++attempt) {
    if (chain != nullptr && chain->is_cancelled()) [[unlikely]]
      co_yield fail_with(failed(
          *cancellation(chain->reason, ""),
          fmt::format("a call of {:?} {} before it was sent", asked.name, cancellation_verb(chain->reason))));
    if (!links_.back().takes_calls()) [[unlikely]] {
      auto const linked = co_await as_result(await_link());
      if (!linked) {
        co_yield fail_with(
            failed(linked.error(), fmt::format("a call of {:?} was not sent, for want of a connection: {}",
                                               asked.name, linked.error().what())));
      }
    }
    auto why = setback::final;
    auto const outcome = co_await as_result(task<void>(links_.back().exchange(asked, why)));
    if (outcome) break;
    auto const last = failed(outcome.error(), outcome.error().what());
    if (why == setback::final || (why == setback::lost && asked.repeats != rpc::repeat::idempotent) ||
        attempt >= options_.attempts)
      co_yield fail_with(last);
    asked.joined.clear();
  }
  counted.succeed(asked.reply.size());
}

tally &client_core::tally_of(outgoing_call const &asked) {
  if (auto const found = tallies_.find(asked.method); found != tallies_.end()) return found->second;
  std::scoped_lock const lock(tallies_mutex_);
  auto &added = tallies_[asked.method];
  added.name = asked.name;
  return added;
}

std::vector<rpc::method_stats> client_core::stats() const {
  std::vector<rpc::method_stats> all;
  std::scoped_lock const lock(tallies_mutex_);
  for (auto const &[method, each] : tallies_) each.add_to(all.emplace_back(rpc::method_stats{each.name}));
  std::ranges::sort(all, {}, &rpc::method_stats::name);
  return all;
}

void client_core::fail_calls() {
  is_closed_ = true;
  unlink();
  if (calls_ != 0) until_calls_end_ = shared_from_this();
  for (auto &each : links_) each.end(client_closed(), client_link::setback::final);
  reconnected_.set();
}

void client_core::run() {
  fail_calls();
  tasks_.reset();
}

// The tasks end on a later turn, since this may be inside one that a reader has resumed.
void client_core::release(std::shared_ptr<client_core> dropped) {
  if (dropped->mark_.is_inherited()) return leave_alone(std::move(dropped));
  if (reactor::current() == dropped->home_) dropped->fail_calls();
  dropped->home_address_->post([dropped] { dropped->run(); });
}

task<void> start_call(client_core &through, outgoing_call &asked) { return through.start(asked); }

void refuse_reply(outgoing_call const &asked, undecodable const &cause) {
  throw error(errc::wrong_type, fmt::format("the reply to a call of {:?} {}", asked.name, cause.why),
              error::effect::possible);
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
