// Messages that are copied into frames, and the frames that carry none.
#include <verbena/result.h>

#include "channel/channel_core.h"

namespace verbena::detail {

// Each frame in flight has a lane. One of those waits for the next, so an idle channel keeps no more.
background channel_core::send_frames() {
  using wire::kind;
  for (next_frame next(*this); idle_ == nullptr; next.buffer = {}) {
    co_await next;
    bool const is_notice = next.what == kind::withdrawal || next.what == kind::closing;
    auto send = qp_->send_with_imm(
        next.body, wire::header{next.what, is_notice ? std::uint16_t{0} : credits_.repay()}.encode());
    // Solicited, for a peer whose CQ wakes for nothing else. And flushed, since whoever gave us the frame
    // goes on, and may be long in letting the loop turn.
    auto const why = co_await flushed(*qp_, send.solicited());
    if (free_slots_++ == 0 || !senders_.empty() || next.what == kind::end) run_soon();
    if (next.what == kind::end) has_end_arrived_ = !why;
    if (why) has_lost_message_ |= next.what == kind::message || next.what == kind::packed;
  }
}

[[gnu::always_inline]] inline channel_core::next_frame &channel_core::idle_frame() {
  if (idle_ == nullptr) [[unlikely]]
    send_frames();
  --free_slots_;
  return *std::exchange(idle_, nullptr);
}

inline void channel_core::send_frame(wire::kind what, local_slice const &body, pooled buffer) {
  auto &next = idle_frame();
  next.what = what;
  next.body = body;
  next.buffer = std::move(buffer);
  next.lane.resume();
}

[[gnu::always_inline]] inline void channel_core::send_short(wire::kind what, pieces body,
                                                            std::size_t length) {
  auto &next = idle_frame();
  next.what = what;
  next.body = {next.copy.data(), length, 0};
  gather(body, next.copy.data());
  next.lane.resume();
}

void channel_core::post_control(wire::kind what, wire::body body) try {
  if (body.size() <= longest_short_) return send_short(what, std::array{piece_of(body)}, body.size());
  auto copy = borrow(qp_->pd_ptr(), body.size());
  auto const bytes = copy.slice().slice(0, body.size());
  std::ranges::copy(std::as_bytes(body), bytes.bytes().data());
  send_frame(what, bytes, std::move(copy));
} catch (error const &shortage) {
  fail(shortage);
}

void channel_core::post_open_frame() {
  if (!open_ || is_over()) return;
  auto full = std::move(open_);
  auto const body = full.slice().slice(0, limits_.small - std::exchange(room_, {}).size());
  if (pair_->has_failed()) [[unlikely]] {  // Its senders are refused once the receives have drained.
    has_lost_message_ = true;
    return;
  }
  // A lone message needs no length, and its receiver then no copy.
  bool const is_lone = sent_ - sent_at_opening_ == 1;
  ++free_slots_;
  send_frame(is_lone ? wire::kind::message : wire::kind::packed, is_lone ? body.slice(length_size) : body,
             std::move(full));
  cq_.schedule_all(packed_senders);
}

[[gnu::always_inline]] inline bool channel_core::copy_out(pieces message, std::size_t length,
                                                          bool may_linger) {
  if (length_size + length <= room_.size()) {
    pack(message, length);
  } else if (!copy_to_new_frame(message, length, may_linger)) {
    return false;
  }
  ++sent_;
  return true;
}

// A message's frames go out together, so that cancelling cannot tear it.
bool channel_core::copy_to_new_frame(pieces message, std::size_t length, bool may_linger) {
  post_open_frame();
  auto const count = length <= frame_size_ ? 1 : (length + frame_size_ - 1) / frame_size_;
  if (!credits_.can_spend(count) || free_slots_ < count || !pair_->can_send()) return false;
  bool const opens = may_linger && length_size + length <= limits_.small / 2;
  auto buffer = borrow(pair_->domain(), opens ? limits_.small : length);
  auto rest = buffer.slice().slice(0, opens ? limits_.small : length);
  if (!opens) gather(message, rest.bytes().data());
  for (; !opens && rest.length() > frame_size_; rest = rest.slice(frame_size_)) {
    credits_.spend();
    send_frame(wire::kind::part, rest.slice(0, frame_size_));
  }
  credits_.spend();
  if (opens) {
    --free_slots_;
    open_ = std::move(buffer);
    room_ = rest.bytes();
    sent_at_opening_ = sent_;
    pack(message, length);
    run_soon();
  } else {
    send_frame(wire::kind::message, rest, std::move(buffer));
  }
  return true;
}

// With no frame in flight there is nothing to gain by waiting for company.
[[gnu::always_inline]] inline bool channel_core::try_send_alone(void const *loop, pieces message) {
  extent const size(message);
  if (!VERBENA_DETAIL_LIKELY(loop == owner_.load(std::memory_order_relaxed) && free_slots_ == slots_ &&
                             size.length <= longest_short_ && size.is_host_memory && takes_sends_ &&
                             senders_.empty() && credits_.can_spend() && pair_->can_send()))
    return false;
  credits_.spend();
  ++sent_;
  send_short(wire::kind::message, message, size.length);
  return true;
}

[[gnu::noinline]] bool channel_core::start_sending(channel_wait &send, std::coroutine_handle<> caller,
                                                   fiber *chain) {
  extent const size(send.gathered);
  if (!cq_.is_owned_by(chain) || chain->is_cancelled() || !takes_sends_ || !size.can_be_copied(copy_limit_) ||
      !senders_.empty() ||
      !copy_out(send.gathered, size.length, send.wants == purpose::enqueue || free_slots_ != slots_))
      [[unlikely]]
    return send_slowly(send, caller, chain);
  if (send.wants == purpose::enqueue || !open_) return false;
  send.wait_for_frame(caller, chain);
  return true;
}

bool channel_wait::start_frame(pieces message, std::coroutine_handle<> caller, fiber *chain) {
  if (wants == purpose::send && chain != nullptr && message.size() == 1 &&
      core().try_send_alone(chain->live_home, message.first<1>()))
    return false;
  gathered = message;
  return core().start_sending(*this, caller, chain);
}

bool channel_core::try_enqueue(pieces message) try {
  extent const size(message);
  return cq_.owning_loop() != nullptr && cq_.is_owned_here() && takes_sends_ &&
         size.can_be_copied(copy_limit_) && senders_.empty() && copy_out(message, size.length, true);
} catch (error const &) {
  return false;
}

bool channel_core::send_slowly(channel_wait &send, std::coroutine_handle<> caller, fiber *chain) {
  extent const size(send.gathered);
  if (size.length > limits_.longest) {
    throw failure(errc::too_long,
                  "a message of {} bytes is too long for its channel, which takes {}: raise "
                  "channel_options::longest at both ends",
                  size.length, limits_.longest);
  }
  if (chain != nullptr && !admit(send, "a send on a channel", *chain)) return false;
  if (!size.can_be_copied(copy_limit_))
    return start_detour(send, send_by_rendezvous(shared_from_this(), send.gathered, size.length), caller,
                        chain);
  if (!cq_.is_owned_by(chain))
    return start_detour(send, on_its_owner(send_on_owner(shared_from_this(), send.gathered, send.wants)),
                        caller, chain);
  if (!takes_sends_) throw explain("a send");
  send.wait_in(caller, chain);
  enqueue(send, senders_, stage::sending);
  run_soon();
  return true;
}

task<void> channel_core::send_on_owner(std::shared_ptr<channel_core> self, pieces message, purpose kind) {
  auto const sent = co_await as_result(channel::sending(*self, kind, {}, message));
  if (!sent) co_yield fail_with(sent.error());
}

void channel_core::serve_senders() {
  if (failure_ || has_peer_ended_) [[unlikely]]
    return refuse_senders();
  while (!senders_.empty() && !is_over()) {
    auto &first = senders_.front();
    try {
      if (first.wants == purpose::offer ? !post_offer(first)
                                        : !copy_out(first.gathered, extent(first.gathered).length, true))
        break;
    } catch (error const &shortage) {
      wake(first, shortage);
      continue;
    }
    if (first.wants == purpose::offer) continue;
    first.unlink();
    if (first.wants == purpose::send && open_) {
      enqueue(first, packed_senders, stage::packed);
    } else {
      wake(first);
    }
  }
  // Those who were woken may add to the frame.
  if (!open_) return;
  unlink();
  run_soon();
}

void channel_core::refuse_senders() {
  room_ = {};
  has_lost_message_ |= static_cast<bool>(std::exchange(open_, {}));
  refuse_offers();
  for (auto *const waiting : {&packed_senders, &senders_}) {
    while (!waiting->empty()) {
      auto &first = waiting->front();
      first.wants == purpose::offer ? settle(first, explain("a send")) : wake(first, explain("a send"));
    }
  }
}

// An answer returns its offer's credit, so its frame finds a receive like any other of its kind.
void channel_core::return_credit() {
  auto const most_answers = limits_.small / wire::answer::size;
  while (!answers_.empty() && can_post() && !is_over()) {
    auto const count = std::min(answers_.size() / wire::answer::size, most_answers);
    auto const size = static_cast<std::ptrdiff_t>(count * wire::answer::size);
    credits_.note_taken(static_cast<std::uint32_t>(count));
    post_control(wire::kind::credit, {answers_.begin(), answers_.begin() + size});
    answers_.erase(answers_.begin(), answers_.begin() + size);
  }
  if (credits_.must_repay() && !open_ && can_post() && !is_over()) post_control(wire::kind::credit);
}

// Two ends that each waited for the other to read would never close, so one that has to wait says so.
void channel_core::end_if_closing() {
  if (!is_closing_ || is_over() || open_ || !answers_.empty() || !can_post()) return;
  if (is_peer_closing_ || (senders_.empty() && open_offers_.empty() && credits_.can_end())) {
    has_sent_end_ = true;
    post_control(wire::kind::end, wire::encode_number(taken_));
  } else if ((!senders_.empty() || !open_offers_.empty()) && !std::exchange(has_said_closing_, true)) {
    post_control(wire::kind::closing);
  }
}

}  // namespace verbena::detail

bool verbena::channel::try_send_alone(detail::pieces all) {
  return impl_->try_send_alone(detail::current_reactor(), all);
}
