#include "base/errors.h"
#include "datapath/explain.h"
#include "loop/pooled_task.h"
#include "memory/pd_impl.h"
#include "queue/qp_impl.h"
#include "queue/raw_post.h"
#include "queue/srq_impl.h"
#include "verbs/sizes.h"

namespace verbena {
namespace detail {
namespace {

ibv_srq *create_srq(pd const &domain, ibv_srq_attr const &sizes) {
  ibv_srq_init_attr asked{.attr = sizes};
  if (auto *made = ibv_create_srq(domain.native_handle(), &asked)) return made;
  throw queue_failure(errno, "cannot create an SRQ of {} receives on {}", sizes.max_wr,
                      domain.device_ptr()->name());
}

srq_options with_depth(std::shared_ptr<pd> const &domain, std::size_t depth) {
  auto const most = deepest_srq(*required(domain, "an srq's pd").device_ptr());
  return {.depth = static_cast<std::uint32_t>(std::min<std::size_t>(depth, most))};
}

}  // namespace

from_srq::~from_srq() {
  sender = nullptr;
  if (held_from) static_cast<srq::impl *>(held_from.get())->note_release(bytes);
}

}  // namespace detail

using detail::errno_code;
using detail::request;

class srq::impl::guard {
 public:
  guard(impl &of, cq::impl *through) : srq_(of), through_(through), lock_(of.mutex_) {}
  ~guard() {
    srq_.refill();
    detail::list<detail::waiter> homeless;
    while (!srq_.woken_.empty()) {
      auto &next = static_cast<waiting &>(srq_.woken_.pop_front());
      if (next.home() != nullptr) {
        next.home()->schedule(next);
      } else {
        through_ != nullptr && !next.is_bound_to_cq() ? through_->defer(next) : homeless.push_back(next);
      }
    }
    lock_.unlock();
    while (!homeless.empty()) {
      auto &next = static_cast<waiting &>(homeless.pop_front());
      next.is_bound_to_cq() ? next.through_->recv_cq.post([&next] { next.run(); }) : next.run();
    }
  }

 private:
  impl &srq_;
  cq::impl *through_;
  std::unique_lock<std::mutex> lock_;
};

srq::impl::impl(std::shared_ptr<pd> parent, srq_options const &options)
    : receive_ring(queue_, detail::required(parent, "an srq's pd").shared_from_this(), options.message_size),
      domain(std::move(parent)),
      granted_(detail::srq_sizes(*domain->device_ptr(), options)),
      held_limit_(options.held_limit),
      handle_(detail::create_srq(*domain, granted_)),
      queue_(handle_.get()) {
  if (held_limit_ == 0)
    throw detail::failure(errno_code(EINVAL), "srq_options::held_limit must be at least 1");
  keep_ahead(std::min(options.ahead, depth()));
  refill();
}

srq::impl::~impl() {
  while (!raw_.empty()) delete &static_cast<detail::raw_request &>(raw_.pop_front());
}

bool srq::impl::post_request(request &receive) {
  if (posted_ == depth()) return false;
  if (int const error = queue_.post_shared(receive); error != 0) {
    throw detail::system_failure(error, "the device refused a receive of {} entries for an SRQ that takes {}",
                                 receive.num_sge, granted_.max_sge);
  }
  ++posted_;
  return true;
}

void srq::impl::post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad) {
  mark.refuse_if_inherited("this SRQ");
  std::scoped_lock const lock(mutex_);
  for (; next != nullptr; next = next->next) {
    bad = const_cast<ibv_recv_wr *>(next);
    auto stand_in = std::make_unique<detail::raw_request>(queue_, *next);
    stand_in->call_at_end<on_raw_end>();
    stand_in->shared = this;
    if (!post_request(*stand_in))
      throw detail::failure(errno_code(ENOMEM), "a raw receive was not posted: the SRQ is full, with {}",
                            depth());
    raw_.push_back(*stand_in.release());
  }
  bad = nullptr;
}

// Gives the QP that it came on.
qp::impl *srq::impl::note_completion(request &receive) {
  --posted_;
  auto const &completion = receive.completion;
  auto const found = members_.find(completion.qp_num);
  if (found == members_.end()) return nullptr;
  auto &counts = found->second->from_srq.counts;
  ++(completion.status == IBV_WC_SUCCESS ? counts.operations : counts.failures);
  if (completion.status == IBV_WC_SUCCESS) counts.bytes += completion.byte_len;
  return found->second;
}

