// The rare forms of an operation, as coroutines over plain requests.
#include <cstring>

#include "base/errors.h"
#include "base/scope_exit.h"
#include "datapath/explain.h"
#include "memory/pd_impl.h"
#include "transfer/head_relay.h"
#include "transfer/layouts.h"
#include "transfer/next_message.h"
#include "transfer/staging.h"

namespace verbena::detail {
namespace {

void check_memory(operation const &checked, memory const &local) {
  if (local.given == form::unregistered && !is_host_memory(local)) {
    throw failure(errno_code(EINVAL), "{} has an address in device memory and no key: pass a local_slice",
                  describe(checked));
  }
  if (local.given == form::layout && checked.what >= verb::read) impl_of(layout_in(local)).check_writable();
}

void check_copyable(operation const &receive, memory const &local) {
  constexpr auto why = "with an SRQ, or after receive(), messages are copied from the library's buffers";
  if (!is_host_memory(local))
    throw failure(errno_code(EOPNOTSUPP), "{} cannot fill device memory: {}", describe(receive), why);
  if (local.given != form::layout) return;
  auto const required = layout_in(local).way_required();
  if (receive.length != 0 && required != layout::way::none && required != layout::way::staging)
    throw explain_way(receive, layout_in(local), required, why);
  impl_of(layout_in(local)).taken = required != layout::way::none ? required : layout::way::staging;
}

void copy_message(qp::impl &pair, message arrived, operation &receive, memory const &local) {
  if (auto const size = arrived.bytes().size(); size > receive.length) {
    if (!receive.takes_any_sender()) put_back(pair, std::move(arrived));
    throw failure(errc::too_long,
                  "a receive buffer of {} bytes is too short for the next message, of {}, which {}",
                  receive.length, size,
                  receive.takes_any_sender() ? "was dropped" : "stays for a receive with more room");
  }
  scatter(arrived.bytes(), local);
  auto &report = receive.completion;
  report.byte_len = static_cast<std::uint32_t>(arrived.length());
  report.imm_data = arrived.immediate().value_or(arrived.invalidated_key().value_or(0));
  report.wc_flags = arrived.immediate()         ? unsigned{IBV_WC_WITH_IMM}
                    : arrived.invalidated_key() ? unsigned{IBV_WC_WITH_INV}
                                                : 0U;
}

// On the owner, where fenced requests wait for its bytes.
pooled_task<> read_and_copy_back(qp::impl &pair, staging &staged) {
  fence_hold held;
  pair.sends.hold_fences(held, staged.pieces ? staged.pieces->requests().size() : 1);
  scope_exit const holding([&] {
    if (!pair.mark.is_inherited()) pair.send_cq.call([&] { pair.sends.release(held); });
  });
  if (staged.pieces) {
    auto const ended = co_await as_result<task<void>>(request_chain::run(staged.pieces));
    if (!ended) co_yield fail_with(ended.error());
  } else {
    auto const ended = co_await as_result(posting(staged.single));
    if (!ended) co_yield fail_with(ended.error());
  }
  staged.copy_back();
}

// Nothing suspends before the request is queued, so operations keep the order in which they were started.
pooled_task<> detour(std::shared_ptr<qp::impl> pair, operation &given) {
  pair->mark.refuse_if_inherited("this QP");
  memory const local{given.slice(), given.given};
  given.length = length_of(local);
  check_memory(given, local);
  check_ranges(*pair, given);
  if (given.what != verb::receive || !pair->is_buffered) {
    staging staged(*pair, given, local);
    if (staged.pieces || staged.is_staged_read()) {
      auto work =
          staged.is_staged_read() ? read_and_copy_back(*pair, staged) : request_chain::run(staged.pieces);
      auto const ended = co_await as_result(on_owner<task<void>>(pair->send_cq, std::move(work)));
      if (!ended) co_yield fail_with(ended.error());
      co_return;
    }
    std::unique_ptr<head_relay> relay;
    if (head_relay::is_needed(*pair, staged.single))
      relay = std::make_unique<head_relay>(*pair, staged.single);
    auto const posted = co_await as_result(post_and_wait(staged.single));
    if (!posted) co_yield fail_with(posted.error());
    if (given.what != verb::receive) co_return;
    if (*posted) {
      if (relay) co_await relay->deliver(staged.single.completion);
      given.completion = staged.single.completion;
      if ((given.completion.wc_flags & impl_of(*pair->domain()).port.invalidation_flags()) != 0)
        given.completion.wc_flags |= IBV_WC_WITH_INV;
      co_return staged.copy_back();
    }
  }
  check_copyable(given, local);
  auto next = co_await as_result(
      next_message(pair->receives, std::max<std::size_t>(given.length, 1), given.takes_any_sender()));
  if (!next) co_yield fail_with(next.error());
  copy_message(*pair, std::move(*next), given, local);
}

}  // namespace

operation::operation(operation const &other) noexcept : request(other) {
  given = other.given;
  is_unusual = other.is_unusual;
  std::memcpy(&remote_length, &other.remote_length, sizeof remote_length);
  if (other.now != stage::idle) now = stage::over;
}

void operation::give_back(remote_grant const &borrowed) {
  // A send may otherwise overtake the reads before it, which still need the key.
  send_flags |= IBV_SEND_FENCE;
  if (!borrowed.is_window()) return;
  opcode = IBV_WR_SEND_WITH_INV;
  invalidate_rkey = borrowed.rkey();
}

bool operation::start_detour(std::coroutine_handle<> awaiting, fiber &chain) {
  if (now != stage::idle) throw std::logic_error("an operation was awaited twice");
  std::construct_at(&detour_, detour(pair_of(*this).shared_from_this(), *this));
  now = stage::detoured;
  status = outcome::failed;
  return detour_.suspend(awaiting, &chain != &fiber::none ? &chain : nullptr);
}

std::optional<error> operation::conclude() {
  auto const was = std::exchange(now, stage::over);
  if (was == stage::over) return std::nullopt;
  if (was == stage::queued) {
    fiber_->request = nullptr;
    return queue_of(*this).explain(*this);
  }
  auto ended = std::move(detour_);
  auto failure = ended.take_failure();
  if (!failure) ended.await_resume();
  return failure;
}

void operation::conclude_or_throw() { throw_if(conclude()); }

void operation::take_back() noexcept {
  now == stage::queued ? detail::take_back(*this, *fiber_) : std::destroy_at(&detour_);
}

receipt operation::to_receipt() const {
  unsigned const flags = status == outcome::ok ? impl_of(*pair_of(*this).domain()).port.invalidation_flags()
                                               : unsigned{IBV_WC_WITH_INV};
  return {completion.byte_len, immediate(),
          (completion.wc_flags & flags) != 0 ? std::optional(completion.invalidated_rkey) : std::nullopt};
}

}  // namespace verbena::detail
