// What a frame from the peer means, and whether the peer may send it.
#include <algorithm>

#include "base/errors.h"
#include "channel/channel_core.h"
#include "memory/pd_impl.h"

namespace verbena::detail {
namespace {

template <class... Values>
[[noreturn, gnu::noinline, gnu::cold]] void accuse(fmt::format_string<Values &...> format, Values... values) {
  throw failure(errc::peer_violation, format, values...);
}

std::span<std::uint8_t const> body_of(pooled const &buffer, std::size_t size) {
  return buffer.slice().as<std::uint8_t>().first(size);
}

// Over RDMA CM, only our own mark of the end tells a peer that closed from one that was killed.
error explain_loss(error const &cause) {
  if (cause.code() != errc::peer_closed) return cause;
  return failure(errc::peer_lost,
                 "the peer went away without closing the channel: it was killed, it dropped the channel, or "
                 "its end failed");
}

}  // namespace

void channel_core::fail_with_qp() { fail(explain_loss(*pair_->failure())); }

[[gnu::always_inline]] inline channel_wait *channel_core::arrive(receive_buffer &filled) {
  --posted_receives_;
  if (failure_) [[unlikely]]
    return nullptr;
  if (filled.status != request::outcome::ok) [[unlikely]] {
    note_failed_request(filled);
    fail_with_qp();
    return nullptr;
  }
  filled.size = filled.completion.byte_len;
  channel_wait *served = nullptr;
  try {
    served = accept(filled, filled.completion);
  } catch (error const &violation) {
    fail(violation);
  }
  if (served == nullptr || has_work()) run_soon();
  return served;
}

void channel_core::receive_buffer::end() {
  if (auto *const served = core.arrive(*this)) served->run();
}

// The data path's short cut, for the only receiver. Our last send completes before the answer comes.
bool channel_core::receive_in_place() {
  auto &loop = *reactor::current();
  completion_queue &completions = cq_;
  if (!completions.is_quiet() || !loop.take_idle_round()) return false;
  auto const take_first = [&]<class Own>(std::deque<Own> const &kind) {
    auto &ended = completions.ended;
    bool const is_ours = !ended.empty() && ended.front().ends_like(kind.front());
    return is_ours ? &static_cast<Own &>(ended.pop_terminated(ended.front())) : nullptr;
  };
  if (!pair_->sends.posted().empty()) completions.poll<1>();
  if (auto *const sent = take_first(eager_buffers_)) sent->end();
  for (auto polls = is_linked() ? 0 : loop.spins_in_place(); completions.ended.empty() && polls != 0; --polls)
    completions.poll<1>();
  auto *const filled = take_first(receive_buffers_);
  return filled != nullptr && arrive(*filled) != nullptr;
}

[[gnu::always_inline]] inline channel_wait *channel_core::accept(receive_buffer &filled,
                                                                 ibv_wc const &completion) {
  if (!is_greeted_) [[unlikely]] {
    accept_hello(filled, completion);
    return nullptr;
  }
  if (!wire::has_header(completion) || has_peer_ended_) [[unlikely]]
    accuse("the peer sent {}",
           has_peer_ended_ ? "a frame after its end" : "something that is no frame of a channel's");
  auto const header = wire::header::parse(completion.imm_data);
  if (header.credits > credits_.spent()) [[unlikely]]
    accuse("the peer returned {} credits, and had only {}", header.credits, credits_.spent());
  filled.is_rendezvous = header.what == wire::kind::rendezvous;
  filled.is_here = header.what == wire::kind::message || header.what == wire::kind::part;
  if (!filled.is_here && !filled.is_rendezvous) {
    accept_control(filled, header);
    return nullptr;
  }

  if (!credits_.peer_can_spend()) [[unlikely]]
    accuse("the peer sent a message without credit: the window is {}", limits_.window);
  if (filled.is_rendezvous) [[unlikely]] {
    filled.range = wire::parse_rendezvous(body_of(filled.buffer, filled.size), limits_.longest);
    filled.size = filled.range.length();
  } else if (filled.size > copy_limit_) [[unlikely]] {
    accuse("the peer sent {} bytes in one frame, and may send {}", filled.size, copy_limit_);
  }
  credits_.note_arrival();
  credits_.regain(header.credits, false);
  if (header.what == wire::kind::part || parts_.frames != 0) [[unlikely]] {
    if (!accept_part(filled, header.what)) return nullptr;
  }
  if (!unread_.empty() || !filled.is_here || receivers_.empty() ||
      filled.size > room_in(receivers_.front()) || is_linked()) [[unlikely]] {
    unread_.push_back(filled);
    return nullptr;
  }
  auto &first = receivers_.pop_front();
  hand_over(filled, first);
  first.now = stage::ended;
  return &first;
}

void channel_core::accept_hello(receive_buffer &filled, ibv_wc const &completion) {
  bool const is_hello =
      wire::has_header(completion) && completion.imm_data == wire::header{wire::kind::hello}.encode();
  auto const theirs = wire::parse_hello(body_of(filled.buffer, is_hello ? filled.size : 0));
  limits_.longest = std::min(limits_.longest, theirs.longest);
  limits_.small = std::min(limits_.small, theirs.small);
  limits_.window = std::min(limits_.window, theirs.window);
  copy_limit_ = std::min(limits_.small, limits_.longest);
  // A reader returns credits by the time half of them are owed, so no more can be waited for.
  auto const most_frames = std::min<std::size_t>(limits_.window, eager_buffers_.size()) / 2;
  if (!pair_->domain()->device_ptr()->capabilities().type_2_windows)
    split_limit_ = std::min({wire::longest_in_parts, most_frames * copy_limit_});
  credits_.open(limits_.window);
  is_greeted_ = true;
  spent_.push_back(filled);
}

// A part's receive is spent at once, and its credit stays with the message.
bool channel_core::accept_part(receive_buffer &filled, wire::kind what) {
  auto const longest = std::min(wire::longest_in_parts, limits_.longest);
  if (filled.is_rendezvous) accuse("the peer sent a rendezvous request between the parts of a message");
  if (parts_.size + filled.size > longest)
    accuse("the peer sent a message in parts of more than {} bytes", longest);
  if (!parts_.buffer) parts_.buffer = borrow(pair_->domain(), wire::longest_in_parts);
  std::copy_n(filled.buffer.slice().bytes().data(), filled.size,
              parts_.buffer.slice().bytes().data() + parts_.size);
  parts_.size += filled.size;
  ++parts_.frames;
  if (what == wire::kind::part) {
    spent_.push_back(filled);
    return false;
  }
  filled.buffer = std::move(parts_.buffer);
  filled.size = std::exchange(parts_.size, 0);
  filled.frames = std::exchange(parts_.frames, 0);
  return true;
}

void channel_core::accept_control(receive_buffer &filled, wire::header header) {
  if (header.what == wire::kind::hello) accuse("the peer sent a second hello");
  if (filled.size != 0) accuse("the peer sent {} bytes in a frame that has no body", filled.size);
  if (header.what == wire::kind::end) {
    if (parts_.frames != 0) accuse("the peer sent its end between the parts of a message");
    has_peer_ended_ = true;
    takes_sends_ = false;
  } else if (header.credits == 0) {
    accuse("the peer sent a frame of credit that returns none");
  }
  credits_.regain(header.credits, true);
  spent_.push_back(filled);
}

}  // namespace verbena::detail
