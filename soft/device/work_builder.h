#pragma once

#include "engine/send_queue.h"

namespace soft {

// Collects what a program builds between ibv_wr_start and ibv_wr_complete, and then posts all or nothing. It
// builds the very chain that ibv_post_send would be given, in room that takes memory as it is used.
class work_builder {
 public:
  work_builder(ibv_qp_ex const &handle, send_queue &sends, ibv_qp_cap const &sizes);
  work_builder(work_builder const &) = delete;
  virtual ~work_builder() = default;

  void start() { building_.lock(); }
  [[gnu::always_inline]] int complete() {
    if (is_unusual_ || count_ == 0) [[unlikely]]
      return complete_unusually();
    int const error = sends_.post_whole(first(), count_, changes_);
    restart();
    return error;
  }
  void abort();

  // Begins a request, with the id and flags that the program has left in the QP.
  [[gnu::always_inline]] ibv_send_wr &begin(ibv_wr_opcode opcode) {
    auto *const begun = reinterpret_cast<ibv_send_wr *>(reinterpret_cast<std::byte *>(last_) + stride_);
    if (count_ == sizes_.max_send_wr || setters_due_ != 0) [[unlikely]]
      return refuse_to_begin();
    ++count_;
    std::exchange(last_, begun)->next = begun;
    begun->wr_id = handle_.wr_id;
    begun->next = nullptr;
    begun->sg_list = reinterpret_cast<ibv_sge *>(begun + 1);
    begun->num_sge = 0;
    begun->opcode = opcode;
    // The data setter decides whether a request is inline.
    begun->send_flags = handle_.wr_flags & ~unsigned{IBV_SEND_INLINE};
    if (opcodes[opcode].carriers == opcode_facts::any) begun->wr.ud = {};
    takes_data_ = !is_local(*begun) && opcode != IBV_WR_ATOMIC_WRITE;
    return *begun;
  }
  void bind(ibv_mw *window, std::uint32_t key, ibv_mw_bind_info const &range);

  [[gnu::always_inline]] void set_list(std::span<ibv_sge const> list) {
    if (list.size() > 1 && list.size() > sizes_.max_send_sge)
      return refuse(ENOMEM, "num_sge is more than the QP's max_send_sge");
    if (!take_data()) return;
    last_->num_sge = static_cast<int>(list.size());
    for (auto *to = reinterpret_cast<ibv_sge *>(last_ + 1); auto const &entry : list) *to++ = entry;
  }
  [[gnu::always_inline]] void set_inline(std::span<ibv_data_buf const> buffers) {
    if (!take_data()) return;
    if (opcodes[last_->opcode].fills_local_memory)
      return refuse(EINVAL, "a read or an atomic has no inline data");
    auto *const bytes = reinterpret_cast<std::byte *>(last_->sg_list + 1);
    std::uint32_t length = 0;
    last_->num_sge = 1;
    last_->send_flags |= IBV_SEND_INLINE;
    *last_->sg_list = {.addr = reinterpret_cast<std::uint64_t>(bytes)};
    for (auto const &[address, size] : buffers) {
      if (size > sizes_.max_inline_data - length)
        return refuse(ENOMEM, "the inline data is longer than the QP's max_inline_data");
      last_->sg_list->length = length + static_cast<std::uint32_t>(size);
      if (size != 0)
        copy_bytes(bytes + std::exchange(length, last_->sg_list->length),
                   static_cast<std::byte const *>(address), size);
    }
  }
  void set_destination(ibv_ah *handle, std::uint32_t number, std::uint32_t qkey);

  // Makes the batch fail. The first error stands.
  [[gnu::cold]] void refuse(int error, std::string_view why);

  // The batch so far, as a chain.
  ibv_send_wr *first() const { return count_ != 0 ? before_first()->next : nullptr; }
  std::list<key_change> const &changes() const { return changes_; }
  // For --check, before the batch is completed. Empty if the builder has refused nothing.
  std::string const &refusal() const { return refusal_; }

 protected:
  void add_change(key_change change, unsigned setters);

  ibv_qp_ex const &handle_;
  ibv_qp_cap const sizes_;
  std::list<key_change> changes_;
  unsigned setters_due_ = 0;  // to the newest request, which configures a key

 private:
  ibv_send_wr *before_first() const { return reinterpret_cast<ibv_send_wr *>(room_.get()); }
  [[gnu::always_inline]] bool take_data() {
    if (std::exchange(takes_data_, false)) [[likely]]
      return true;
    refuse(EINVAL, "a data setter follows no request that takes data, or one that has its data");
    return false;
  }
  [[gnu::always_inline]] void restart() {
    last_ = before_first();
    count_ = 0;
    takes_data_ = false;
    building_.unlock();
  }
  [[gnu::cold]] ibv_send_wr &refuse_to_begin();
  int complete_unusually();

  send_queue &sends_;
  spin_lock building_;
  std::size_t stride_;                 // of a request with its list, or with its inline bytes
  std::unique_ptr<std::byte[]> room_;  // one more than the queue holds, before the first
  ibv_send_wr *last_;
  std::uint32_t count_ = 0;
  bool takes_data_ = false;
  bool is_unusual_ = false;  // it has an error, or changes keys
  int error_ = 0;
  std::string refusal_;
};

}  // namespace soft
