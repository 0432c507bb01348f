#include "transfer/posting.h"

namespace verbena::detail {

bool posting::suspend(std::coroutine_handle<> caller, fiber *chain) {
  auto &queue = queue_of(request_);
  if (chain->is_cancelled()) {
    request_.cancelled = static_cast<std::uint8_t>(chain->reason);
  } else if (request_.what == verb::receive && pair_of(request_).ring) {
    is_diverted_ = true;
    return false;
  }
  if (chain->is_cancelled() || queue.is_drained()) {
    request_.status = request::outcome::unposted;
    queue.count_refusal();
    return false;
  }
  request_.caller = caller.address();
  waiting_ = chain;
  chain->request = &request_;
  if (needs_receive(request_.what)) queue.signal_pending();
  queue.enqueue(request_);
  return true;
}

std::optional<error> posting::take_failure() {
  if (waiting_ != nullptr) std::exchange(waiting_, nullptr)->request = nullptr;
  if (request_.status != request::outcome::ok) return queue_of(request_).explain(request_);
  return std::nullopt;
}

posting::~posting() {
  if (waiting_ != nullptr) take_back(request_, *waiting_);
}

void take_back(request &dropped, fiber &chain) noexcept {
  chain.request = nullptr;
  auto &completions = cq_of(dropped);
  if (completions.mark.is_inherited()) return;
  completions.call([&] {
    queue_of(dropped).reclaim(dropped);
    completions.ended.remove(dropped);
  });
}

}  // namespace verbena::detail
