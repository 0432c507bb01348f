#include "transfer/request_chain.h"

#include "base/errors.h"
#include "datapath/explain.h"

namespace verbena::detail {
namespace {

constexpr std::size_t longest_step = 128;

void *nobody() { return std::noop_coroutine().address(); }

// Keeps a chain from being changed while it runs.
class claim {
 public:
  explicit claim(std::atomic<bool> &is_running) : flag_(is_running) {
    flag_.store(true, std::memory_order_relaxed);
  }
  claim(claim const &) = delete;
  ~claim() { flag_.store(false, std::memory_order_relaxed); }

 private:
  std::atomic<bool> &flag_;
};

}  // namespace

// One run, on the owner. Requests end in order, so awaiting the last of a step awaits all before it.
//
//   0 ─── ended_ ─── awaited_ ─── queued_ ─── size
class request_chain::flight final : job {
 public:
  flight(request_chain &of, fiber &chain)
      : of_(of), all_(of.requests_), queue_(of.pair_->sends), fiber_(chain), splits_(queue_.splits()) {
    if (of.bytes_by_step_.empty()) of.link();
  }

  ~flight() {
    if (fiber_.waiting == this && !of_.pair_->mark.is_inherited())
      of_.pair_->send_cq.call([this] { take_back(); });
    if (fiber_.waiting == this) fiber_.waiting = nullptr;
    // A step that was posted in parts has been linked to others' requests, and a cancelled one is marked.
    if (is_stopped_ || of_.completed_ != all_.size() || queue_.splits() != splits_)
      of_.bytes_by_step_.clear();
  }

  // Tells whether any is left to wait for.
  bool top_up() {
    while (!is_stopped_ && queued_ != all_.size() && queued_ - ended_ <= of_.step_) {
      is_stopped_ = fiber_.is_cancelled() || queue_.is_drained();
      if (is_stopped_) break;
      auto const step = all_.subspan(queued_, std::min(of_.step_, all_.size() - queued_));
      queue_.enqueue(step, of_.bytes_by_step_[steps_++]);
      queued_ += step.size();
    }
    return ended_ != queued_;
  }

  struct next_step : std::suspend_always {
    void await_suspend(std::coroutine_handle<> caller) const {
      self.awaited_ = std::min(self.ended_ + self.of_.step_, self.queued_) - 1;
      self.all_[self.ended_].caller = &self.skipping_;
      self.all_[self.awaited_].caller = caller.address();
      self.fiber_.waiting = &self;
    }
    void await_resume() const {
      auto &last = self.all_[self.awaited_];
      self.fiber_.waiting = nullptr;
      last.caller = self.all_[self.ended_].caller = nobody();
      self.is_stopped_ |= last.status != request::outcome::ok;
      self.ended_ = std::min(self.awaited_ + 1, self.queued_);
    }
    flight &self;
  };

  bool has_succeeded() {
    of_.completed_ = is_stopped_ ? succeeded() : all_.size();
    return of_.completed_ == all_.size();
  }

  error explain() const {
    auto const done = of_.completed_;
    auto const *const first_bad = done != ended_ ? &all_[done] : nullptr;
    bool const has_effect =
        done != 0 || (first_bad != nullptr && first_bad->status <= request::outcome::flushed);
    auto const so_far = has_effect ? error::effect::possible : error::effect::none;
    if (fiber_.is_cancelled() && first_bad == nullptr) {
      return {std::make_error_code(fiber_.reason),
              fmt::format("{} {} after {} of its {} requests{}", of_.name_, cancellation_verb(fiber_.reason),
                          done, all_.size(), unharmed),
              so_far};
    }
    if (fiber_.is_cancelled() && first_bad->status == request::outcome::flushed)
      return explain_cancellation(of_.name_, fiber_.reason, so_far);
    auto const why =
        first_bad != nullptr ? queue_.explain(*first_bad) : explain_flush("the next", *queue_.qp().failure());
    return {why.code(),
            fmt::format("{} ended after {} of its {} requests: {}", of_.name_, done, all_.size(), why.what()),
            so_far, why.cause()};
  }

 private:
  std::size_t succeeded() const {
    auto const is_ok = [](request const &each) { return each.status == request::outcome::ok; };
    return static_cast<std::size_t>(std::ranges::find_if_not(all_.first(ended_), is_ok) - all_.begin());
  }

  // Gives the last that the device still has, if any.
  request *stop_posting(std::errc reason) {
    is_stopped_ = true;
    while (queued_ != ended_ && !queue_.has_ended(all_[queued_ - 1])) {
      if (!queue_.is_pending(all_[queued_ - 1])) return &all_[queued_ - 1];
      queue_.withdraw(all_[--queued_], reason);
    }
    return nullptr;
  }

  // Reads and writes end by themselves. Only a peer that posts no receive can hold a request for ever.
  bool may_stall() const {
    bool found = of_.pair_->options().ack_timeout <= std::chrono::microseconds::zero();
    queue_.posted().for_each([&](request const &each) { found |= needs_receive(each.what); });
    return found;
  }

