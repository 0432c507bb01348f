#include "files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/statvfs.h>

#include <cstdio>
#include <system_error>

#include "terminal.h"

namespace cli::cp {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(std::string_view what, fs::path const &path, int number = errno) {
  throw std::system_error(number, std::generic_category(), fmt::format("cannot {} {}", what, path.string()));
}

template <class Result>
Result checked(Result result, std::string_view what, fs::path const &path) {
  if (result < 0) cannot(what, path);
  return result;
}

std::runtime_error name_is_taken(fs::path const &path) {
  return std::runtime_error(fmt::format("{} exists: give the receiver --force to replace it", path.string()));
}

}  // namespace

// Without O_NONBLOCK, opening a FIFO would wait.
source::source(fs::path path)
    : path_(std::move(path)),
      file_(checked(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), "open", path_)) {
  checked(fstat(file_, &at_start_), "examine", path_);
  if (!S_ISREG(at_start_.st_mode))
    throw std::runtime_error(fmt::format("{} is not a regular file", path_.string()));
}

void source::read(std::span<std::byte> into) {
  while (!into.empty()) {
    auto const count = checked(::read(file_, into.data(), into.size()), "read", path_);
    if (count == 0) complain_of_change();
    into = into.subspan(static_cast<std::size_t>(count));
  }
}

void source::check_unchanged() {
  struct stat now{};
  checked(fstat(file_, &now), "examine", path_);
  char beyond = 0;
  if (now.st_mtim.tv_sec != at_start_.st_mtim.tv_sec || now.st_mtim.tv_nsec != at_start_.st_mtim.tv_nsec ||
      ::read(file_, &beyond, 1) != 0) {
    complain_of_change();
  }
}

void source::complain_of_change() const {
  throw std::runtime_error(fmt::format("{} changed while it was being sent", path_.string()));
}

destination::destination(fs::path path, bool may_replace)
    : path_(std::move(path)),
      folder_(path_.has_parent_path() ? path_.parent_path() : "."),
      may_replace_(may_replace),
      hidden_(folder_),
      file_(check_and_create()) {}

int destination::check_and_create() {
  mode_t mode = 0666;
  if (struct stat there{}; lstat(path_.c_str(), &there) == 0) {
    if (!S_ISREG(there.st_mode))
      throw std::runtime_error(
          fmt::format("{} is not a regular file: give the new file's whole path", path_.string()));
    if (!may_replace_) throw name_is_taken(path_);
    mode = there.st_mode & 0777;  // A private file stays private.
  } else if (errno != ENOENT) {
    cannot("create", path_);
  }
  int made = open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  is_hidden_ = made < 0 && errno == EOPNOTSUPP;
  if (is_hidden_) made = open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  return checked(made, "create", path_);
}

void destination::check_room(std::uint64_t size) const {
  struct statvfs disk{};
  checked(fstatvfs(file_, &disk), "examine the disk of", path_);
  std::uint64_t const room = disk.f_bavail * disk.f_frsize;
  // One without a limit has no blocks.
  if (disk.f_blocks != 0 && size > room)
    cannot(fmt::format("fit {} into the {} that are free for", size_text(size), size_text(room)), path_,
           ENOSPC);
}

void destination::write(std::span<std::byte const> bytes) {
  while (!bytes.empty())
    bytes = bytes.subspan(
        static_cast<std::size_t>(checked(::write(file_, bytes.data(), bytes.size()), "write", path_)));
}

void destination::publish() {
  checked(fsync(file_), "write", path_);
  auto const link_as = [opened = fmt::format("/proc/self/fd/{}", int{file_})](char const *name) {
    return linkat(AT_FDCWD, opened.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW);
  };
  if (may_replace_) {
    // Linux cannot link over a name.
    if (!is_hidden_) checked(link_as(hidden_.c_str()), "create", path_);
    checked(rename(hidden_.c_str(), path_.c_str()), "replace", path_);
  } else {
    // FAT has no links, and NFS no such renaming.
    bool const is_renamed =
        is_hidden_ && renameat2(AT_FDCWD, hidden_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0;
    if (!is_renamed && link_as(path_.c_str()) != 0) {
      if (errno == EEXIST) throw name_is_taken(path_);
      cannot("create", path_);
    }
  }
  // The file is there even if its folder may not be read, and so not synced.
  fsync(descriptor(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
}

}  // namespace cli::cp
