// What a frame from the peer means, and whether the peer may send it.
#include "channel/channel_core.h"

namespace verbena::detail {
namespace {

wire::body body_of(pooled const &buffer, std::size_t size) {
  return buffer.slice().as<std::uint8_t>().first(size);
}

}  // namespace

[[gnu::always_inline]] inline channel_wait *channel_core::accept_messages(pooled &buffer,
                                                                          std::span<std::byte const> content,
                                                                          std::uint32_t records) {
  if (!unread_.empty() || receivers_.empty() || !fits(content.size(), receivers_.front()) || is_linked() ||
      (records != 0 && receivers_.front().wants != purpose::receive_many)) [[unlikely]] {
    keep_unread({std::move(buffer), content, records}, 1);
    return nullptr;
  }
  auto &first = receivers_.pop_front();
  delivery arrived{std::move(buffer), content, records};
  hand_over(first, arrived);
  first.now = stage::ended;
  credits_.note_taken(1);
  return &first;
}

[[gnu::always_inline]] inline channel_wait *channel_core::accept_frame(message &frame) {
  using wire::kind;
  // Without the rest of its message, a buffer that we keep is not held against an SRQ's limit.
  auto &buffer = receive_ring::fields_of(frame).buffer_;
  auto const size = frame.length();
  auto const immediate =
      receive_ring::fields_of(frame).report_.opcode == IBV_WC_RECV ? frame.immediate() : std::nullopt;
  if (!is_greeted_) [[unlikely]] {
    accept_hello(body_of(buffer, immediate == wire::header{kind::hello}.encode() ? size : 0));
    return nullptr;
  }
  if (!immediate || has_peer_ended_) [[unlikely]]
    accuse("the peer sent {}",
           has_peer_ended_ ? "a frame after its end" : "something that is no frame of a channel's");
  auto const [what, credits] = wire::header::parse(*immediate);
  if (credits > credits_.spent()) [[unlikely]]
    accuse("the peer returned {} credits, and had only {}", credits, credits_.spent());
  if (auto const most = what == kind::message ? frame_size_ : limits_.small; size > most) [[unlikely]]
    accuse("the peer sent {} bytes in one frame, and may send {}", size, most);
  if (what == kind::hello || what > kind::offer) [[unlikely]] {
    accept_control({what, credits}, body_of(buffer, size));
    return nullptr;
  }

  if (credits_.peer_credits() == 0) [[unlikely]]
    accuse("the peer sent a message without credit: the window is {}", limits_.window);
  credits_.note_arrival();
  // A message in parts waits for up to half a window.
  if (2 * credits_.peer_credits() < limits_.window) has_peer_waited = true;
  credits_.regain(credits);
  auto const content = buffer.slice().bytes().first(size);
  if (what == kind::part || parts_.frames != 0) [[unlikely]] {
    accept_part(what, content);
  } else if (what == kind::offer) [[unlikely]] {
    std::vector<remote_mr> ranges;
    auto const offered = wire::parse_offer(body_of(buffer, size), limits_.longest, ranges);
    auto &kept = keep_unread({}, 0);  // Its answer returns its credit.
    kept.offered = offered;
    kept.ranges = std::move(ranges);
    kept.number = offers_heard_++;
  } else {
    auto const records = what == kind::packed ? wire::check_packed(content, frame_size_) : 0;
    return accept_messages(buffer, content, records);
  }
  return nullptr;
}

[[gnu::always_inline]] inline channel_wait *channel_core::accept(message &frame) try {
  return !failure_ ? accept_frame(frame) : nullptr;
} catch (error const &violation) {
  fail(violation);
  return nullptr;
}

// It takes the frames behind a failure too, which would otherwise be left in an SRQ.
background channel_core::receive_frames(std::shared_ptr<channel_core> /*self*/) {
  while (true) {
    channel_wait *served = nullptr;
    try {
      auto frame = co_await qp_->receive();
      served = accept(frame);
    } catch (error const &why) {
      co_return pair_->has_failed() ? note_end_of_qp() : fail(why);
    }
    if (served != nullptr) served->waiter::run();
    if (pair_->mark.is_inherited()) break;  // That receiver has forked.
    if (served == nullptr || has_work()) run_soon();
  }
}

channel_core::arrival &channel_core::keep_unread(delivery arrived, std::uint32_t credits) {
  if (spare_arrivals_.empty()) spare_arrivals_.emplace_back();
  unread_.splice(unread_.end(), spare_arrivals_, spare_arrivals_.begin());
  return unread_.back() = {std::move(arrived), credits};
}

bool channel_core::is_coming(std::optional<wire::kind> notice) {
  completion_queue &completions = cq_;
  completions.poll_all();
  bool found = false;
  completions.ended.for_each([&](request const &each) {
    found |= each.what == verb::receive && each.status == request::outcome::ok && !pair_->has_failed() &&
             each.completion.qp_num == pair_->number() &&
             (!notice || each.completion.imm_data == wire::header{*notice}.encode());
  });
  return found;
}

void channel_core::accept_hello(wire::body body) {
  auto const theirs = wire::parse_hello(body);
  limits_.longest = std::min(limits_.longest, theirs.longest);
  limits_.small = std::min(limits_.small, theirs.small);
  limits_.window = std::min(limits_.window, theirs.window);
  frame_size_ = std::min(limits_.small, limits_.longest);
  longest_short_ = std::min(longest_short_, frame_size_);
  // A reader returns credits by the time half of them are owed, so no more can be waited for.
  auto const in_parts = std::min(wire::longest_in_parts, std::min(limits_.window, slots_) / 2 * frame_size_);
  copy_limit_ = std::clamp(in_parts, frame_size_, limits_.longest);
  credits_.open(limits_.window);
  is_greeted_ = true;
}

// The credits of a message's parts stay with it.
void channel_core::accept_part(wire::kind what, std::span<std::byte const> body) {
  auto const longest = std::min(wire::longest_in_parts, limits_.longest);
  if (what != wire::kind::part && what != wire::kind::message)
    accuse("the peer sent another message between the parts of one");
  if (parts_.size + body.size() > longest)
    accuse("the peer sent a message in parts of more than {} bytes", longest);
  if (!parts_.buffer) parts_.buffer = borrow(pair_->domain(), longest);
  std::ranges::copy(body, parts_.buffer.slice().bytes().data() + parts_.size);
  parts_.size += body.size();
  ++parts_.frames;
  if (what != wire::kind::message) return;
  auto const whole = parts_.buffer.slice().bytes().first(std::exchange(parts_.size, 0));
  keep_unread({std::move(parts_.buffer), whole}, std::exchange(parts_.frames, 0));
}

void channel_core::accept_control(wire::header header, wire::body body) {
  using wire::kind;
  if (header.what == kind::hello) accuse("the peer sent a second hello");
  if (parts_.frames != 0) accuse("the peer sent another frame between the parts of a message");
  if (header.what == kind::credit) {
    if (header.credits == 0) accuse("the peer sent a frame of credit that returns none");
    while (!body.empty()) accept_answer(wire::answer::consume_from(body));
  } else if (header.what == kind::withdrawal) {
    accept_withdrawal(wire::parse_number(body));
  } else if (header.what == kind::closing) {
    if (!body.empty()) accuse("the peer sent {} bytes in a frame that has no body", body.size());
    is_peer_closing_ = true;
  } else {
    taken_by_peer_ = wire::parse_number(body);
    if (taken_by_peer_ > sent_)
      accuse("the peer says that it took {} messages, of {}", taken_by_peer_, sent_);
    has_peer_ended_ = true;
    takes_sends_ = false;
  }
  credits_.regain(header.credits);
}

}  // namespace verbena::detail
