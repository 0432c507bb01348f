#include "queue/receive_queue.h"

#include "base/errors.h"
#include "queue/posting.h"
#include "queue/shared_queue.h"
#include "queue/staging.h"

namespace verbena::detail {

receive_queue::receive_queue(queue_pair &owner, completion_queue &completions, shared_queue *shared,
                             ibv_qp_cap const &granted, open_port const &port)
    : work_queue(owner, completions, side::receives, granted.max_recv_wr, port.at_opening.max_msg_sz),
      shared_(shared),
      entries_(granted.max_recv_sge),
      depth_(granted.max_recv_wr) {
  is_diverted = shared != nullptr;
  invalidation_flags = port.invalidation_flags();
}

bool receive_queue::launch(operation &started, reactor &home) {
  return launch_on<side::receives>(started, home);
}

bool receive_queue::start(operation &started, std::coroutine_handle<> caller, fiber *chain) {
  started.admit(chain);
  if (shared_ != nullptr)
    return wait_while(started, caller, chain, [&] { return shared_->start_for(owner_, started); });
  if (started.memory > form::region || started.length > longest) prepare(started);
  if (started.memory <= form::unregistered && is_home_of(chain) && !is_diverted) {
    started.wait_in(caller, chain);
    return launch(started, *chain->home);
  }
  wait_while(started, caller, chain, [&] { submit(started); });
  return true;
}

void receive_queue::post_now(own_request &request) {
  if (is_clear<side::receives>() && !is_diverted) [[likely]] {
    post_behind<side::receives>(request);
  } else {
    line_up(request);
    flush();
  }
}

void receive_queue::prepare(operation &started) {
  check_form(started);
  if (buffered_) return;
  if (started.memory == form::list && started.list().size() > entries_) {
    throw failure(errc::too_long, "{} has {} entries, and this QP takes {}: raise qp_options::entries",
                  describe(started), started.list().size(), entries_);
  }
  stage(started, owner_.domain());
  if (started.memory != form::list)
    started.entry.length = static_cast<std::uint32_t>(std::min(started.length, longest));
}

void receive_queue::enqueue(operation &started) {
  if (mailbox_ || started.memory == form::message) [[unlikely]]
    return enqueue_buffered(started);
  wait_in_line(started);
}

void receive_queue::open_mailbox() {
  mailbox_ = std::make_unique<mailbox>(*this, owner_.domain(), owner_.options().message_size,
                                       [this](mailbox::letter &next) {
                                         wait_in_line(next);
                                         return true;
                                       });
  mailbox_->keep_ahead(std::min(owner_.options().ahead, depth_));
  buffered_ = true;
  is_diverted = true;
}

void receive_queue::hold() {
  flush();
  ++holds_;
  is_diverted = true;
}

void receive_queue::release() {
  if (--holds_ != 0) return;
  is_diverted = is_buffered();
  if (!waiting.empty()) cq_.mark_dirty(*this);
}

void receive_queue::enqueue_buffered(operation &started) {
  if (!started.is_in_host_memory()) return end_unposted(started, explain_uncopyable(started));
  if (!mailbox_) open_mailbox();
  // What arrived before the peer left can still be read, but not after our own close.
  if (owner_.is_closing()) mailbox_->drop_unread();
  if (mailbox_->fill(started)) {
    end_unposted(started, IBV_WC_SUCCESS);
  } else {
    mailbox_->expect(started);
  }
  cq_.mark_dirty(*this);
}

void receive_queue::flush() {
  if (is_diverted || !post_run<side::receives>()) post_line();
}

[[gnu::noinline]] void receive_queue::post_line() {
  undo_run();
  if (is_diverted && !owner_.has_failed()) [[unlikely]] {
    if (mailbox_) mailbox_->refill();
    if (holds_ != 0) return;
  }
  while (!owner_.has_failed()) [[likely]] {
    if (waiting.empty()) return;
    auto const most = allowance();
    if (most == 0) return;
    if (auto const outcome = post_chain<side::receives>(most); outcome.number != 0) [[unlikely]]
      refuse(outcome);
  }
  flush_failed();
}

void receive_queue::refuse(refusal outcome) {
  auto &refused = accept_part(outcome.accepted);
  auto const why = explain_refused_post(describe(refused), outcome.number, owner_.capacities());
  // Nobody awaits a letter, so only the QP's failure would be heard.
  if (refused.memory == form::message) owner_.fail(why);
  end_unposted(refused, why);
}

// Callers that are at home move to the ready list in one piece.
[[gnu::always_inline]] inline std::size_t receive_queue::complete_at_home(std::span<ibv_wc const> completions,
                                                                          reactor &home) {
  std::uint32_t count = 0;
  auto next = posted_.begin();
  for (auto const &completion : completions) {
    auto &named = named_by(completion);
    if (next != list<operation>::iterator(&named) || !named.is_at_home || completion.status != IBV_WC_SUCCESS)
      break;
    note_reception(named, completion);
    named.now = operation::stage::ended;
    ++next;
    ++count;
  }
  if (count == 0) return 0;
  home.push(posted_, named_by(completions[count - 1]));
  free_up(count, side::receives);
  return count;
}

std::size_t receive_queue::complete(std::span<ibv_wc const> completions, completion_queue & /*from*/) {
  auto const &completion = completions.front();
  auto &named = named_by(completion);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    complete_badly(named, completion);
    return 1;
  }
  if (auto *const own = cq_.owner(); named.is_at_home && own != nullptr) {
    if (auto const count = complete_at_home(completions, *own); count != 0) return count;
  }
  named.unlink();
  note_reception(named, completion);
  finish(named, completion);
  free_up(1, side::receives);
  if (mailbox_ && mailbox_->is_short()) cq_.mark_dirty(*this);
  return 1;
}

bool receive_queue::wind_up() {
  if (shared_ != nullptr && !left_shared_) {
    if (!owner_.has_reached_last_wqe() && !owner_.is_silenced()) return false;
    // Only a poller's own thread can drain its CQ, and it has a job that will come here.
    if (cq_.is_driven_elsewhere()) return false;
    left_shared_ = true;
    // Destroying the QP would erase its completions, and their messages with them.
    cq_.drain();
    shared_->leave(owner_);
  }
  if (!mailbox_) return true;
  for (auto &line = mailbox_->expecting(); !line.empty(); mailbox_->note_departure()) {
    auto &left = line.pop_front();
    end_unposted(left, explain_flush(left, *owner_.failure(), error::effect::none));
  }
  return true;
}

void receive_queue::post_raw(ibv_recv_wr const *next, ibv_recv_wr *&bad) {
  work_queue::post_raw<side::receives>(next, bad);
}

}  // namespace verbena::detail
