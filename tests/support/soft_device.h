#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>
#include <verbena_soft.h>

#include <span>
#include <stdexcept>
#include <string>

namespace support {

// Changes the soft device's behaviour in this process; verbena_soft.h lists the commands.
inline int soft_control(char const *command, char const *argument) {
  auto *control = reinterpret_cast<verbena_soft_control_fn *>(dlsym(RTLD_DEFAULT, "verbena_soft_control"));
  if (control == nullptr) throw std::runtime_error("this test needs the soft device: use `verbena run`");
  int const result = control(command, argument);
  if (result < 0) throw std::invalid_argument(std::string("the device refused ") + command + ' ' + argument);
  return result;
}

// A fault, such as "drop-link" or "fail=ibv_reg_mr:2". Its end clears every fault of its kind.
class soft_fault {
 public:
  explicit soft_fault(std::string const &text) : kind_(text.substr(0, text.find_first_of("=@"))) {
    kind_.erase(0, kind_.find(':') + 1);
    soft_control("fault", text.c_str());
  }
  soft_fault(soft_fault const &) = delete;
  ~soft_fault() { EXPECT_NO_THROW(soft_control("clear", kind_.c_str())); }

 private:
  std::string kind_;
};

// How many verbs objects this process has made, plus how many it has destroyed.
inline int soft_object_changes() {
  return soft_control("count", "made") + soft_control("count", "destroyed");
}

// Sets the locked-memory limit so that this much more can be pinned, whatever the queues so far have taken.
inline void soft_pinning_room(std::size_t bytes) {
  auto const pinned = static_cast<std::size_t>(soft_control("count", "pinned-pages")) *
                      static_cast<std::size_t>(getpagesize());
  soft_control("limit", ("pinned_bytes=" + std::to_string(pinned + bytes)).c_str());
}

// A GPU's memory. Register `pointer()`, which faults when the CPU touches it, or `fd` as a dma-buf.
class soft_device_memory {
 public:
  explicit soft_device_memory(std::size_t size) : size_(size) {
    if (ftruncate(fd, static_cast<off_t>(size)) != 0 || pointer_ == MAP_FAILED || contents_ == MAP_FAILED)
      throw std::runtime_error("cannot make device memory");
  }
  soft_device_memory(soft_device_memory const &) = delete;
  ~soft_device_memory() {
    munmap(pointer_, size_);
    munmap(contents_, size_);
    close(fd);
  }

  std::byte *pointer() const { return static_cast<std::byte *>(pointer_); }
  // The same bytes, for the test to fill and check.
  std::span<std::byte> contents() const { return {static_cast<std::byte *>(contents_), size_}; }

  int const fd = memfd_create(VERBENA_SOFT_DEVICE_MEMORY, MFD_CLOEXEC);

 private:
  std::size_t size_;
  void *pointer_ = mmap(nullptr, size_, PROT_NONE, MAP_SHARED, fd, 0);
  void *contents_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
};

}  // namespace support
