#include "transfer/staging.h"

#include "base/errors.h"
#include "datapath/completion_queue.h"
#include "datapath/explain.h"
#include "memory/pd_impl.h"

namespace verbena::detail {

std::size_t length_of(memory const &given) {
  if (given.given == form::layout) return layout_in(given).length();
  if (given.given != form::list) return given.range.length();
  std::size_t sum = 0;
  for (auto const &part : list_in(given)) sum += part.length();
  return sum;
}

bool is_host_memory(memory const &given) {
  if (given.given == form::layout) return impl_of(layout_in(given)).shape.is_host_memory();
  return std::ranges::all_of(
      given.given == form::list ? list_in(given) : std::span(&given.range, 1),
      [](local_slice const &part) { return part.length() == 0 || part.is_host_memory(); });
}

void scatter(std::span<std::byte const> bytes, memory const &into) {
  if (into.given == form::layout) return impl_of(layout_in(into)).shape.unpack(bytes);
  for (auto const &part : into.given == form::list ? list_in(into) : std::span(&into.range, 1)) {
    auto const count = std::min(part.length(), bytes.size());
    std::ranges::copy(bytes.first(count), part.bytes().begin());
    bytes = bytes.subspan(count);
  }
}

void check_ranges(qp::impl const &pair, operation &checked) {
  if (is_atomic(checked.what)) {
    if (checked.length < atomic_size)
      throw failure(errc::out_of_bounds, "{} needs a buffer of 8 bytes for the old value", describe(checked));
    checked.length = checked.entry.length = atomic_size;
    if (checked.wr.atomic.remote_addr % atomic_size != 0)
      throw failure(errc::misaligned, "{} is misaligned: the address must be a multiple of 8",
                    describe(checked));
  }
  if (checked.passes_remote_end()) {
    throw failure(errc::out_of_bounds, "{} is out of bounds: the remote region has {} bytes",
                  describe(checked), checked.remote_length);
  }
  if (is_atomic(checked.what) && !pair.sends.has_atomics) {
    throw failure(errno_code(EOPNOTSUPP), "{} was not posted: {} has no atomics", describe(checked),
                  pair.domain()->device_ptr()->name());
  }
  // A peer's receive would learn only the length of a last piece.
  if (needs_receive(checked.what) && checked.length > pair.sends.limits.longest) {
    throw failure(errc::too_long, "{} is too long: this port's messages hold at most {}", describe(checked),
                  pair.sends.limits.longest);
  }
}

staging::staging(qp::impl &through, operation &given, memory const &local)
    : single(given), pair_(through), local_(local) {
  if (single.what == verb::receive) single.send_flags = 0;
  if (single.length > through.sends.limits.inline_size || !is_host_memory(local))
    single.send_flags &= ~unsigned{IBV_SEND_INLINE};
  if (local.given == form::registered) use_slice(single.slice());
  if (local.given == form::unregistered) use_unregistered();
  if (local.given == form::list) use_list(list_in(local));
  if (local.given == form::layout) use_layout(layout_in(local));
  given.awaits_reads() && (!pieces || buffer_) ? hold_behind_reads() : copy_in();
}

void staging::copy_in() const {
  if (!buffer_ || fills()) return;
  auto const into = buffer_.slice().bytes().first(length_);
  if (layout_) return impl_of(*layout_).shape.pack(into);
  std::ranges::copy(local_.range.bytes(), into.begin());
}

// A fence delays only the device. The CPU copies inline and staged bytes, so here it waits too.
void staging::hold_behind_reads() {
  auto &first = pieces ? pieces->requests().front() : single;
  first.plays = pieces ? request::role::vital : request::role::custom;
  first.context = this;
  first.post_itself = [](request &own, ibv_qp * /*handle*/) {
    bool is_reading = false;
    queue_of(own).posted().for_each(
        [&](request const &each) { is_reading |= each.what == verb::read || is_atomic(each.what); });
    if (is_reading) return request::not_yet;
    static_cast<staging *>(own.context)->copy_in();
    return request::as_usual;
  };
}

// A receive's buffer may be longer than any message.
void staging::use_slice(local_slice const &buffer) {
  auto const longest = queue_of(single).limits.longest;
  if (buffer.length() > longest && single.what != verb::receive) return split({&buffer, 1});
  single.aim_at(buffer.slice(0, std::min<std::size_t>(buffer.length(), longest)));
}

// A small buffer goes inline or through the pool, and a large one is registered.
void staging::use_unregistered() {
  auto const bytes = single.slice().bytes();
  if (bytes.empty() || (single.send_flags & IBV_SEND_INLINE) != 0) return single.aim_at(single.slice());
  if (bytes.size() > staging_pool::copy_limit) {
    registration_ =
        pair_.domain()->reg_mr(bytes.data(), bytes.size(), fills() ? access::local_write : access::none);
    return use_slice(registration_->slice());
  }
  buffer_ = borrow(pair_.domain(), bytes.size());
  use_slice(buffer_.slice().slice(0, bytes.size()));
}

void staging::use_list(std::span<local_slice const> slices) {
  auto const most = pair_.entries_for(single.what);
  if (slices.size() <= most && (single.length <= pair_.sends.limits.longest || single.what == verb::receive))
    return gather(slices);
  if (single.what == verb::write_with_imm) return use_layout(layout::list(slices));
  if (is_one_sided(single.what)) return split(slices);
  throw failure(errc::too_long, "{} has {} entries, and this QP takes {}: raise qp_options::entries",
                describe(single), slices.size(), most);
}

void staging::gather(std::span<local_slice const> slices) {
  if (slices.size() > few_entries_.size()) many_entries_.resize(slices.size());
  single.sg_list = many_entries_.empty() ? few_entries_.data() : many_entries_.data();
  single.num_sge = 0;
  single.sg_list[0] = {};
  for (auto const &part : slices) {
    if (part.length() == 0) continue;
    single.sg_list[single.num_sge++] = single.entry = {
        reinterpret_cast<std::uintptr_t>(part.addr()),
        static_cast<std::uint32_t>(std::min<std::size_t>(part.length(), queue_of(single).limits.longest)),
        part.lkey()};
  }
}

void staging::split(std::span<local_slice const> slices) {
  pieces = std::make_shared<request_chain>(pair_.shared_from_this(), false, describe(single));
  std::uint64_t offset = 0;
  for (auto const &part : slices) {
    if (part.length() != 0) pieces->add(single, part, std::exchange(offset, offset + part.length()));
  }
}

void staging::copy_back() const {
  if (!buffer_ || !fills() || (single.what == verb::receive && single.completion.opcode != IBV_WC_RECV))
    return;
  scatter(buffer_.slice().bytes().first(single.what == verb::receive ? single.completion.byte_len : length_),
          local_);
}

}  // namespace verbena::detail
