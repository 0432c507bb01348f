#include "fabric/peer.h"

#include <sys/stat.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>

namespace soft {

std::optional<std::uint32_t> peer::index_of(std::uint32_t number) const {
  auto const &blocks = segment.head().blocks;
  auto const *found = std::find(blocks.begin(), blocks.end(), number / shm::block_size);
  if (found == blocks.end() || number < shm::block_size) return std::nullopt;
  return static_cast<std::uint32_t>(found - blocks.begin()) * shm::block_size + number % shm::block_size;
}

void peer::flag(std::uint32_t queue_pair) const {
  segment.head().flagged_queue_pairs.add(queue_pair);
  ring();
}

// The event comes first. Were we stopped between a disarming and its event, no other initiator would send
// one. So two initiators may now and then both answer one arming, which verbs allows.
void peer::wake(std::uint32_t index, shm::completion_queue &queue, bool solicited) {
  auto const arming = queue.arming.load();
  if (!shm::completion_queue::is_woken(arming, solicited)) return;
  if (auto const channel = queue.channel.load(); channel != 0 && !notify(channel, {queue.serial, arming})) {
    queue.event_owed = true;
    segment.head().flagged_completion_queues.add(index);
    ring();
  }
  queue.disarm(arming);
}

bool peer::notify(std::uint32_t channel, event_pipe::event due) {
  std::scoped_lock const lock(mutex_);
  auto const listed = segment.find(&shm::header::files, channel)->read();
  return listed && listed->is_pipe && event_pipe::push(listed->number, due);
}

// For an on-demand region that starts at address 0.
bool peer::copy(direction way, std::span<std::byte> local, std::uint64_t address) {
  auto *const remote = reinterpret_cast<std::byte *>(address);
  std::memmove(way == direction::to_peer ? remote : local.data(),
               way == direction::to_peer ? local.data() : remote, local.size());
  return true;
}

descriptor open_listed(std::string_view process, shm::file const &described, int flags) {
  descriptor const path(
      open(fmt::format("/proc/{}/fd/{}", process, described.number).c_str(), O_PATH | O_CLOEXEC));
  struct stat about{};
  if (fstat(path.get(), &about) != 0 || about.st_dev != described.device || about.st_ino != described.inode)
    return {};
  return reopen(path.get(), flags);
}

remote_peer::remote_peer(shm::node_id self, pid_t pid, message const &greeting, message::descriptors &handed)
    : peer(*this, std::move(handed[1])),
      self_(self),
      first_chunks_(mapping::of_file(handed[0].get(), 0, first_mapping, true)) {
  for (std::size_t index = 0; index < first_mapping / chunk_size; ++index)
    add_chunk(index, first_chunks_.data() + index * chunk_size);
  if (pid != greeting.pid) return;
  thread_ = static_cast<pid_t>(head().epoch & FUTEX_TID_MASK);
  shm::node_id id = 0;
  iovec const local{&id, sizeof id};
  iovec const remote{reinterpret_cast<void *>(greeting.header + offsetof(shm::header, id)), sizeof id};
  may_attach_ = process_vm_readv(thread_, &local, 1, &remote, 1, 0) == sizeof id && id == greeting.sender;
}

// Yama guards attaching, not this. It needs no help from the owner, which may be stopped.
descriptor remote_peer::open_by_name(shm::file const &described, int flags) const {
  return thread_ != 0 ? open_listed(std::to_string(thread_), described, flags) : descriptor();
}

// Again now and then, since a full inbox loses a request or its answer.
void remote_peer::ask_for(std::uint64_t file, std::uint64_t version,
                          std::optional<clock::time_point> &asked) {
  auto const now = clock::now();
  if (asked && now < *asked + std::chrono::milliseconds(100)) return;
  asked = now;
  message{.what = message::kind::file_request, .sender = self_, .file = file, .file_version = version}.send(
      inbox());
}

void remote_peer::fill(range const &part, view &seen, descriptor const &opened) {
  seen.asked.reset();
  if (!opened) return;
  bool const writable = (fcntl(opened.get(), F_GETFL) & O_ACCMODE) == O_RDWR;
  try {
    seen.memory = mapping::of_file(opened.get(), part.start, part.end - part.start, writable);
  } catch (failure const &) {  // NOLINT(bugprone-empty-catch): copies go by system call instead.
  }
}

// Maps whole units, so that neighbouring regions share a mapping, and a large file costs only what is used.
peer::place remote_peer::map(std::uint32_t file, std::uint64_t offset, std::uint64_t length,
                             std::uint64_t unit) {
  auto *const row = find(&shm::header::files, file);
  auto const listed = row != nullptr ? row->read() : std::nullopt;
  if (!listed || listed->is_pipe) return {nullptr, true};
  unit = std::max<std::uint64_t>(unit, listed->page_size);
  range const wanted{file, listed->version, offset / unit * unit, (offset + length + unit - 1) / unit * unit};
  std::scoped_lock const lock(mutex_);
  auto found = views_.upper_bound({file, wanted.version, wanted.start, UINT64_MAX});
  if (found == views_.begin() || (--found)->first < range{file, wanted.version} ||
      found->first.end < wanted.end) {
    uncancellable const here;
    found = views_.try_emplace(wanted, view{*listed}).first;
    auto const opened = open_by_name(*listed, listed->writable ? O_RDWR : O_RDONLY);
    opened ? fill(wanted, found->second, opened) : ask_for(file, wanted.version, found->second.asked);
  }
  auto &[part, seen] = *found;
  if (seen.asked) ask_for(file, part.version, seen.asked);
  return {seen.memory.data() != nullptr ? seen.memory.data() + (offset - part.start) : nullptr,
          seen.asked.has_value()};
}

peer::place remote_peer::map(shm::key const &region) {
  constexpr std::uint64_t unit = 2 << 20;
  return region.file != 0 ? map(region.file, region.file_offset, region.length, unit) : place();
}

std::byte *remote_peer::map_chunk(std::size_t index) {
  auto const found = map(0, index * chunk_size, chunk_size, chunk_size);
  if (found.may_change) throw not_yet();
  require(found.bytes != nullptr, ENOMEM,
          "the peer's queues cannot be mapped; see `ulimit -v` and `ulimit -n`");
  return found.bytes;
}

void remote_peer::take_file(std::uint64_t index, std::uint64_t version, descriptor opened) {
  std::scoped_lock const lock(mutex_);
  if (index == message::memory_file) {
    if (may_attach_ || memory_) return;
    is_memory_refused_ = !opened;
    memory_ = std::move(opened);
    pipe_ = descriptor();
    return;
  }
  for (auto each = views_.lower_bound({index, version}); each != views_.lower_bound({index, version + 1});
       ++each) {
    if (each->second.asked) fill(each->first, each->second, opened);
  }
}

void remote_peer::drop_withdrawn_files(std::vector<mapping> &into) {
  auto const withdrawn = head().files_withdrawn.load();
  if (std::exchange(known_withdrawn_, withdrawn) == withdrawn) return;
  std::scoped_lock const lock(mutex_);
  if (pipe_ && !piped_.stands()) pipe_ = descriptor();
  for (auto each = views_.begin(); each != views_.end();) {
    if (each->second.listing.stands()) {
      ++each;
    } else {
      into.push_back(std::move(each->second.memory));
      each = views_.erase(each);
    }
  }
}

bool remote_peer::notify(std::uint32_t channel, event_pipe::event due) try {
  auto const listed = find(&shm::header::files, channel)->read();
  if (!listed || !listed->is_pipe) return false;
  std::scoped_lock const lock(mutex_);
  if (pipe_ && piped_.row == listed->row && piped_.stands()) return event_pipe::push(pipe_.get(), due);
  uncancellable const here;
  auto opened = open_by_name(*listed, event_pipe::device_flags);
  if (!opened || !event_pipe::push(opened.get(), due)) return false;
  piped_ = *listed;
  if (!memory_) pipe_ = std::move(opened);
  return true;
} catch (not_yet const &) {
  return false;
} catch (failure const &) {
  return false;
}

int remote_peer::memory_descriptor() {
  std::scoped_lock const lock(mutex_);
  if (memory_ || is_memory_refused_) return memory_.get();
  ask_for(message::memory_file, 0, memory_asked_);
  throw not_yet();
}

bool remote_peer::copy(direction way, std::span<std::byte> local, std::uint64_t address) {
  // A dead thread's id may be somebody else's by now.
  if (!head().is_alive()) return false;
  std::size_t const last = way == direction::to_peer && local.size() > 8 ? 8 : 0;
  std::array const parts{local.first(local.size() - last), local.last(last)};
  if (may_attach_.load(std::memory_order_relaxed)) {
    iovec const near{local.data(), local.size()};
    std::array const far{iovec{reinterpret_cast<void *>(address), parts[0].size()},
                         iovec{reinterpret_cast<void *>(address + parts[0].size()), last}};
    auto *const move = way == direction::to_peer ? process_vm_writev : process_vm_readv;
    auto const moved = move(thread_, &near, 1, far.data(), last == 0 ? 1 : 2, 0);
    if (moved >= 0 || (errno != EPERM && errno != ENOSYS && errno != EACCES))
      return std::cmp_equal(moved, local.size());
    may_attach_ = false;
  }
  uncancellable const here;
  int const memory = memory_descriptor();
  return std::ranges::all_of(parts, [&](std::span<std::byte> part) {
    auto const far = static_cast<off_t>(std::exchange(address, address + part.size()));
    return part.empty() ||
           std::cmp_equal(way == direction::to_peer ? pwrite(memory, part.data(), part.size(), far)
                                                    : pread(memory, part.data(), part.size(), far),
                          part.size());
  });
}

void remote_peer::abandon() {
  inbox() = descriptor();
  memory_ = descriptor();
  pipe_ = descriptor();
}

}  // namespace soft
