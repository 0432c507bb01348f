#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <span>

#include "hidden_name.h"

// The two files of a copy. Every failure is a std::runtime_error that names the file.
namespace cli::cp {

class descriptor {
 public:
  explicit descriptor(int fd) : fd_(fd) {}
  descriptor(descriptor const &) = delete;
  ~descriptor() { close(fd_); }

  operator int() const { return fd_; }

 private:
  int fd_;
};

// A regular file, read once from start to end.
class source {
 public:
  explicit source(std::filesystem::path path);

  std::filesystem::path const &path() const { return path_; }
  std::uint64_t size() const { return static_cast<std::uint64_t>(at_start_.st_size); }

  // Fills all of it.
  void read(std::span<std::byte> into);
  // After the last read: throws if the file has changed meanwhile.
  void check_unchanged();

 private:
  [[noreturn]] void complain_of_change() const;

  std::filesystem::path path_;
  descriptor file_;
  struct stat at_start_{};
};

// A file that has no name until it is whole, so the kernel frees it however this process ends. Where the file
// system cannot hold such a file, it has a hidden name meanwhile.
class destination {
 public:
  destination(std::filesystem::path path, bool may_replace);

  std::filesystem::path const &path() const { return path_; }

  // Throws if the file system has no room for so many bytes.
  void check_room(std::uint64_t size) const;
  void write(std::span<std::byte const> bytes);
  // Gets the bytes to the disk, and then gives the file its name.
  void publish();

 private:
  int check_and_create();

  std::filesystem::path path_;
  std::filesystem::path folder_;
  bool may_replace_;
  hidden_name hidden_;
  bool is_hidden_ = false;
  descriptor file_;
};

}  // namespace cli::cp
