#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>

#include "os/descriptor.h"
#include "os/mapping.h"
#include "shared/layout.h"

namespace soft {

enum class direction { to_peer, from_peer };

// A process whose QPs we can reach, ourselves included, and the three ways into its memory: a mapped
// file, process_vm_readv and process_vm_writev, and the memory descriptor that it handed over.
class peer {
 public:
  struct credentials {
    descriptor segment;
    descriptor descriptors;  // its /proc/self/fd
    descriptor memory;       // its /proc/self/mem
  };

  explicit peer(shared::segment &own);
  peer(pid_t pid, credentials handed);

  shared::segment &segment() const { return *segment_; }
  bool is_self() const { return is_self_; }

  // The index of a QP number, if it lies in one of this process's blocks.
  std::optional<std::uint32_t> index_of(std::uint32_t number) const;

  // Where the key's first byte is in our address space, or null if it has to be reached by copy(). An
  // indirect key has neither an address nor a file.
  [[gnu::always_inline]] std::byte *map(shared::key const &key) {
    if (is_self_) return reinterpret_cast<std::byte *>(key.address);
    if (key.file == 0) return nullptr;
    auto const &seen = views_[key.file];
    // Acquire pairs with the store in open().
    if (seen.generation.load(std::memory_order_acquire) != segment_->files[key.file].generation.load())
      open(key.file);
    return seen.data == nullptr ? nullptr : seen.data + key.file_offset;
  }

  // Moves the bytes of `local` by system call. A write's last bytes land last.
  bool copy(direction way, std::span<iovec const> local, std::uint64_t address, std::size_t length);

  // Puts an event into one of its completion channels, and tells whether it could.
  bool notify(std::uint32_t channel, std::uint32_t serial);

  // Lets go of the files that it has withdrawn, so that their memory can be freed.
  void drop_withdrawn_files();

  void abandon();

 private:
  struct view {
    std::atomic<std::uint32_t> generation;
    std::byte *data;
  };
  struct opened_file {
    mapping memory;
    descriptor pipe;
  };

  void open(std::uint32_t file);
  bool copy_by_descriptor(direction way, std::span<iovec const> local, std::span<iovec const> remote) const;

  pid_t pid_ = 0;
  credentials handed_;
  mapping segment_memory_;
  shared::segment *segment_;
  bool is_self_;
  std::atomic<bool> may_attach_ = false;
  sparse_table<view> views_{shared::max_files};

  std::mutex mutex_;
  std::unordered_map<std::uint32_t, opened_file> opened_;
  std::uint32_t known_withdrawn_ = 0;
};

}  // namespace soft