  // When the first of a step has ended. If the step was posted whole, the rest are right behind it.
  static void skip_to_last(request::own_frame *frame) {
    auto &self = *static_cast<skipping *>(frame)->of;
    auto &last = self.all_[self.awaited_];
    if (!self.is_stopped_ && self.queue_.splits() == self.splits_ && self.awaited_ > self.ended_ + 1 &&
        last.status == request::outcome::ok && self.queue_.has_ended(last))
      self.queue_.completions().ended.pop_terminated(*last.previous);
  }

  void run() override {}
  void cancel(std::errc reason) override {
    auto *const posted = stop_posting(reason);
    if (awaited_ >= queued_ && posted != nullptr) {
      posted->caller = std::exchange(all_[awaited_].caller, nobody());
      awaited_ = queued_ - 1;
    } else if (awaited_ >= queued_) {
      queue_.completions().ended.push_terminated(all_[awaited_], all_[awaited_]);
    }
    if (posted != nullptr) queue_.cancel(*posted, reason, !of_.is_fair_ || may_stall());
  }

  void take_back() {
    if (auto *const posted = stop_posting(std::errc::operation_canceled)) queue_.reclaim(*posted);
    auto &ended = queue_.completions().ended;
    ended.for_each([&](request &each) {
      if (!std::less()(&each, &all_.front()) && !std::less()(&all_.back(), &each)) ended.remove(each);
    });
    ended_ = queued_;
    has_succeeded();
    of_.bytes_by_step_.clear();
  }

  struct skipping : request::own_frame {
    flight *of;
  } skipping_{{skip_to_last, nullptr}, this};
  request_chain &of_;
  std::span<request> all_;
  work_queue &queue_;
  fiber &fiber_;
  std::uint64_t splits_;
  std::size_t ended_ = 0;
  std::size_t awaited_ = 0;
  std::size_t queued_ = 0;
  std::size_t steps_ = 0;
  bool is_stopped_ = false;
};

request_chain::request_chain(std::shared_ptr<qp::impl> through, bool is_fair, std::string name)
    : pair_(std::move(through)), is_fair_(is_fair), name_(std::move(name)) {}

void request_chain::unlink_for_change() {
  if (is_running_.load(std::memory_order_relaxed))
    throw failure(errno_code(EBUSY),
                  "a batch cannot be changed or submitted again until its submit() has ended");
  bytes_by_step_.clear();
}

void request_chain::clear() {
  unlink_for_change();
  requests_.clear();
  has_fence_ = false;
  completed_ = 0;
}

void request_chain::add(request const &model, local_slice const &local, std::uint64_t remote_offset,
                        bool is_fenced) {
  unlink_for_change();
  std::size_t offset = 0;
  do {
    auto &added = requests_.emplace_back(model);
    added.plays = request::role::piece;
    if (is_fenced) added.send_flags |= IBV_SEND_FENCE;
    added.set_entry(
        local.slice(offset, std::min<std::size_t>(local.length() - offset, pair_->sends.limits.longest)));
    if (is_one_sided(model.what)) added.wr.rdma.remote_addr += remote_offset + offset;
    // Inline bytes are copied during the post, which no fence delays.
    has_fence_ = has_fence_ || (added.send_flags & IBV_SEND_FENCE) != 0;
    if (has_fence_ || added.length > pair_->sends.limits.inline_size || !added.slice().is_host_memory())
      added.send_flags &= ~unsigned{IBV_SEND_INLINE};
    offset += added.length;
  } while (offset != local.length());
}

void request_chain::link() {
  auto const &limits = pair_->sends.limits;
  step_ = is_fair_ ? std::clamp<std::size_t>(limits.depth / 2, 1, longest_step) : requests_.size();
  for (std::size_t index = 0; auto &each : requests_) {
    if (index % step_ == 0) bytes_by_step_.push_back(0);
    bytes_by_step_.back() += each.length;
    each.aim_at(each.slice());
    each.wr_id = reinterpret_cast<std::uintptr_t>(&each);
    each.previous = index != 0 ? &each - 1 : nullptr;
    each.next = &each + 1;
    each.send_flags &= ~unsigned{IBV_SEND_SIGNALED};
    each.caller = nobody();
    each.status = request::outcome::ok;
    each.cancelled = 0;
    ++index;
  }
}

pooled_task<> request_chain::run(std::shared_ptr<request_chain> self, bool is_claimed) {
  if (!is_claimed && self->is_running_.load(std::memory_order_relaxed)) self->unlink_for_change();
  std::optional<claim> running;
  if (!is_claimed) running.emplace(self->is_running_);
  auto &completions = self->pair_->send_cq;
  auto *const chain = co_await this_fiber();
  if (!completions.is_owned_by(chain)) [[unlikely]] {
    auto const outcome = co_await as_result(on_owner<task<void>>(completions, run(self, true)));
    if (!outcome) co_yield fail_with(outcome.error());
    co_return;
  }
  flight flying(*self, *chain);
  while (flying.top_up()) co_await flight::next_step{{}, flying};
  if (!flying.has_succeeded()) co_yield fail_with(flying.explain());
}

}  // namespace verbena::detail
