#include "queue/work_builder.h"

#include "queue/queue_pair.h"

namespace soft {

ibv_send_wr &work_builder::begin(ibv_wr_opcode opcode) {
  if (std::exchange(setters_due_, 0) != 0) refuse(EINVAL);
  auto const &handle = *owner_.extended();
  // The data setter decides whether a request is inline.
  return requests_.emplace_back(ibv_send_wr{
      .wr_id = handle.wr_id, .opcode = opcode, .send_flags = handle.wr_flags & ~unsigned{IBV_SEND_INLINE}});
}

void work_builder::bind(ibv_mw *window, std::uint32_t key, ibv_mw_bind_info const &range) {
  auto &request = begin(IBV_WR_BIND_MW);
  request.bind_mw = {window, key, range};
  if (send_queue::names_live_objects(request)) {
    changes_.emplace_back(binding::of(request));
  } else {
    refuse(EINVAL);
  }
}

ibv_send_wr *work_builder::awaiting_data() {
  if (!requests_.empty()) {
    auto &last = requests_.back();
    if (last.num_sge == 0 && !is_local(last) && last.opcode != IBV_WR_ATOMIC_WRITE) return &last;
  }
  refuse(EINVAL);
  return nullptr;
}

void work_builder::set_list(std::span<ibv_sge const> list) {
  if (list.size() > owner_.sizes().max_send_sge) {
    refuse(ENOMEM);
  } else if (auto *request = awaiting_data()) {
    request->num_sge = static_cast<int>(list.size());
    entries_.insert(entries_.end(), list.begin(), list.end());
  }
}

void work_builder::set_inline(std::span<ibv_data_buf const> buffers) {
  auto *request = awaiting_data();
  if (request == nullptr) return;
  if (opcodes[request->opcode].fills_local_memory) refuse(EINVAL);
  std::uint32_t length = 0;
  for (auto const &buffer : buffers) {
    if (buffer.length > owner_.sizes().max_inline_data - length) {
      refuse(ENOMEM);
      return;
    }
    auto const *bytes = static_cast<std::byte const *>(buffer.addr);
    inline_bytes_.insert(inline_bytes_.end(), bytes, bytes + buffer.length);
    length += static_cast<std::uint32_t>(buffer.length);
  }
  request->num_sge = 1;
  request->send_flags |= IBV_SEND_INLINE;
  entries_.push_back({.length = length});
}

void work_builder::set_destination(ibv_ah *handle, std::uint32_t number, std::uint32_t qkey) {
  if (requests_.empty() || owner_.qp_type != IBV_QPT_UD) {
    refuse(EINVAL);
  } else {
    requests_.back().wr.ud = {handle, number, qkey};
  }
}

void work_builder::link() {
  auto *entry = entries_.data();
  auto *bytes = inline_bytes_.data();
  for (auto &request : requests_) {
    request.next = &request == &requests_.back() ? nullptr : &request + 1;
    request.sg_list = std::exchange(entry, entry + request.num_sge);
    if ((request.send_flags & IBV_SEND_INLINE) != 0)
      request.sg_list->addr =
          reinterpret_cast<std::uint64_t>(std::exchange(bytes, bytes + request.sg_list->length));
  }
}

int work_builder::complete() {
  if (setters_due_ != 0) refuse(EINVAL);
  int error = error_;
  if (error == 0 && !requests_.empty()) {
    link();
    error = owner_.sends().post_whole(requests_, changes_);
  }
  abort();
  return error;
}

void work_builder::abort() {
  requests_.clear();
  entries_.clear();
  inline_bytes_.clear();
  changes_.clear();
  setters_due_ = 0;
  error_ = 0;
  building_.unlock();
}

}  // namespace soft
