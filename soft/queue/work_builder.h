#pragma once

#include <list>
#include <span>
#include <vector>

#include "memory/binder.h"
#include "os/spin_lock.h"

namespace soft {

class queue_pair;

// Collects what a program builds between ibv_wr_start and ibv_wr_complete, and then posts all or nothing.
class work_builder {
 public:
  explicit work_builder(queue_pair &owner) : owner_(owner) {}
  work_builder(work_builder const &) = delete;
  virtual ~work_builder() = default;

  void start() { building_.lock(); }
  int complete();
  void abort();

  // Begins a request, with the id and flags that the program has left in the QP.
  ibv_send_wr &begin(ibv_wr_opcode opcode);
  void bind(ibv_mw *window, std::uint32_t key, ibv_mw_bind_info const &range);

  void set_list(std::span<ibv_sge const> list);
  void set_inline(std::span<ibv_data_buf const> buffers);
  void set_destination(ibv_ah *handle, std::uint32_t number, std::uint32_t qkey);

  // Makes the batch fail. The first error stands.
  void refuse(int error) {
    if (error_ == 0) error_ = error;
  }

  // The batch so far. Its requests have no pointers yet, and their entries follow one another.
  std::span<ibv_send_wr const> requests() const { return requests_; }
  std::span<ibv_sge const> listed_entries() const { return entries_; }
  std::list<key_change> const &changes() const { return changes_; }

 protected:
  queue_pair &owner_;
  std::list<key_change> changes_;
  unsigned setters_due_ = 0;  // to the newest request, which configures a key

 private:
  ibv_send_wr *awaiting_data();
  void link();

  spin_lock building_;
  std::vector<ibv_send_wr> requests_;
  // Those of all requests, one after the other. They may move as they grow, so link() sets the pointers.
  std::vector<ibv_sge> entries_;
  std::vector<std::byte> inline_bytes_;
  int error_ = 0;
};

}  // namespace soft
