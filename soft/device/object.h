#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace soft {

// Anything that a program holds a handle to.
class object {
 public:
  object() = default;
  object(object const &) = delete;
  virtual ~object() = default;

  // Unique in the process, and growing with age.
  std::uint32_t serial() const { return serial_; }
  virtual bool is_in_use() const { return users_ != 0; }

  virtual bool is_inherited() const = 0;
  virtual bool belongs_to(object const &parent) const = 0;

 private:
  template <class>
  friend class use;

  static inline std::atomic<std::uint32_t> serials_ = 1;
  std::uint32_t const serial_ = serials_++;
  std::atomic<std::uint32_t> users_ = 0;
};

// A reference that makes destroying its object fail with EBUSY. May be null.
template <class T>
class use {
 public:
  explicit use(T *used) : used_(used) {
    if (used_ != nullptr) ++used_->users_;
  }
  explicit use(T &used) : use(&used) {}
  use(use const &) = delete;
  ~use() {
    if (used_ != nullptr) --used_->users_;
  }

  T *get() const { return used_; }
  T *operator->() const { return used_; }
  T &operator*() const { return *used_; }
  explicit operator bool() const { return used_ != nullptr; }

 private:
  T *used_;
};

// A handle with room for its extended form, which begins with the same fields.
template <class Plain, class Extended>
struct extensible : Plain {
  Extended *extended() { return reinterpret_cast<Extended *>(static_cast<Plain *>(this)); }

  alignas(Extended) std::array<std::byte, sizeof(Extended) - sizeof(Plain)> extension{};
};

// The events that a program has read and not yet acknowledged. Destroying their object waits for them.
// As in libibverbs, it waits for the two counts to be equal, so too many acknowledgements hang it too.
class unacknowledged {
 public:
  void add() {
    std::scoped_lock const lock(mutex_);
    ++count_;
  }
  void acknowledge(std::int64_t events) {
    std::scoped_lock const lock(mutex_);
    count_ = static_cast<std::int32_t>(count_ - events);  // It wraps around, as theirs do.
    changed_.notify_all();
  }
  void wait_for_none() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return count_ == 0; });
  }
  // Gives how many are left when the time is up, which is negative if too many were acknowledged.
  std::int64_t wait_for_none(std::chrono::milliseconds limit) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, limit, [&] { return count_ == 0; });
    return count_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t count_ = 0;
};

}  // namespace soft
