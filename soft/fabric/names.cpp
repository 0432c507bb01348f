#include "fabric/names.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "os/random.h"
#include "os/spin_lock.h"

namespace soft {
namespace {

namespace files = std::filesystem;

constexpr std::string_view held_suffix = "/held";
constexpr std::string_view lock_suffix = ".lock";
constexpr std::string_view file_prefix = "verbena,";

// A holder locks one byte of its file, and a sweep two. So a name that is being swept does not seem taken.
constexpr off_t holders_bytes = 1;
constexpr off_t sweepers_bytes = 2;

// What this process writes into its files.
std::uint64_t own_token() {
  static std::uint64_t const image = std::uint64_t{random_word()} << 32;
  return image | static_cast<std::uint32_t>(getpid());
}

std::uint64_t token_in(descriptor const &file) {
  std::uint64_t token = 0;
  return pread(file.get(), &token, sizeof token, 0) == sizeof token ? token : 0;
}

descriptor open_lock(std::string const &path, int flags) {
  return descriptor(open(path.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
}

bool is_linked(descriptor const &file) {
  struct stat about{};
  return fstat(file.get(), &about) == 0 && about.st_nlink != 0;
}

bool try_lock(descriptor const &file, off_t bytes) {
  struct flock range{.l_type = F_WRLCK, .l_len = bytes};
  return fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

bool has_holder(descriptor const &file) {
  struct flock range{.l_type = F_WRLCK, .l_len = holders_bytes};
  return fcntl(file.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK &&
         range.l_len == holders_bytes;
}

// A socket's path has little room, so it is named by a hash.
files::path socket_beside(files::path lock) {
  return lock.replace_filename(
      fmt::format("{}{:x}.socket", file_prefix, std::hash<std::string>()(lock.filename())));
}

void remove_files(std::string const &lock) {
  unlink(socket_beside(lock).c_str());
  unlink(lock.c_str());
}

void for_each_lock(std::string const &folder, std::string_view beginning, auto each) {
  std::error_code ignored;
  for (auto const &entry : files::directory_iterator(folder, ignored)) {
    std::string const name = entry.path().filename();
    if (name.starts_with(beginning) && name.ends_with(lock_suffix))
      each(entry.path(), name.substr(beginning.size(), name.size() - beginning.size() - lock_suffix.size()));
  }
}

// Opens a file to those who may write to its folder, and to nobody who may only look into it. Where we may
// not give it the folder's owner or group, we are that owner or the folder passes on its group.
void open_to_members(std::string const &folder, std::string const &path) {
  struct stat about{};
  checked(stat(folder.c_str(), &about), "stat");
  bool const has_group = (about.st_mode & S_IWGRP) != 0;
  if ((about.st_mode & S_IXOTH) == 0 && (has_group || (about.st_mode & S_IXGRP) == 0)) {
    chmod(path.c_str(), 0666);
    return;
  }
  bool const is_groups = lchown(path.c_str(), about.st_uid, about.st_gid) == 0 ||
                         lchown(path.c_str(), static_cast<uid_t>(-1), about.st_gid) == 0;
  chmod(path.c_str(), has_group && is_groups ? 0660 : 0600);
}

descriptor new_socket(int type) {
  return descriptor(checked(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
}

// Calls bind or connect. An abstract name begins with a zero.
int attach_to(decltype(&connect) attach, descriptor const &socket, std::string const &name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  auto const length = offsetof(sockaddr_un, sun_path) + name.copy(address.sun_path, sizeof address.sun_path);
  return attach(socket.get(), reinterpret_cast<sockaddr *>(&address), static_cast<socklen_t>(length));
}

// Programs exit with their objects open, and then no lease ends.
std::atomic<std::string const *> used_folder = nullptr;

[[gnu::destructor]] void remove_own_files() {
  if (used_folder == nullptr) return;
  for_each_lock(*used_folder, file_prefix, [](std::string const &path, auto const &) {
    if (token_in(open_lock(path, O_RDONLY)) == own_token()) remove_files(path);
  });
}

}  // namespace

names::lease &names::lease::operator=(lease other) noexcept {
  std::swap(holder_, other.holder_);
  std::swap(name_, other.name_);
  std::swap(path_, other.path_);
  std::swap(process_, other.process_);
  return *this;
}

names::lease::~lease() {
  if (holder_ && process_ == getpid() && is_linked(holder_)) remove_files(path_);
}

names::names(fabric_name const &fabric)
    : folder_(fabric.folder),
      prefix_(folder_.empty() ? fmt::format("{}verbena/{}/{}/", '\0', geteuid(), fabric.name)
                              : fmt::format("{}{},", file_prefix, fabric.name)) {
  if (folder_.empty()) return;
  if (used_folder == nullptr) used_folder = new std::string(folder_);
  sweep(folder_);
}

void names::sweep(std::string const &folder) {
  for_each_lock(folder, file_prefix, [](std::string const &path, auto const &) {
    if (auto const file = open_lock(path, O_RDWR); try_lock(file, sweepers_bytes) && is_linked(file))
      remove_files(path);
  });
}

std::string names::path_of(std::string_view name) const {
  auto file = fmt::format("{}{}{}", prefix_, name, lock_suffix);
  std::ranges::replace(file, '/', ',');
  return files::path(folder_) / file;
}

names::lease names::claim(std::string_view name) const {
  lease made;
  made.name_ = name;
  if (folder_.empty()) {
    made.holder_ = new_socket(SOCK_DGRAM);
    if (attach_to(bind, made.holder_, fmt::format("{}{}{}", prefix_, name, held_suffix)) == 0) return made;
    if (errno != EADDRINUSE) fail_in("bind");
    return {};
  }
  made.path_ = path_of(name);
  // A sweep has a file for microseconds, unless it is stopped.
  auto const deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  for (backoff waiting; std::chrono::steady_clock::now() < deadline; waiting.pause()) {
    auto file = open_lock(made.path_, O_RDWR | O_CREAT);
    if (!file && errno != EACCES) fail_in("open");
    if (has_holder(file)) break;
    if (!try_lock(file, holders_bytes) || !is_linked(file)) continue;
    made.holder_ = std::move(file);
    made.process_ = getpid();
    open_to_members(folder_, made.path_);
    auto const token = own_token();
    checked(pwrite(made.holder_.get(), &token, sizeof token, 0), "pwrite");
    return made;
  }
  return {};
}

bool names::is_claimed(std::string_view name) const {
  if (!folder_.empty()) return has_holder(open_lock(path_of(name), O_RDONLY));
  return attach_to(connect, new_socket(SOCK_DGRAM), fmt::format("{}{}{}", prefix_, name, held_suffix)) == 0;
}

// Through a descriptor, since the folder's own path may be too long for a socket.
int names::attach_in_folder(decltype(&connect) attach, descriptor const &socket,
                            std::string const &path) const {
  descriptor const folder(checked(open(folder_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC), "open"));
  auto const name =
      fmt::format("/proc/thread-self/fd/{}/{}", folder.get(), files::path(path).filename().string());
  return attach_to(attach, socket, name);
}

descriptor names::listen(lease const &held) const {
  auto listener = new_socket(SOCK_SEQPACKET);
  if (folder_.empty()) {
    if (attach_to(bind, listener, prefix_ + held.name_) != 0) return {};
  } else {
    auto const path = socket_beside(held.path_);
    unlink(path.c_str());
    checked(attach_in_folder(bind, listener, path), "bind");
    open_to_members(folder_, path);
  }
  checked(::listen(listener.get(), SOMAXCONN), "listen");
  return listener;
}

std::optional<names::link> names::admit(descriptor socket) const {
  ucred other{};
  socklen_t size = sizeof other;
  checked(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size), "getsockopt");
  if (folder_.empty() && other.uid != geteuid()) return std::nullopt;
  return link{std::move(socket), other.pid, static_cast<std::uint64_t>(other.pid)};
}

std::optional<names::link> names::dial(std::string_view name) const {
  auto socket = new_socket(SOCK_SEQPACKET);
  if ((folder_.empty() ? attach_to(connect, socket, prefix_ + std::string(name))
                       : attach_in_folder(connect, socket, socket_beside(path_of(name)))) != 0) {
    if (errno != ECONNREFUSED && errno != ENOENT) fail_in("connect");
    return std::nullopt;
  }
  auto dialled = admit(std::move(socket));
  require(dialled.has_value(), EACCES, "another user's process holds the fabric's name {}", name);
  if (!folder_.empty()) dialled->process = token_in(open_lock(path_of(name), O_RDONLY));
  return dialled;
}

std::optional<names::link> names::accept(descriptor const &listener) const {
  while (true) {
    descriptor caller(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!caller && errno == EAGAIN) return std::nullopt;
    checked(caller.get(), "accept4");
    if (auto admitted = admit(std::move(caller))) return admitted;
  }
}

std::vector<std::string> names::list(std::string_view beginning) const {
  std::vector<std::string> rests;
  if (!folder_.empty()) {
    std::string const first = files::path(path_of(beginning)).stem();
    for_each_lock(folder_, first, [&](std::string const &path, std::string rest) {
      std::ranges::replace(rest, ',', '/');
      if (has_holder(open_lock(path, O_RDONLY))) rests.push_back(std::move(rest));
    });
    return rests;
  }
  auto const wanted = fmt::format(" @{}{}", prefix_.substr(1), beginning);
  std::ifstream sockets("/proc/thread-self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    if (auto const at = line.find(wanted); at != std::string::npos && line.ends_with(held_suffix))
      rests.push_back(line.substr(at + wanted.size(), line.size() - at - wanted.size() - held_suffix.size()));
  }
  return rests;
}

std::uint64_t names::digest() const {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat place{.st_ino = network_namespace()};
  if (!folder_.empty()) stat(folder_.c_str(), &place);
  return std::hash<std::string>()(fmt::format("{} {} {} {}", boot, place.st_dev, place.st_ino, prefix_));
}

std::uint64_t network_namespace() {
  struct stat about{};
  stat("/proc/thread-self/ns/net", &about);
  return about.st_ino;
}

bool has_hung_up(descriptor const &socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  return poll(&state, 1, 0) == 1;
}

}  // namespace soft
