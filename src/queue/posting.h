#pragma once

#include "queue/explain.h"
#include "queue/queue_pair.h"
#include "queue/raw_request.h"

// How operations reach the device: alone, as a chain, or raw. Each side has its own copy of this code.
namespace verbena::detail {

static_assert(completion_queue::longest_chain <= UINT8_MAX, "operation::ends_run_of holds a chain's length");

// Only the last send of a chain is signalled, and its completion retires those before it.
template <side Which>
[[gnu::always_inline]] inline void end_chain(operation &last) {
  last.request.next = nullptr;
  if (Which == side::sends) last.request.send_flags |= IBV_SEND_SIGNALED;
}

template <side Which>
[[gnu::always_inline]] inline int work_queue::post(ibv_send_wr &first, ibv_send_wr *&bad) {
  if constexpr (Which == side::sends) {
    return ibv_post_send(handle_, &first, &bad);
  } else {
    return ibv_post_recv(handle_, as_receive(&first), reinterpret_cast<ibv_recv_wr **>(&bad));
  }
}

template <side Which>
[[gnu::always_inline]] inline bool work_queue::may_post() const {
  return Which == side::sends ? owner_.can_send() : !owner_.has_failed();
}

template <side Which>
[[gnu::always_inline]] inline bool work_queue::is_clear() const {
  return !cq_.has_unposted() && cq_.room.has_any_for(Which) && may_post<Which>() &&
         (posted_.empty() || (waiting.empty() && free_slots_ != 0));
}

// When the loop has nothing else to do, there is no chain to wait for. With nothing ahead of it either, there
// is no reason to leave the caller.
template <side Which>
[[gnu::always_inline]] inline bool work_queue::launch_on(operation &started, reactor &home) {
  started.is_at_home = true;
  if (home.has_nothing_else() && is_clear<Which>()) [[likely]]
    return posted_.empty() ? post_alone<Which>(started, home) : post_behind<Which>(started);
  return join_line(started);
}

template <side Which>
[[gnu::always_inline]] inline bool work_queue::post_run() {
  if (last_of_run == nullptr) return false;
  auto const count = run_length;
  if (count > free_slots_ || count > completion_queue::longest_chain || count > cq_.room.left_for(Which) ||
      !may_post<Which>()) [[unlikely]] {
    undo_run();
    return false;
  }
  last_of_run = nullptr;
  auto &first = waiting.front().request;
  auto &last = waiting.back();
  end_chain<Which>(last);
  auto *bad = &first;
  if (int const number = post<Which>(first, bad); number != 0) [[unlikely]] {
    refuse(count_accepted(number, first, bad));
    return false;
  }
  last.ends_run_of = static_cast<std::uint8_t>(count);
  mark_posted(last, count, Which);
  return true;
}

template <side Which>
[[gnu::always_inline]] inline int work_queue::post_single(operation &started) {
  end_chain<Which>(started);
  ibv_send_wr *bad;
  return post<Which>(started.request, bad);
}

template <side Which>
[[gnu::noinline]] bool work_queue::post_behind(operation &started) {
  if (int const number = post_single<Which>(started); number != 0) [[unlikely]]
    return wait_refused(started, number);
  wait_posted(started, Which);
  return true;
}

// The operation is in no list while it polls: nothing else runs that could look for it.
template <side Which>
[[gnu::noinline]] bool work_queue::post_alone(operation &started, reactor &loop) {
  loop.take_turn_in_place();
  int const number = post_single<Which>(started);
  // Finding the queue again is cheaper than keeping it in a register across the calls.
  auto const self = [&]() -> work_queue & { return static_cast<work_queue &>(*started.queue); };
  if (number != 0) [[unlikely]]
    return self().wait_refused(started, number);
  ibv_wc completion;
  if (int count = self().cq_.poll_one(completion); count != 1) [[unlikely]] {
    if (count == 0) count = self().cq_.spin_for_one(completion);
    if (count != 1) return self().wait_after(started, count, completion);
  }
  if (completion.wr_id != reinterpret_cast<std::uintptr_t>(&started) || completion.status != IBV_WC_SUCCESS)
      [[unlikely]] {
    return self().wait_after(started, 1, completion);
  }
  started.now = operation::stage::ended;
  if (Which == side::receives) note_reception(started, completion);
  return false;
}

inline bool send_queue::can_post_now() const { return is_clear<side::sends>() && !cq_.is_broken(); }

// A device that completes a request inside its post then has nothing more to say about it.
template <class Request>
[[gnu::always_inline]] inline void send_queue::post_and_poll(Request &request) {
  if (int const number = post_single<side::sends>(request); number != 0) [[unlikely]] {
    wait_refused(request, number);
    return;
  }
  ibv_wc completion;
  int const count = cq_.poll_one(completion);
  if (count == 1 && &named_by(completion) == &request && completion.status == IBV_WC_SUCCESS &&
      posted_.empty()) {
    request.now = operation::stage::ended;
    return request.end(completion);
  }
  wait_after(request, count, completion);
}

// A custom request is a chain of its own.
template <side Which>
[[gnu::always_inline]] inline work_queue::refusal work_queue::post_chain(std::uint32_t most) {
  auto &first = waiting.front();
  auto *entries = cq_.scratch.data();
  auto left = most;
  auto *last = &first;
  for (auto const end = waiting.end();;) {
    last->now = operation::stage::posted;
    if (last->memory >= form::list) [[unlikely]] {
      if (Which == side::sends && last->memory == form::custom) {
        last->now = operation::stage::waiting;
        if (last == &first) return post_custom();
        last = static_cast<operation *>(last->previous_link);
        break;
      }
      entries = gather(*last, entries);
      if (entries > &cq_.scratch[cq_.scratch.size() - completion_queue::most_entries])
        most -= std::exchange(left, 1) - 1;
    }
    list<operation>::iterator const next(last->next_link);
    if (--left == 0 || next == end) break;
    last->request.next = &(*next).request;
    last = &*next;
  }
  end_chain<Which>(*last);
  auto *bad = &first.request;
  if (int const number = post<Which>(first.request, bad); number != 0) [[unlikely]]
    return count_accepted(number, first.request, bad);
  mark_posted(*last, most - left, Which);
  return {};
}

template <side Which, class Request>
void work_queue::post_raw(Request const *next, Request *&bad) {
  while (next != nullptr) {
    bad = const_cast<Request *>(next);
    auto const most = raw_allowance();
    for (std::uint32_t count = 0; next != nullptr && count < most; next = next->next, ++count)
      waiting.push_back(*new raw_request(*this, &cq_, *next));
    auto const [number, accepted] = post_chain<Which>(most);
    if (number == 0) continue;
    for (auto skipped = accepted; skipped != 0; --skipped) bad = bad->next;
    auto &refused = accept_part(accepted);
    auto const what = describe(refused);
    end_unposted(refused);
    while (!waiting.empty()) end_unposted(waiting.pop_front());
    if (accepted != 0) close_chain();
    throw explain_refused_post(what, number, owner_.capacities());
  }
  bad = nullptr;
}

}  // namespace verbena::detail
