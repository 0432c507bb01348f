#include "fabric/peer.h"

#include <algorithm>
#include <array>
#include <string>

#include "memory/copy.h"
#include "os/event_pipe.h"
#include "os/uncancellable.h"

namespace soft {

peer::peer(shared::segment &own) : segment_(&own), is_self_(true) {}

// A process in another PID namespace shows as pid 0.
peer::peer(pid_t pid, credentials handed)
    : pid_(pid),
      handed_(std::move(handed)),
      segment_memory_(mapping::of_file(handed_.segment.get(), 0, shared::segment_size, true)),
      segment_(reinterpret_cast<shared::segment *>(segment_memory_.data())),
      is_self_(false),
      may_attach_(pid != 0) {
  handed_.segment = descriptor();
}

std::optional<std::uint32_t> peer::index_of(std::uint32_t number) const {
  auto const &blocks = segment_->blocks;
  auto const *found = std::find(blocks.begin(), blocks.end(), number / shared::block_size);
  if (found == blocks.end() || number < shared::block_size) return std::nullopt;
  return static_cast<std::uint32_t>(found - blocks.begin()) * shared::block_size +
         number % shared::block_size;
}

// Yama guards attaching, not opening through /proc/PID/fd, so this needs no help from the owner.
void peer::open(std::uint32_t file) {
  uncancellable const here;
  std::scoped_lock const lock(mutex_);
  auto &described = segment_->files[file];
  auto &seen = views_[file];
  auto const generation = described.generation.load();
  if (seen.generation == generation) return;
  described.opened = true;

  bool const is_pipe = described.window_size == 0;
  int const memory_flags = described.writable ? O_RDWR : O_RDONLY;
  descriptor opened(openat(handed_.descriptors.get(), std::to_string(described.number).c_str(),
                           (is_pipe ? event_pipe::device_flags : memory_flags) | O_CLOEXEC));
  opened_file kept;
  if (is_pipe) {
    kept.pipe = std::move(opened);
  } else if (opened) {
    try {
      kept.memory =
          mapping::of_file(opened.get(), described.window_offset, described.window_size, described.writable);
    } catch (failure const &) {
      kept.memory = mapping();  // Copies go by system call instead.
    }
  }
  seen.data = kept.memory.data();
  opened_[file] = std::move(kept);
  seen.generation = generation;
}

bool peer::notify(std::uint32_t channel, std::uint32_t serial) {
  if (is_self_) return event_pipe::push(segment_->files[channel].number, serial);
  if (!handed_.descriptors) return false;
  open(channel);
  std::scoped_lock const lock(mutex_);
  auto const &pipe = opened_[channel].pipe;
  return pipe && event_pipe::push(pipe.get(), serial);
}

void peer::drop_withdrawn_files() {
  std::scoped_lock const lock(mutex_);
  auto const withdrawn = segment_->files_withdrawn.load();
  if (std::exchange(known_withdrawn_, withdrawn) == withdrawn) return;
  std::erase_if(opened_, [&](auto const &entry) {
    return views_[entry.first].generation != segment_->files[entry.first].generation;
  });
}

bool peer::copy(direction way, std::span<iovec const> local, std::uint64_t address, std::size_t length) {
  if (is_self_) {  // An on-demand region that starts at address 0.
    auto *bytes = reinterpret_cast<std::byte *>(address);
    way == direction::to_peer ? pack(bytes, local) : unpack(bytes, local);
    return true;
  }
  std::size_t const last = way == direction::to_peer && length > 8 ? 8 : 0;
  std::array const parts{iovec{reinterpret_cast<void *>(address), length - last},
                         iovec{reinterpret_cast<void *>(address + length - last), last}};
  auto const remote = std::span(parts).first(last == 0 ? 1 : 2);
  if (may_attach_.load(std::memory_order_relaxed)) {
    auto *const move = way == direction::to_peer ? process_vm_writev : process_vm_readv;
    auto const moved = move(pid_, local.data(), local.size(), remote.data(), remote.size(), 0);
    // ESRCH says only that the main thread has ended. The others may live on, or be about to die.
    if (moved >= 0 || (errno != EPERM && errno != ENOSYS && errno != EACCES && errno != ESRCH))
      return std::cmp_equal(moved, length);
    may_attach_ = false;
  }
  return copy_by_descriptor(way, local, remote);
}

// The kernel copies through a page of its own here, one call for each piece, so order needs no care
// beyond keeping the parts apart.
bool peer::copy_by_descriptor(direction way, std::span<iovec const> local,
                              std::span<iovec const> remote) const {
  uncancellable const here;
  std::size_t used = 0;
  for (auto const &part : remote) {
    for (std::size_t done = 0; done < part.iov_len;) {
      auto *near = static_cast<std::byte *>(local.front().iov_base) + used;
      auto const far = reinterpret_cast<off_t>(part.iov_base) + static_cast<off_t>(done);
      auto const count = std::min(part.iov_len - done, local.front().iov_len - used);
      int const fd = handed_.memory.get();
      auto const moved =
          way == direction::to_peer ? pwrite(fd, near, count, far) : pread(fd, near, count, far);
      if (!std::cmp_equal(moved, count)) return false;
      done += count;
      used += count;
      if (used == local.front().iov_len) {
        local = local.subspan(1);
        used = 0;
      }
    }
  }
  return true;
}

void peer::abandon() { handed_ = {}; }

}  // namespace soft
