#include "memory/translate.h"

#include <span>

#include "memory/address_space.h"

namespace soft {
namespace {

using snapshot = shm::versioned<shm::key>::snapshot;

// The most that fit in a request's inline room, which is how they come.
constexpr std::size_t most_layout_entries = 64;

char const *check_use(std::optional<snapshot> const &key, key_use const &use) {
  if (!key) return "its key names no memory";
  if (key->domain != use.domain) return "its key is of another protection domain";
  if ((key->access & use.rights) != use.rights) return "its key does not grant that access";
  return key->covers(use.address, use.length) ? nullptr : "its range is not within its key's";
}

// A hole in another process fails the system call that copies. One in ours would crash us.
char const *add(snapshot const &region, bool is_own, key_use const &use, shm::edition named,
                std::vector<piece> &into) {
  auto const &added = into.emplace_back(piece{named, region, use.address - region.start, use.length});
  bool const is_hole = is_own && region.kind == shm::key_kind::on_demand &&
                       !address_space::try_touch(added.address(), use.length, use.writes());
  return is_hole ? "nothing is mapped at that part of its on-demand region" : nullptr;
}

// The window or indirect key alone decides on remote rights. Its region need only allow the local access.
char const *add_beneath(std::optional<snapshot> const &region, bool is_own, key_use &use, shm::edition named,
                        std::vector<piece> &into) {
  use.rights = use.writes() ? IBV_ACCESS_LOCAL_WRITE : 0;
  if (check_use(region, use) != nullptr || !region->is_region())
    return "the memory beneath its window or indirect key is gone, or does not allow that";
  return add(*region, is_own, use, named, into);
}

char const *add_layout(shm::segment &host, bool is_own, key_use use, snapshot const &key,
                       std::vector<piece> &into) {
  std::array<shm::layout_entry, most_layout_entries> room;
  auto const entries = std::span(room).first(std::min<std::size_t>(key.entries, room.size()));
  auto const *shared = &host.at<shm::racy<shm::layout_entry>>(key.source);
  std::uint64_t period = 0;
  for (auto &entry : entries) period += (entry = shared++->load()).size;
  if (!key.stands() || period == 0) return "its indirect key changed meanwhile";
  auto skipped = use.address % period;
  std::optional<snapshot> region;
  for (auto round = use.address / period, left = use.length; left != 0; ++round) {
    for (auto const &entry : entries) {
      auto const before = std::min<std::uint64_t>(skipped, entry.size);
      skipped -= before;
      use.key = static_cast<std::uint32_t>(entry.key);
      use.address = entry.address + round * (std::uint64_t{entry.size} + entry.gap) + before;
      use.length = std::min(entry.size - before, left);
      left -= use.length;
      if (use.length == 0) continue;
      if (!region || region->value() != use.key) region = host.find_key(use.key);
      if (auto const *refusal = add_beneath(region, is_own, use, key, into)) return refusal;
    }
  }
  return nullptr;
}

}  // namespace

char const *translate(shm::segment &host, bool is_own, key_use const &use, std::vector<piece> &into) {
  if (use.length == 0) return nullptr;
  auto const key = host.find_key(use.key);
  if (auto const *refusal = check_use(key, use)) return refusal;
  if (key->is_region()) return add(*key, is_own, use, *key, into);
  if (key->is_indirect()) return add_layout(host, is_own, use, *key, into);
  if (use.arriving_on == 0) return "a window's key is no local key";
  if (key->kind == shm::key_kind::window_2 && key->queue_pair != use.arriving_on)
    return "its window serves only the QP that bound it";
  key_use beneath{key->source, key->address + (use.address - key->start), use.length, use.domain, use.rights};
  return add_beneath(host.find_key(key->source), is_own, beneath, *key, into);
}

}  // namespace soft
