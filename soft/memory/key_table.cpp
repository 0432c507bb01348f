#include "memory/key_table.h"

#include "os/spin_lock.h"
#include "shm/hazard.h"

namespace soft {

using shm::key_kind;

namespace {

constexpr std::uint32_t remote_writing = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

key_table::result refused(char const *why) { return {.refusal = why}; }

}  // namespace

binding binding::of(ibv_send_wr const &request) {
  auto const &[window, tag, range] = request.bind_mw;
  return {(window->rkey & ~0xffU) | (tag & 0xff), range.mr == nullptr ? 0 : range.mr->lkey, range.addr,
          range.length, range.mw_access_flags};
}

std::uint32_t key_table::open(shm::key const &about) {
  index_pool::lease taken(indices_);
  row_of(taken.index << 8);
  std::scoped_lock const lock(mutex_);
  open_[taken.index] = about;
  // The id makes it unlikely that one process's key means anything in another.
  // Programs step a window's tag by one, so a row's next key does not, or a stale window's would come back.
  constexpr std::uint8_t tag_step = 97;
  auto const tag = ((tags_[taken.index] += tag_step) + segment_.head().id) & 0xff;
  return taken.release() << 8 | tag;
}

void key_table::close(std::uint32_t key) {
  auto const index = shm::key::index_of(key);
  withdraw(key);
  std::scoped_lock const lock(mutex_);
  bound_.erase({open_[index].source, index});
  open_.erase(index);
  indices_.give_back(index);
}

void key_table::publish(std::uint32_t key, shm::key const &region) {
  std::scoped_lock const lock(mutex_);
  row_of(key).publish(key, open_[shm::key::index_of(key)] = region);
}

bool key_table::withdraw_unless_bound(std::uint32_t key) {
  std::scoped_lock const lock(mutex_);
  if (is_bound(key)) return false;
  row_of(key).withdraw();
  return true;
}

// Again at each look, since a request that was waiting may bind a window that is being freed.
void key_table::withdraw(std::uint32_t key) {
  for (backoff waiting;; waiting.pause()) {
    std::scoped_lock const lock(mutex_);
    auto &about = open_[shm::key::index_of(key)];
    row_of(key).withdraw();
    // Only regions are cached.
    if (about.kind == key_kind::region && waiting.is_first()) segment_.head().begin_epoch();
    if (has_writers(key)) continue;
    about.domain = 0;
    return;
  }
}

// `through` is the only QP that a type 2 window can have served.
bool key_table::has_writers(std::uint32_t key, shm::queue_pair const *through) {
  auto const &about = open_[shm::key::index_of(key)];
  if ((about.access & (remote_writing | IBV_ACCESS_LOCAL_WRITE)) == 0) return false;
  auto const is_written = [&](shm::queue_pair const *user) { return shm::hazard::is_held(*user, key); };
  if (through != nullptr && about.kind == key_kind::window_2) return is_written(through);
  auto const users = users_.find(about.domain);
  return users != users_.end() && std::ranges::any_of(users->second, is_written);
}

void key_table::add_user(std::uint32_t domain, shm::queue_pair const &user) {
  std::scoped_lock const lock(mutex_);
  users_[domain].insert(&user);
}

void key_table::remove_user(std::uint32_t domain, shm::queue_pair const &user) {
  std::scoped_lock const lock(mutex_);
  users_[domain].erase(&user);
  if (users_[domain].empty()) users_.erase(domain);
}

shm::key *key_table::find(std::uint32_t domain, std::uint32_t key) {
  auto const found = open_.find(shm::key::index_of(key));
  return found != open_.end() && found->second.domain == domain && !found->second.is_region() ? &found->second
                                                                                              : nullptr;
}

key_table::result key_table::apply(shm::connection_attributes const &through, binding const &asked) {
  std::scoped_lock const lock(mutex_);
  auto *const window = find(through.domain, asked.key);
  if (window == nullptr || window->is_indirect())
    return refused("its window is gone, or of another protection domain");
  if (window->kind == key_kind::window_2 && row_of(asked.key).value() != 0)
    return refused("a type 2 window must be invalidated before it is bound again");
  if (window->kind == key_kind::window_2 && asked.length == 0)
    return refused("a type 2 window cannot be empty");
  if (asked.length != 0) {
    auto const region = segment_.find_key(asked.region);
    if (!region || region->kind != key_kind::region || region->domain != through.domain)
      return refused("its region is gone, on demand, or of another protection domain");
    if ((region->access & IBV_ACCESS_MW_BIND) == 0) return refused("its region lacks IBV_ACCESS_MW_BIND");
    if ((asked.access & remote_writing) != 0 && (region->access & IBV_ACCESS_LOCAL_WRITE) == 0)
      return refused("a window that can be written needs a region with IBV_ACCESS_LOCAL_WRITE");
    if (!region->covers(asked.address, asked.length)) return refused("its range is not within its region");
  }
  row_of(asked.key).withdraw();
  if (has_writers(asked.key)) return {.is_busy = true};
  auto const index = shm::key::index_of(asked.key);
  bound_.erase({window->source, index});
  window->access = 0;
  if (asked.length == 0) return {};
  bound_.emplace(asked.region, index);
  window->source = asked.region;
  window->queue_pair = through.serial;
  window->access = static_cast<std::uint8_t>(asked.access);
  window->start = (asked.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : asked.address;
  window->length = asked.length;
  window->address = asked.address;
  row_of(asked.key).publish(asked.key, *window);
  return {};
}

key_table::result key_table::apply(shm::connection_attributes const &through, configuration &asked) {
  std::scoped_lock const lock(mutex_);
  auto *const key = find(through.domain, asked.key);
  if (key == nullptr || !key->is_indirect())
    return refused("its key is gone, or of another protection domain");
  asked.found_valid |= row_of(asked.key).value() != 0;
  if (asked.found_valid && !asked.replaces)
    return refused("its key must be invalidated before it is configured again");
  row_of(asked.key).withdraw();
  if (has_writers(asked.key)) return {.is_busy = true};
  if (!asked.found_valid) key->length = key->access = 0;
  key->access = static_cast<std::uint8_t>(asked.access.value_or(key->access));
  if (asked.layout) {
    auto *shared = &segment_.at<shm::racy<shm::layout_entry>>(key->source);
    for (auto const &entry : asked.layout->entries) shared++->store(entry);
    key->entries = static_cast<std::uint32_t>(asked.layout->entries.size());
    key->length = asked.layout->length;
  }
  row_of(asked.key).publish(asked.key, *key);
  return {};
}

// A key that is invalid already may be invalidated again.
key_table::result key_table::invalidate(shm::connection_attributes const &through, shm::queue_pair const &row,
                                        std::uint32_t key) {
  std::scoped_lock const lock(mutex_);
  auto *const found = find(through.domain, key);
  if (found == nullptr || found->kind == key_kind::window_1)
    return refused("only a type 2 window or an indirect key of the QP's domain can be invalidated");
  bool const is_ours = found->kind != key_kind::window_2 || found->queue_pair == through.serial;
  if (auto const value = row_of(key).value(); value != 0 && (value != key || !is_ours))
    return refused(is_ours ? "its key has another tag by now"
                           : "only the QP that bound a window may invalidate it");
  row_of(key).withdraw();
  if (has_writers(key, is_ours ? &row : nullptr)) return {.is_busy = true};
  if (found->kind == key_kind::window_2) found->access = 0;  // So the next bind need not look.
  return {};
}

bool key_table::is_indirect(std::uint32_t key) {
  std::scoped_lock const lock(mutex_);
  auto const found = open_.find(shm::key::index_of(key));
  return found != open_.end() && found->second.is_indirect();
}

bool key_table::has_windows(std::uint32_t region) {
  std::scoped_lock const lock(mutex_);
  return is_bound(region);
}

bool key_table::is_bound(std::uint32_t region) {
  auto each = bound_.lower_bound({region, 0});
  for (; each != bound_.end() && each->first == region; each = bound_.erase(each)) {
    if (row_of(each->second << 8).value() != 0) return true;
  }
  return false;
}

}  // namespace soft
