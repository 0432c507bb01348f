#include <verbena/detail/layout_operation.h>

#include "base/errors.h"
#include "memory/domain.h"
#include "queue/explain.h"
#include "queue/key_configuration.h"
#include "queue/queue_pair.h"
#include "queue/staging.h"

namespace verbena::detail {
namespace {

using way = layout::way;

static_assert(layout_body::most_gathered >= completion_queue::most_entries);

// From this size on, a request for each piece costs less than copying it.
constexpr std::size_t shortest_chained_piece = 2048;

operation_queue &queue_for(queue_pair &through, verb kind) {
  if (kind == verb::receive) return through.receives;
  return through.sends;
}

// Its length alone, which is also how an indirect key addresses it.
local_slice from_zero(layout const &memory, std::uint32_t lkey = 0) {
  return {nullptr, memory.length(), lkey};
}

bool fills_memory(verb what) { return what == verb::read || what == verb::receive; }

}  // namespace

layout_operation::layout_operation(queue_pair &through, verb kind, layout const &scattered, std::uint32_t imm)
    : operation(queue_for(through, kind), kind, from_zero(scattered), imm),
      through_(&through),
      layout_(scattered) {}

layout_operation::layout_operation(queue_pair &through, verb kind, remote_mr const &remote,
                                   layout const &scattered, std::uint32_t imm)
    : operation(through.sends, kind, remote, from_zero(scattered), imm),
      through_(&through),
      layout_(scattered) {}

bool layout_operation::suspend(std::coroutine_handle<> caller, fiber *chain) {
  auto &body = inside::of(layout_);
  admit(chain);
  through_->sends.check_length(*this);
  if (fills_memory(what)) body.check_writable();
  body.taken = choose_way();
  return operation::suspend(caller, chain);
}

way layout_operation::choose_way() {
  auto const &shape = inside::of(layout_).shape;
  auto const required = layout_.way_required();
  if (length == 0) return required != way::none ? required : way::gather;
  if (required == way::none) {
    // A chain would tell the peer's receive only its last piece's length.
    bool const chain_pays =
        what != verb::write_with_imm && length / shape.piece_count() >= shortest_chained_piece;
    for (auto const tried : {way::gather, way::umr, chain_pays ? way::chain : way::staging, way::chain}) {
      if (try_way(tried) == nullptr) return tried;
    }
  }
  auto const last = required != way::none ? required : way::staging;
  if (auto const *const obstacle = try_way(last)) {
    throw failure(errno_code(EOPNOTSUPP), "{} cannot take its layout of {} pieces by {}: {}", describe(*this),
                  shape.piece_count(), to_string(last), obstacle);
  }
  return last;
}

char const *layout_operation::try_way(way tried) {
  if (tried == way::staging) return try_staging();
  if (what == verb::receive && through_->receives.is_buffered())
    return "with an SRQ, or after receive(), messages arrive in the library's buffers";
  if (tried == way::gather) return try_gather();
  return tried == way::umr ? try_umr() : try_chain();
}

char const *layout_operation::try_gather() {
  auto const &body = inside::of(layout_);
  bool const is_receive = what == verb::receive;
  if (body.shape.piece_count() >
      (is_receive ? through_->receives.entries() : through_->sends.entries_for(what)))
    return "a request has fewer entries; see qp_options::entries";
  if (!is_receive && length > through_->sends.longest) return "it is longer than the port's messages";
  if (body.gather_list.size() == 1) {
    aim_at(body.gather_list.front());
  } else {
    use(std::span(body.gather_list));
  }
  return nullptr;
}

char const *layout_operation::try_umr() {
  auto const &body = inside::pointer_of(layout_);
  if (auto const *const obstacle = obstacle_to_umr(*through_, body->shape)) return obstacle;
  bool const is_receive = what == verb::receive;
  key_ = body->key_for(*inside::of(*through_->domain()).shared, is_receive ? nullptr : &through_->sends);
  if (!key_) {
    if (!through_->can_send() && !through_->has_failed()) return "the QP is not connected yet";
    if (is_receive) through_->drive_here();
    // If two peers each held a receive back behind a send to the other, neither would ever go on.
    if (is_receive && layout_.way_required() == way::none &&
        !(through_->receives.completions().is_owned_here() && through_->sends.would_post_unhindered())) {
      return "the send queue is busy";
    }
    key_ = configure_key(*through_, body, is_receive);
    if (!key_) return "the device has no more indirect keys";
  }
  aim_at(from_zero(layout_, key_->key.lkey));
  if (!is_receive) forbid_inline();
  return nullptr;
}

char const *layout_operation::try_chain() {
  if (what == verb::receive || is_send(what)) return "a message is one request";
  auto const pieces = inside::of(layout_).shape.pieces();
  use(std::span(pieces));
  split(*this, through_->sends.longest);
  memory = form::piece;
  return nullptr;
}

char const *layout_operation::try_staging() {
  auto const &shape = inside::of(layout_).shape;
  if (!shape.is_host_memory()) return "a dma-buf cannot be copied; use fewer pieces, or UMR";
  if (what == verb::receive && through_->receives.is_buffered()) return nullptr;
  // No message fills more of a receive.
  auto const size = what == verb::receive ? std::min(length, through_->receives.longest) : length;
  if (size > inside::of(*through_->domain()).port.limits.max_mr_size)
    return "it is longer than the device's regions";
  auto &staging = more().staging = borrow(through_->domain(), size);
  aim_at(staging.slice().slice(0, size));
  if (!fills_memory(what)) shape.pack(bytes());
  return nullptr;
}

std::size_t layout_operation::take_length() {
  key_.reset();
  auto *const kept = find_extras();
  auto const staging = kept != nullptr ? std::move(kept->staging) : pooled();
  auto const transferred = operation::take_length();
  std::size_t const moved = what == verb::receive ? received_length : transferred;
  bool const has_bytes = what == verb::read || (what == verb::receive && received_opcode == IBV_WC_RECV);
  if (!staging || !has_bytes) return moved;
  auto &body = inside::of(layout_);
  // The QP may have turned to the library's buffers after the way was chosen.
  if (!body.shape.is_host_memory())
    throw failure(errno_code(EOPNOTSUPP), "a message of {} bytes was dropped: a dma-buf cannot be copied to",
                  moved);
  check_message_fits(moved, layout_.length());
  body.shape.unpack(staging.slice().bytes().first(moved));
  return moved;
}

}  // namespace verbena::detail
