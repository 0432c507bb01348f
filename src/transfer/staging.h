#pragma once

#include "memory/layout_impl.h"
#include "transfer/request_chain.h"

namespace verbena::detail {

// Throws for an operation that no request could carry. An atomic is cut to its 8 bytes.
void check_ranges(qp::impl const &pair, operation &checked);

// An operation's memory, got ready for the device on the caller's thread: as one request, or as a chain of
// pieces. Whatever that took is given up with this.
class staging {
 public:
  staging(qp::impl &through, operation &given, memory const &local);
  staging(staging const &) = delete;

  // After it has succeeded: copies what arrived in a buffer of ours to the caller's memory.
  void copy_back() const;

  // Whether a read or an atomic goes through a buffer of ours.
  bool is_staged_read() const { return buffer_ && fills() && single.what != verb::receive; }

  request single;
  std::shared_ptr<request_chain> pieces;  // in its place

 private:
  bool fills() const { return single.what >= verb::read; }
  void copy_in() const;
  void hold_behind_reads();
  void use_slice(local_slice const &buffer);
  void use_unregistered();
  void use_list(std::span<local_slice const> slices);
  void gather(std::span<local_slice const> slices);
  void split(std::span<local_slice const> slices);

  // In layouts.cpp. Each try gets the request ready, or else says why it cannot.
  void use_layout(layout const &scattered);
  char const *try_way(layout::way tried);
  char const *try_gather();
  char const *try_umr();
  char const *try_staging();

  qp::impl &pair_;
  memory const local_;
  std::uint64_t const length_ = single.length;
  pooled buffer_;
  std::optional<local_mr> registration_;
  std::optional<layout> layout_;
  std::shared_ptr<configured_key> key_;  // of that
  std::array<ibv_sge, 4> few_entries_;
  std::vector<ibv_sge> many_entries_;
};

inline std::span<local_slice const> list_in(memory const &given) {
  return {static_cast<local_slice const *>(given.range.addr()), given.range.length()};
}
inline layout const &layout_in(memory const &given) {
  return *static_cast<layout const *>(given.range.addr());
}

std::size_t length_of(memory const &given);
bool is_host_memory(memory const &given);
// `bytes` are no more than it holds.
void scatter(std::span<std::byte const> bytes, memory const &into);

}  // namespace verbena::detail
