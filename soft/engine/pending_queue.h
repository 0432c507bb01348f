#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <memory>
#include <span>

#include "engine/opcodes.h"
#include "fabric/address.h"
#include "memory/key_table.h"

namespace soft {

// Copies of the requests that could not run inside their post. Takes memory on first use.
class pending_queue {
 public:
  // From the moment of a request's post.
  struct notes {
    std::uint64_t time;  // on the device's clock
    std::optional<std::size_t> digest;
  };

  pending_queue(ibv_qp_cap const &sizes, ibv_qp_type type) : sizes_(sizes), type_(type) {}

  bool empty() const { return count_ == 0; }
  std::uint32_t size() const { return count_; }
  ibv_send_wr const &front() const { return requests_[first_]; }

  notes const &front_notes() const { return notes_[first_]; }
  // Whether a read or an atomic waits, which may yet fill a later request's buffer.
  bool has_fills() const { return fills_ != 0; }
  // What the first request asks, if it binds or configures a key.
  key_change &front_change() { return changes_.front(); }

  void pop() {
    if (opcodes[front().opcode].fills_local_memory) --fills_;
    if (front().opcode == IBV_WR_BIND_MW || front().opcode == configure_key) changes_.pop_front();
    // Starting over when empty keeps the pages in use few.
    first_ = --count_ == 0 ? 0 : (first_ + 1) % sizes_.max_send_wr;
  }
  void clear() {
    first_ = count_ = fills_ = 0;
    changes_.clear();
  }

  // Goes with the push of each such request, in the same order.
  void push_change(key_change change) { changes_.push_back(std::move(change)); }

  void push(ibv_send_wr const &request, notes const &taken) {
    if (!requests_) allocate();
    std::size_t const place = (first_ + count_++) % sizes_.max_send_wr;
    notes_[place] = taken;
    if (opcodes[request.opcode].fills_local_memory) ++fills_;
    auto &kept = requests_[place] = request;
    // Hardware copies the address too, and programs that destroy a handle after the post count on it.
    if (addresses_) kept.wr.ud.ah = &(addresses_[place] = *static_cast<address const *>(request.wr.ud.ah));
    kept.sg_list = &entries_[place * sizes_.max_send_sge];
    if (is_local(request)) return;
    auto const list = list_of(request);
    if (!is_inline(request)) {
      std::ranges::copy(list, kept.sg_list);
      return;
    }
    // The program may reuse an inline request's buffers as soon as the post returns.
    auto *bytes = inline_bytes_.get() + place * sizes_.max_inline_data;
    std::uint32_t length = 0;
    for (auto const &entry : list) {
      if (entry.length != 0)
        std::memcpy(bytes + length, reinterpret_cast<void const *>(entry.addr), entry.length);
      length += entry.length;
    }
    *kept.sg_list = {.addr = reinterpret_cast<std::uint64_t>(bytes), .length = length};
    kept.num_sge = 1;
  }

 private:
  void allocate() {
    std::size_t const depth = sizes_.max_send_wr;
    entries_ = std::make_unique_for_overwrite<ibv_sge[]>(depth * sizes_.max_send_sge);
    inline_bytes_ = std::make_unique_for_overwrite<std::byte[]>(depth * sizes_.max_inline_data);
    if (type_ == IBV_QPT_UD) addresses_ = std::make_unique_for_overwrite<address[]>(depth);
    notes_ = std::make_unique_for_overwrite<notes[]>(depth);
    requests_ = std::make_unique_for_overwrite<ibv_send_wr[]>(depth);
  }

  ibv_qp_cap const &sizes_;
  ibv_qp_type type_;
  std::uint32_t first_ = 0;
  std::uint32_t count_ = 0;
  std::uint32_t fills_ = 0;
  std::unique_ptr<ibv_send_wr[]> requests_;
  std::unique_ptr<ibv_sge[]> entries_;
  std::unique_ptr<address[]> addresses_;
  std::unique_ptr<std::byte[]> inline_bytes_;
  std::unique_ptr<notes[]> notes_;
  std::list<key_change> changes_;
};

}  // namespace soft
