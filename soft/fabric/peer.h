#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <vector>

#include "fabric/message.h"
#include "os/event_pipe.h"
#include "os/mapping.h"
#include "shm/segment.h"

namespace soft {

enum class direction { to_peer, from_peer };

// Thrown where a request needs a descriptor that a peer has been asked for.
struct not_yet {};

// A process whose QPs we can reach. This class is ourselves.
class peer {
 public:
  // Where some of its memory lies in our address space, or null if it has to be reached by copy().
  struct place {
    std::byte *bytes = nullptr;
    bool may_change = false;  // its file has been asked for
  };

  peer(shm::segment &mapped, descriptor inbox) : segment(mapped), inbox_(std::move(inbox)) {}
  peer(peer const &) = delete;
  virtual ~peer() = default;

  // The index of a QP number, if it lies in one of this process's blocks.
  std::optional<std::uint32_t> index_of(std::uint32_t number) const;
  // Wakes its service thread. A full inbox has been rung already.
  void ring() const { message().send(inbox_); }
  // Has that thread look at a QP.
  void flag(std::uint32_t queue_pair) const;
  // Sends the event that an armed CQ is due, if it is.
  void wake(std::uint32_t index, shm::completion_queue &queue, bool solicited);
  descriptor &inbox() { return inbox_; }
  // Guards the descriptors through which it is woken and reached.
  std::mutex &mutex() { return mutex_; }

  virtual bool is_self() const { return true; }
  virtual place map(shm::key const &region) { return {reinterpret_cast<std::byte *>(region.address)}; }
  // Moves bytes that cannot be mapped. A write's last ones land last.
  virtual bool copy(direction way, std::span<std::byte> local, std::uint64_t address);
  // Throws not_yet now, if copy() would.
  virtual void prepare_copy() {}
  // Puts an event into one of its completion channels, and tells whether it could.
  virtual bool notify(std::uint32_t channel, event_pipe::event due);

  shm::segment &segment;

 protected:
  std::mutex mutex_;

 private:
  descriptor inbox_;
};

// Another process, and the three ways into its memory: a mapped file, process_vm_readv and process_vm_writev,
// and the memory descriptor that it handed over.
//
// It costs two descriptors: its inbox, whose end tells of its death, and either its memory or the completion
// channel that we used last. Files are closed once they are mapped.
class remote_peer final : private shm::segment, public peer {
 public:
  // What is mapped of its segment from the start. Most processes have no more.
  static constexpr std::size_t first_mapping = 4 * chunk_size;

  using peer::segment;

  // `pid` is as our socket sees it.
  remote_peer(shm::node_id self, pid_t pid, message const &greeting, message::descriptors &handed);

  bool is_self() const override { return false; }
  place map(shm::key const &region) override;
  bool copy(direction way, std::span<std::byte> local, std::uint64_t address) override;
  void prepare_copy() override {
    if (!may_attach_.load(std::memory_order_relaxed)) memory_descriptor();
  }
  bool notify(std::uint32_t channel, event_pipe::event due) override;

  // The answer to a file request, or the memory of a later greeting.
  void take_file(std::uint64_t index, std::uint64_t version, descriptor opened);
  // Gives up the files that it has withdrawn. Our threads may still be copying from them.
  void drop_withdrawn_files(std::vector<mapping> &into);
  void abandon();

  bool has_our_memory = false;  // guarded by the directory

 private:
  using clock = std::chrono::steady_clock;

  struct range {
    auto operator<=>(range const &) const = default;

    std::uint64_t file;
    std::uint64_t version;
    std::uint64_t start;
    std::uint64_t end;
  };
  struct view {
    shm::edition listing;
    mapping memory;
    std::optional<clock::time_point> asked;  // while we wait for the file
  };

  std::byte *map_chunk(std::size_t index) override;
  place map(std::uint32_t file, std::uint64_t offset, std::uint64_t length, std::uint64_t unit);
  static void fill(range const &part, view &seen, descriptor const &opened);
  descriptor open_by_name(shm::file const &described, int flags) const;
  void ask_for(std::uint64_t file, std::uint64_t version, std::optional<clock::time_point> &asked);
  int memory_descriptor();

  shm::node_id self_;
  mapping first_chunks_;
  pid_t thread_ = 0;  // its service thread, which outlives its main one; 0 if we cannot see it
  std::atomic<bool> may_attach_ = false;

  descriptor memory_;
  std::optional<clock::time_point> memory_asked_;
  bool is_memory_refused_ = false;
  descriptor pipe_;
  shm::edition piped_{};
  std::map<range, view> views_;
  std::uint32_t known_withdrawn_ = 0;
};

// Opens a listed file by its descriptor's name in /proc, unless that has come to mean another.
descriptor open_listed(std::string_view process, shm::file const &described, int flags);

}  // namespace soft