// The member outlives this call: it drains on the same owner, behind its completions.
static void fail_if_at_fault(qp::impl *member, request const &receive) {
  auto const status = receive.completion.status;
  if (member != nullptr && status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR)
    member->fail(explain_completion(receive, member->describe()));
}

void srq::impl::on_end(buffer &ended) {
  std::optional<request> failed;
  qp::impl *member = nullptr;
  {
    guard const locked(*this, static_cast<cq::impl *>(ended.completed_on));
    member = note_completion(ended);
    if (ended.completion.status != IBV_WC_SUCCESS) {
      failed.emplace(ended).completion = ended.completion;
      ended.status = request::outcome::failed;
    } else {
      if (member == nullptr || member->from_srq.waiting.empty()) shrink_to_fit(ended);
      held_ += ended.memory.slice().length();
    }
    ended.sender = member != nullptr ? member->face() : std::weak_ptr<qp>();
    if (auto *const served = arrive(ended, member != nullptr ? &member->from_srq : nullptr))
      woken_.push_back(*served);
  }
  if (failed) fail_if_at_fault(member, *failed);
}

void srq::impl::on_raw_end(request &ended) {
  auto &raw = static_cast<detail::raw_request &>(ended);
  qp::impl *member = nullptr;
  {
    guard const locked(*raw.shared, static_cast<cq::impl *>(ended.completed_on));
    raw.unlink();
    member = raw.shared->note_completion(ended);
  }
  fail_if_at_fault(member, ended);
  detail::raw_request::report(ended);
}

void srq::impl::note_leaving(buffer &filled, message *taken) {
  if (taken == nullptr) {
    held_ -= filled.memory.slice().length();
    return;
  }
  auto &origin = fields_of(*taken).origin_.emplace();
  origin.sender = filled.sender.lock();
  origin.held_from = shared_from_this();
  origin.bytes = fields_of(*taken).buffer_.slice().length();
}

void srq::impl::note_release(std::size_t bytes) noexcept {
  if (mark.is_inherited()) return;
  guard const locked(*this, nullptr);
  held_ -= bytes;
}

void srq::impl::put_back(message returned, qp::impl *sender) {
  auto const kept = returned.qp_ptr();  // Its end would take the mutex.
  if (sender == nullptr && kept) sender = &detail::impl_of(*kept);
  guard const locked(*this, nullptr);
  auto *const from = sender != nullptr && !sender->is_closing() ? &sender->from_srq : nullptr;
  if (from == nullptr && !serves_any_) return;  // Nobody could take it.
  fields_of(returned).origin_->held_from = nullptr;
  receive_ring::put_back(std::move(returned), from);
}

void srq::impl::join(qp::impl &member) {
  auto &completions = member.recv_cq;
  {
    std::scoped_lock const lock(completions.srq_users_mutex);
    if (!completions.srq_users.contains(this)) {
      if (auto const got = completions.credits.reserve_up_to(depth()); got < depth()) {
        completions.credits.release(got);
        throw detail::failure(
            errno_code(ENOSPC),
            "a CQ of {} entries cannot grow to hold an SRQ of {} receives ({}): make the SRQ smaller, "
            "or give its QPs a larger CQ",
            completions.credits.size(), depth(), completions.credits.why_fixed());
      }
    }
    ++completions.srq_users[this];
  }
  std::scoped_lock const lock(mutex_);
  members_.emplace(member.number(), &member);
}

void srq::impl::leave(qp::impl &member) {
  auto &completions = member.recv_cq;
  if (std::scoped_lock const lock(completions.srq_users_mutex); --completions.srq_users[this] == 0) {
    completions.srq_users.erase(this);
    completions.credits.release(depth());
  }
  guard const locked(*this, &completions);
  // A QP that was aborted is gone already, and another may have its number.
  if (auto const found = members_.find(member.number()); found != members_.end() && found->second == &member)
    members_.erase(found);
  member.from_srq.has_left = true;
  auto const cause = detail::explain_flush("a receive", *member.failure());
  fail_waits(&member.from_srq, cause);
  if (members_.empty()) fail_waits(nullptr, cause, true);
}

void srq::impl::forget(qp::impl &member) {
  guard const locked(*this, &member.recv_cq);
  if (!serves_any_) drop_unread(&member.from_srq);
  while (!member.from_srq.unread.empty()) member.from_srq.unread.pop_front();
}

