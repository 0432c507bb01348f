#include "transfer/head_relay.h"

#include <verbena/cancellation.h>

#include "base/errors.h"
#include "datapath/explain.h"
#include "memory/pd_impl.h"
#include "queue/hand_over.h"

namespace verbena::detail {
namespace {

constexpr std::size_t longest_in_completion = 64;

std::span<ibv_sge const> entries_of(request const &receive) {
  return {receive.sg_list, static_cast<std::size_t>(receive.num_sge)};
}

// Both are queued in one step of the owner's, so that each send meets its own receive.
task<void> send_to_itself(std::shared_ptr<qp> loopback, local_slice from, qp::slices into) {
  auto &pair = impl_of(*loopback);
  // If this frame is destroyed, the send must neither outlive its buffer nor meet the next receive.
  auto const give_up = [](qp::impl *torn) { torn->abort(failure(errc::closed, "a copy was abandoned")); };
  std::unique_ptr<qp::impl, decltype(give_up)> unfinished(&pair);
  if (!pair.sends.is_drained()) pair.sends.enqueue(new_unawaited(pair.sends, verb::send, from));
  co_await loopback->recv(into);
  std::ignore = unfinished.release();
}

}  // namespace

std::shared_ptr<qp> loopback_for_device_memory(qp::impl &pair) {
  auto made = pair.loopback();
  if (!impl_of(*made).scatters_to_cqe()) return made;
  throw failure(
      errno_code(EOPNOTSUPP),
      "a receive cannot fill device memory on {}, whose provider copies short messages with the CPU: "
      "use a write, or on a ConnectX build Verbena with libmlx5",
      pair.domain()->device_ptr()->name());
}

task<void> copy_by_device(std::shared_ptr<qp> loopback, local_slice from, qp::slices into) {
  co_await uncancellable(on_owner(impl_of(*loopback).recv_cq, send_to_itself(loopback, from, into)));
}

bool head_relay::is_needed(qp::impl const &pair, request const &receive) {
  return receive.what == verb::receive && pair.scatters_to_cqe() &&
         std::ranges::any_of(entries_of(receive),
                             [](ibv_sge const &each) { return (each.addr & device_memory_base) != 0; });
}

head_relay::head_relay(qp::impl &pair, request &receive)
    : loopback_(loopback_for_device_memory(pair)),
      landing_(borrow(pair.domain(), longest_in_completion)),
      entries_(1) {
  for (auto rest : entries_of(receive)) {
    auto const taken =
        static_cast<std::uint32_t>(std::min<std::size_t>(rest.length, longest_in_completion - head_length_));
    if (taken != 0) head_.emplace_back(reinterpret_cast<void *>(rest.addr), taken, rest.lkey);
    if (taken != rest.length) entries_.push_back({rest.addr + taken, rest.length - taken, rest.lkey});
    head_length_ += taken;
  }
  if (entries_.size() > pair.entries_for(verb::receive)) {
    throw failure(errc::too_long,
                  "{} of device memory needs {} entries: raise qp_options::entries, or register the "
                  "memory before making the QP",
                  describe(receive), entries_.size());
  }
  entries_.front() = {reinterpret_cast<std::uintptr_t>(landing_.slice().addr()),
                      static_cast<std::uint32_t>(head_length_), landing_.slice().lkey()};
  receive.sg_list = entries_.data();
  receive.num_sge = static_cast<int>(entries_.size());
}

task<void> head_relay::deliver(ibv_wc const &arrived) {
  if (arrived.opcode != IBV_WC_RECV || arrived.byte_len == 0) co_return;
  auto const length = std::min<std::size_t>(arrived.byte_len, head_length_);
  co_await copy_by_device(loopback_, landing_.slice().slice(0, length), head_);
}

}  // namespace verbena::detail
