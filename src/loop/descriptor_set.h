#pragma once

#include <verbena/detail/triggers.h>

#include <unordered_map>
#include <vector>

#include "base/file_descriptor.h"
#include "base/process.h"

namespace verbena::detail {

// A loop's one descriptor: an epoll set of what its watchers want, an eventfd for other threads, and an
// alarm.
class descriptor_set {
 public:
  descriptor_set();
  ~descriptor_set();

  int fd() const { return epoll_.get(); }

  void add(watcher &added, reactor &loop, int watched, watcher::interest wanted);
  void remove(watcher &removed);

  // Makes fd() readable. From any thread.
  void wake() const;
  // Makes fd() readable no later than `due`.
  void set_alarm(clock::time_point due);

  // Queues the watchers whose descriptors are ready. With `block`, first sleeps until fd() is readable.
  void collect(list<job> &ready, bool block);

 private:
  int update(int watched, int operation);

  process_mark mark_;
  file_descriptor epoll_;
  file_descriptor eventfd_;
  file_descriptor alarm_;
  clock::time_point alarm_due_ = clock::time_point::max();
  std::unordered_map<int, std::vector<watcher *>> watchers_;
};

}  // namespace verbena::detail