queue_stats srq::impl::stats_of(qp::impl const &member) {
  std::scoped_lock const lock(mutex_);
  return member.from_srq.counts;
}

void srq::impl::close() {
  guard const locked(*this, nullptr);
  is_closed_ = true;
  fail_waits(nullptr, detail::failure(errc::closed, "a receive was not completed: its SRQ was destroyed"));
}

srq::impl::waiting::waiting(std::shared_ptr<impl> on, qp::impl *through, bool only_that_qp, std::size_t size)
    : srq_(std::move(on)), through_(through) {
  from = only_that_qp ? &through->from_srq : nullptr;
  wanted = size;
}

bool srq::impl::waiting::suspend(std::coroutine_handle<> caller, detail::fiber *chain) {
  auto const kept = srq_;  // Another thread may resume the caller before we unlock.
  kept->mark.refuse_if_inherited("this SRQ");
  guard const locked(*kept, through_ != nullptr ? &through_->recv_cq : nullptr);
  if (wanted == 0 && !kept->is_ahead()) kept->keep_ahead(kept->depth());
  kept->serves_any_ |= from == nullptr;
  // A channel's frames are for nobody else, so it takes them to the last.
  bool const is_open = through_ == nullptr || !through_->is_closing() || through_->sends.is_stream;
  if (chain != nullptr && chain->is_cancelled()) {
    failure = detail::explain_cancellation("a receive", chain->reason);
  } else if (is_open && kept->take(*this)) {
    return false;
  } else if (!is_open || (through_ != nullptr && through_->from_srq.has_left)) {
    failure = detail::explain_flush("a receive", *through_->failure());
  } else if (kept->is_closed_) {
    failure = detail::failure(errc::closed, "a receive was not completed: its SRQ was destroyed");
  } else {
    wait_in(caller, chain);
    kept->expect(*this);
  }
  return !failure;
}

void srq::impl::waiting::cancel(std::errc reason) {
  std::scoped_lock const lock(srq_->mutex_);
  if (!srq_->withdraw(*this)) return;
  failure = detail::explain_cancellation("a receive", reason);
  if (srq_->held_ >= srq_->held_limit_) {
    failure = detail::failure(failure->code(),
                              "{}. Its SRQ posts no more while {} bytes of messages are unread or held "
                              "(srq_options::held_limit)",
                              failure->what(), srq_->held_);
  }
  home()->schedule(*this);
}

// A message that it was given and never saw goes to the next.
srq::impl::waiting::~waiting() {
  if (!is_waiting() || srq_->mark.is_inherited()) return;
  {
    std::scoped_lock const lock(srq_->mutex_);
    if (!srq_->withdraw(*this) && home() != nullptr) home()->withdraw(*this);
  }
  if (home() == nullptr && through_ != nullptr) through_->recv_cq.withdraw(*this);
  end_wait();
  if (taken) srq_->put_back(std::move(*taken), from != nullptr ? through_ : nullptr);
}

srq::srq(std::shared_ptr<pd> domain, std::size_t max_wr) : srq(domain, detail::with_depth(domain, max_wr)) {}

srq::srq(std::shared_ptr<pd> domain, srq_options const &options)
    : impl_(std::make_shared<impl>(std::move(domain), options)) {}

srq::~srq() {
  if (impl_->mark.is_inherited()) {
    detail::leave_alone(std::move(impl_));
  } else {
    impl_->close();
  }
}

std::shared_ptr<pd> const &srq::pd_ptr() const { return impl_->domain; }
ibv_srq *srq::native_handle() const { return impl_->handle(); }

detail::returnable<message> srq::receive() {
  return {detail::as_pooled_task(impl::waiting(impl_, nullptr, false, 0)), impl_,
          [](std::shared_ptr<void> const &self, message &taken) {
            static_cast<impl *>(self.get())->put_back(std::move(taken), nullptr);
          }};
}

void srq::set_limit(std::uint32_t receives) {
  impl_->mark.refuse_if_inherited("this SRQ");
  ibv_srq_attr attributes{.srq_limit = receives};
  if (int const error = ibv_modify_srq(native_handle(), &attributes, IBV_SRQ_LIMIT); error != 0) {
    throw detail::system_failure(error, "cannot set a limit of {} on an SRQ of {} receives", receives,
                                 impl_->depth());
  }
}

}  // namespace verbena
