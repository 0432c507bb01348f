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

  void start() {
    if (!building_.try_lock()) [[unlikely]]
      wait_to_start();
  }
  [[gnu::always_inline]] int complete() {
    if (last_ != lone_) [[unlikely]]
      return complete_chain();
    int const error = sends_.post_one(last_, &refused_);
    restart();
    return error;
  }
  void abort();

  // Begins a request, with the id and flags that the program has left in the QP.
  [[gnu::always_inline]] ibv_send_wr &begin(ibv_wr_opcode opcode) {
    if (last_ == limit_) [[unlikely]]
      return refuse_to_begin();
    auto *const begun = reinterpret_cast<ibv_send_wr *>(reinterpret_cast<std::byte *>(last_) + stride_);
    if (opcode > IBV_WR_SEND_WITH_INV) lone_ = nullptr;
    std::exchange(last_, begun)->next = begun;
    begun->wr_id = handle_.wr_id;
    begun->next = nullptr;
    begun->sg_list = reinterpret_cast<ibv_sge *>(begun + 1);
    begun->num_sge = 0;
    begun->opcode = opcode;
    // The data setter decides whether a request is inline.
    begun->send_flags = handle_.wr_flags & ~unsigned{IBV_SEND_INLINE};
    if (opcodes[opcode].carriers == opcode_facts::any) begun->wr.ud.ah = nullptr;
    takes_data_ = !is_local({.opcode = opcode}) && opcode != IBV_WR_ATOMIC_WRITE;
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
    if (last_->opcode >= IBV_WR_RDMA_READ && last_->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD)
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
  [[gnu::always_inline]] void refuse(int error, char const *why) {
    if (error_ != 0) return;
    error_ = error;
    refusal_ = why;
    lone_ = nullptr;
  }
  void refuse(failure const &cause) {
    if (error_ == 0) refuse(cause.code, (own_refusal_ = cause.why).c_str());
  }

  // The batch so far, as a chain.
  ibv_send_wr *first() const { return last_ != before_first() ? first_ : nullptr; }
  std::list<key_change> const &changes() const { return changes_; }
  // For --check, before the batch is completed. Null if the builder has refused nothing.
  char const *refusal() const { return refusal_; }

 protected:
  void add_change(key_change change, unsigned setters);
  void expect_setters(unsigned count);

  ibv_qp_ex const &handle_;
  ibv_qp_cap const sizes_;
  std::list<key_change> changes_;
  unsigned setters_due_ = 0;  // to the newest request, which configures a key

 private:
  ibv_send_wr *place_of(std::size_t number) const {
    return reinterpret_cast<ibv_send_wr *>(room_.get() + number * stride_);
  }
  ibv_send_wr *before_first() const { return reinterpret_cast<ibv_send_wr *>(room_.get()); }
  [[gnu::always_inline]] bool take_data() {
    if (takes_data_) [[likely]] {
      takes_data_ = false;
      return true;
    }
    refuse(EINVAL, "a data setter follows no request that takes data, or one that has its data");
    return false;
  }
  [[gnu::always_inline]] void restart() {
    last_ = before_first();
    takes_data_ = false;
    building_.unlock();
  }
  // Its fields go to the request before the first, which is in no chain.
  [[gnu::always_inline]] ibv_send_wr &refuse_to_begin() {
    if (setters_due_ != 0) refuse(EINVAL, "fewer setters followed a key's configuration than it announced");
    refuse(ENOMEM, "the batch has more requests than the QP's max_send_wr");
    takes_data_ = false;
    return *before_first();
  }
  [[gnu::noinline]] void wait_to_start() noexcept { building_.lock(); }
  int complete_chain();

  send_queue &sends_;
  spin_lock building_;
  std::size_t stride_;                 // of a request with its list, or with its inline bytes
  std::unique_ptr<std::byte[]> room_;  // one more than the queue holds, before the first
  ibv_send_wr *last_;
  ibv_send_wr *const first_;
  ibv_send_wr *limit_;  // the last that fits, or the one whose setters are due
  bool takes_data_ = false;
  // The first, unless the batch has an error or a request that ibv_post_send would not take.
  ibv_send_wr *lone_ = first_;
  int error_ = 0;
  char const *refusal_ = nullptr;
  std::string own_refusal_;
  ibv_send_wr *refused_ = nullptr;
};

}  // namespace soft
