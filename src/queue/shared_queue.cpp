#include "queue/shared_queue.h"

#include "base/errors.h"
#include "memory/domain.h"
#include "queue/explain.h"
#include "queue/queue_pair.h"
#include "queue/raw_request.h"
#include "queue/sizes.h"
#include "queue/staging.h"

namespace verbena::detail {
namespace {

// No loop owns an SRQ.
constinit std::atomic<void const *> const no_owner = &no_owner;

ibv_srq *create_srq(pd const &domain, ibv_srq_attr const &sizes) {
  ibv_srq_init_attr asked{.attr = sizes};
  if (auto *made = ibv_create_srq(domain.native_handle(), &asked)) return made;
  throw system_failure(errno, "cannot create an SRQ of {} receives on {}", sizes.max_wr,
                       domain.device_ptr()->name());
}

}  // namespace

class shared_queue::guard {
 public:
  guard(shared_queue &queue, completion_queue *through)
      : queue_(queue), through_(through), lock_(queue.mutex_) {}
  ~guard() {
    list<operation> ended;
    ended.take_all(queue_.homeless_);
    while (through_ != nullptr && !ended.empty()) through_->resume(ended.pop_front());
    lock_.unlock();
    while (!ended.empty()) ended.pop_front().run();
  }

 private:
  shared_queue &queue_;
  completion_queue *through_;
  std::unique_lock<std::mutex> lock_;
};

shared_queue::shared_queue(std::shared_ptr<pd> domain, srq_options const &options)
    : operation_queue(no_owner, 0),
      domain_(std::move(domain)),
      granted_(srq_sizes(*required(domain_, "an srq's pd").device_ptr(), options)),
      mailbox_(*this, domain_, options.message_size, [this](mailbox::letter &next) { return post(next); }),
      handle_(create_srq(*domain_, granted_)) {
  invalidation_flags = inside::of(*domain_).port.invalidation_flags();
  mailbox_.keep_ahead(std::min(options.ahead, depth()));
  mailbox_.refill();
}

shared_queue::~shared_queue() {
  while (!posted_.empty()) end_unposted(posted_.pop_front());
}

bool shared_queue::post(operation &posted) {
  if (posted_count_ == depth()) return false;
  posted.request.next = nullptr;
  ibv_recv_wr *bad = nullptr;
  if (int const error = ibv_post_srq_recv(handle(), as_receive(&posted.request), &bad); error != 0) {
    throw system_failure(error, "the device refused a receive of {} entries for an SRQ that takes {}",
                         posted.request.num_sge, granted_.max_sge);
  }
  posted_.push_back(posted);
  ++posted_count_;
  return true;
}

void shared_queue::post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad) {
  std::scoped_lock const lock(mutex_);
  for (; next != nullptr; next = next->next) {
    bad = const_cast<ibv_recv_wr *>(next);
    auto stand_in = std::make_unique<raw_request>(*this, nullptr, *next);
    if (!post(*stand_in))
      throw failure(errno_code(ENOMEM), "a raw receive was not posted: the SRQ is full, with {}", depth());
    std::ignore = stand_in.release();
  }
  bad = nullptr;
}

void shared_queue::join(queue_pair &member) {
  std::scoped_lock const lock(mutex_);
  members_.emplace(member.number(), &member);
}

void shared_queue::leave(queue_pair &member) {
  auto &completions = member.receives.completions();
  completions.release_for(this, depth());
  guard const locked(*this, &completions);
  members_.erase(member.number());
  if (!members_.empty()) return;
  list<operation> staying;
  for (auto &line = mailbox_.expecting(); !line.empty();) {
    auto &next = line.pop_front();
    if (!next.more().through_qp) {
      staying.push_back(next);
      continue;
    }
    mailbox_.note_departure();
    end_unposted(next, explain_flush(next, *member.failure(), error::effect::none));
  }
  mailbox_.expecting().take_all(staying);
}

void shared_queue::close() {
  guard const locked(*this, nullptr);
  for (auto &line = mailbox_.expecting(); !line.empty(); mailbox_.note_departure()) {
    end_unposted(line.pop_front(),
                 failure(errc::closed, "a receive was not completed: its SRQ was destroyed"));
  }
}

bool shared_queue::start(operation &started, std::coroutine_handle<> caller, fiber *chain) {
  started.admit(chain);
  return wait_while(started, caller, chain, [&] { return receive(started, nullptr); });
}

bool shared_queue::start_for(queue_pair &through, operation &started) {
  check_form(started);
  through.receives.completions().attach_to_current_loop();
  return receive(started, &through);
}

bool shared_queue::receive(operation &started, queue_pair *through) {
  if (!started.is_in_host_memory()) throw explain_uncopyable(started);
  auto const self = shared_from_this();
  started.queue = this;
  started.more().queue = self;
  started.more().through_qp = through != nullptr;
  guard const locked(*this, through != nullptr ? &through->receives.completions() : nullptr);
  if (started.memory == form::message && !mailbox_.is_ahead()) mailbox_.keep_ahead(depth());
  bool const is_open = through == nullptr || !through->is_closing();
  bool const filled = is_open && mailbox_.fill(started);
  if (filled) {
    started.now = operation::stage::ended;
  } else if (is_open && (through == nullptr || members_.contains(through->number()))) {
    mailbox_.expect(started);
  } else {
    throw explain_flush(started, *through->failure(), error::effect::none);
  }
  mailbox_.refill();
  return !filled;
}

bool shared_queue::withdraw(operation &cancelled) {
  if (cancelled.now != operation::stage::expecting) return false;
  cancelled.unlink();
  mailbox_.note_departure();
  return true;
}

void shared_queue::cancel(operation &cancelled, std::errc reason) {
  std::scoped_lock const lock(mutex_);
  if (withdraw(cancelled))
    end_unposted(cancelled, explain_cancellation(cancelled, reason, error::effect::none));
}

void shared_queue::reclaim(operation &dropped) {
  std::scoped_lock const lock(mutex_);
  if (!withdraw(dropped) && dropped.home() != nullptr) dropped.home()->withdraw(dropped);
}

std::size_t shared_queue::complete(std::span<ibv_wc const> completions, completion_queue &from) {
  auto const &completion = completions.front();
  auto &named = named_by(completion);
  guard const locked(*this, &from);
  named.unlink();
  --posted_count_;
  auto const found = members_.find(completion.qp_num);
  auto *const member = found != members_.end() ? found->second : nullptr;
  if (completion.status == IBV_WC_SUCCESS) {
    note_reception(named, completion);
  } else if (member != nullptr && completion.status != IBV_WC_WR_FLUSH_ERR) {
    member->fail(explain_completion(named, completion, member->describe()));
  }
  if (named.memory == form::message) {
    static_cast<mailbox::letter &>(named).from = member != nullptr ? member->face() : std::weak_ptr<qp>();
  } else {
    static_cast<raw_request &>(named).cq = &from;
  }
  named.end(completion);
  mailbox_.refill();
  return 1;
}

void shared_queue::resume(operation &ended) {
  if (auto *const home = ended.home()) {
    home->schedule(ended);
  } else {
    homeless_.push_back(ended);
  }
}

}  // namespace verbena::detail
