#pragma once

#include <fmt/format.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace soft {

// Anything that a program holds a handle to.
class object {
 public:
  object() = default;
  object(object const &) = delete;
  virtual ~object() = default;

  // Unique in the process, and growing with age.
  std::uint32_t serial() const { return serial_; }
  // What keeps it from being destroyed, if anything does.
  virtual std::optional<std::string> holders() const {
    std::scoped_lock const lock(users_mutex_);
    if (users_.empty()) return std::nullopt;
    std::string list;
    for (auto const &[noun, count] : users_)
      list += fmt::format("{}{} {}(s)", list.empty() ? "" : ", ", count, noun);
    return list;
  }

  virtual bool is_inherited() const = 0;
  virtual bool belongs_to(object const &parent) const = 0;

 private:
  template <class>
  friend class use;

  static inline std::atomic<std::uint32_t> serials_ = 1;
  std::uint32_t const serial_ = serials_++;
  mutable std::mutex users_mutex_;
  std::map<std::string_view, std::uint32_t> users_;
};

// A reference that makes destroying its object fail with EBUSY. May be null.
template <class T>
class use {
 public:
  // `user` says what kind of object holds it.
  use(T *used, std::string_view user) : used_(used), user_(user) {
    if (used_ == nullptr) return;
    std::scoped_lock const lock(used_->users_mutex_);
    ++used_->users_[user_];
  }
  use(use const &) = delete;
  ~use() {
    if (used_ == nullptr) return;
    std::scoped_lock const lock(used_->users_mutex_);
    if (--used_->users_[user_] == 0) used_->users_.erase(user_);
  }

  T *get() const { return used_; }
  T *operator->() const { return used_; }
  T &operator*() const { return *used_; }
  explicit operator bool() const { return used_ != nullptr; }

 private:
  T *used_;
  std::string_view user_;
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
  // Gives how many are left, which is negative if too many were acknowledged.
  std::int64_t acknowledge(std::int64_t events) {
    std::scoped_lock const lock(mutex_);
    count_ = static_cast<std::int32_t>(count_ - events);  // It wraps around, as theirs do.
    changed_.notify_all();
    return count_;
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
