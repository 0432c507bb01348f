// An indirect key that was configured and never used.

#include <fmt/format.h>

#include "check/per_process.h"
#include "check/rules/rules.h"
#include "check/text/words.h"

namespace soft::check::umr {
namespace {

struct configured_key {
  std::uint32_t value;
  unsigned rights;
  std::uint64_t arrivals;  // at the time
  stack origin;
  bool is_used = false;
};

struct configured_keys {
  static configured_keys &get() { return per_process<configured_keys>::get(); }

  std::mutex mutex;
  std::unordered_map<std::uint32_t, configured_key> by_index;
  std::atomic<bool> any = false;
  // Grows when requests of other processes have come. Which keys those used does not show here.
  std::atomic<std::uint64_t> arrivals = 0;
};

std::uint64_t count_arrivals() {
  for_each_qp(note_arrivals);
  return configured_keys::get().arrivals;
}

void note_use(std::uint32_t key) {
  auto &keys = configured_keys::get();
  if (!keys.any) return;
  std::scoped_lock const lock(keys.mutex);
  if (auto const found = keys.by_index.find(shm::key::index_of(key)); found != keys.by_index.end())
    found->second.is_used = true;
}

void judge(configured_key const &key, char const *call) {
  bool const is_lent = (key.rights & ~unsigned{IBV_ACCESS_LOCAL_WRITE}) != 0;
  if (key.is_used || (is_lent && count_arrivals() != key.arrivals)) return;
  report({mistake::unused_umr, "a UMR key was configured and never used",
          fmt::format("key {:#x}, with access {}", key.value, text::access_names(key.rights)),
          "a UMR request only gives a key its layout: it completes without moving any data",
          "post a send, write or receive with the key as its lkey and an offset as its address, or give it "
          "to the peer"},
         {call, stack::here(), "configured", key.origin});
}

// Tells whether this is its first configuration.
bool note_key(std::uint32_t key, unsigned rights) {
  auto &keys = configured_keys::get();
  auto const index = shm::key::index_of(key);
  std::unique_lock lock(keys.mutex);
  if (auto const found = keys.by_index.find(index); found != keys.by_index.end()) {
    found->second.value = key;
    found->second.rights |= rights;
    return false;
  }
  lock.unlock();
  // A receive may name the key before it is configured.
  configured_key first{key, rights, count_arrivals(), stack::here(), held_list::may_hold(key)};
  lock.lock();
  keys.any = true;
  return keys.by_index.emplace(index, std::move(first)).second;
}

}  // namespace

std::vector<std::uint32_t> note_configured(std::list<key_change> const &changes) {
  std::vector<std::uint32_t> new_keys;
  for (auto const &change : changes) {
    auto const *asked = std::get_if<configuration>(&change);
    if (asked != nullptr && note_key(asked->key, asked->access.value_or(0))) new_keys.push_back(asked->key);
  }
  return new_keys;
}

void forget(std::span<std::uint32_t const> keys) {
  std::scoped_lock const lock(configured_keys::get().mutex);
  for (auto const key : keys) configured_keys::get().by_index.erase(shm::key::index_of(key));
}

void note_uses(std::span<ibv_sge const> list) {
  for (auto const &entry : list) note_use(entry.lkey);
}

// The remote key counts in case the peer is in this process.
void note_uses(ibv_send_wr const &request, std::span<ibv_sge const> list) {
  note_uses(list);
  if (is_atomic(request) || request.opcode == IBV_WR_ATOMIC_WRITE) {
    note_use(request.wr.atomic.rkey);
  } else if (request.opcode <= IBV_WR_RDMA_WRITE_WITH_IMM || request.opcode == IBV_WR_RDMA_READ) {
    note_use(request.wr.rdma.rkey);
  }
}

void note_arrivals(qp_shadow &qp) {
  if (qp.state() < IBV_QPS_RTR || qp.subject->node().directory.self().index_of(qp.link().target_number))
    return;
  bool const is_written_to = qp.is_written_to();
  auto const now = static_cast<std::uint32_t>(qp.row.expected_psn);
  if (std::exchange(qp.last_expected_psn, now) != now || is_written_to) ++configured_keys::get().arrivals;
}

void check_used(std::uint32_t key) {
  std::unique_lock lock(configured_keys::get().mutex);
  auto const taken = configured_keys::get().by_index.extract(shm::key::index_of(key));
  lock.unlock();
  if (taken) judge(taken.mapped(), "mlx5dv_destroy_mkey");
}

void check_all_used() {
  std::unique_lock lock(configured_keys::get().mutex);
  auto const left = std::exchange(configured_keys::get().by_index, {});
  lock.unlock();
  for (auto const &[index, key] : left) judge(key, "exit");
}

}  // namespace soft::check::umr
