#include "fabric/directory.h"

#include <sys/epoll.h>

#include <array>
#include <cstdio>
#include <span>

namespace soft {
namespace {

std::string block_name(std::uint32_t block) { return "qp/" + std::to_string(block); }

// Empties a link of its rings, and tells whether it is still open.
bool drain(descriptor const &socket) {
  for (char byte = 0;;) {
    auto const size = recv(socket.get(), &byte, 1, 0);
    if (size <= 0) return size < 0 && errno == EAGAIN;
  }
}

}  // namespace

directory::directory(names const &fabric, identity const &self, descriptor const &segment_file,
                     shared::segment &segment)
    : fabric_(fabric),
      identity_(self),
      segment_file_(segment_file),
      self_(std::make_shared<peer>(segment)),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC))) {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends));
  own_inlet_ = descriptor(ends[0]);
  own_doorbell_ = std::make_shared<doorbell>(descriptor(ends[1]));
  watch(own_inlet_, EPOLLIN);
}

// Edge-triggered, so that a link which finds us out of descriptors does not make the thread spin.
void directory::watch(descriptor const &socket, std::uint32_t events) {
  epoll_event event{.events = events | EPOLLET, .data = {.fd = socket.get()}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event));
}

void directory::forget(descriptor const &socket) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
}

std::uint32_t directory::number_of(std::uint32_t index) {
  std::scoped_lock const lock(mutex_);
  auto &block = self_->segment().blocks[index / shared::block_size];
  // A random start keeps a new process from inheriting a dead one's numbers. The first block holds the
  // special QPs, and the last the multicast number.
  constexpr auto usable = shared::block_count - 2;
  auto const start = block == 0 ? random_word() % usable : 0;
  for (std::uint32_t step = 0; block == 0; ++step) {
    require(step < usable, ENOMEM);
    auto const candidate = 1 + (start + step) % usable;
    auto listener = fabric_.claim(block_name(candidate), SOCK_SEQPACKET);
    if (!listener) continue;
    checked(listen(listener.get(), SOMAXCONN));
    watch(listener, EPOLLIN);
    listeners_.push_back(std::move(listener));
    block = candidate;
  }
  return block * shared::block_size + index % shared::block_size;
}

contact *directory::dial(std::uint32_t number, greeting::kind purpose) {
  std::pair const key{number / shared::block_size, purpose};
  if (auto const known = outlets_.find(key); known != outlets_.end()) {
    auto &outlet = known->second;
    if ((outlet.host && outlet.host->segment().is_alive()) || !has_hung_up(outlet.bell->socket()))
      return &outlet;
    forget(outlet.bell->socket());
    outlets_.erase(known);
  }
  auto link = fabric_.dial(block_name(key.first), SOCK_SEQPACKET);
  if (!link) return nullptr;
  require(same_user(link).has_value(), EACCES);
  // Watched first: once we have greeted it, the peer takes the link's end for our death.
  watch(link, 0);
  if (!send_greeting(link, purpose, identity_.id(), segment_file_)) return nullptr;
  return &(outlets_[key] = {std::make_shared<doorbell>(std::move(link)), nullptr,
                            std::chrono::steady_clock::now()});
}

std::shared_ptr<doorbell> directory::introduce(std::uint32_t number) {
  if (self_->index_of(number)) return own_doorbell_;
  std::scoped_lock const lock(mutex_);
  auto const *outlet = dial(number, greeting::kind::connection);
  return outlet == nullptr ? nullptr : outlet->bell;
}

contact directory::enquire(std::uint32_t number) {
  if (self_->index_of(number)) return {own_doorbell_, self_};
  std::scoped_lock const lock(mutex_);
  auto *outlet = dial(number, greeting::kind::enquiry);
  if (outlet == nullptr) return {};
  if (outlet->host) return *outlet;
  if (auto answer = receive_greeting(outlet->bell->socket())) {
    outlet->host = std::make_shared<peer>(0, std::move(answer->credentials));
    drain(outlet->bell->socket());
  }
  return *outlet;
}

route directory::find(std::uint32_t number) {
  if (auto const index = self_->index_of(number)) return {self_, *index};
  uncancellable const here;
  std::scoped_lock const lock(mutex_);
  if (auto found = search(number); found.host) return found;
  admit();
  return search(number);
}

route directory::search(std::uint32_t number) {
  for (auto const &[id, known] : peers_) {
    if (auto const index = known->index_of(number); index && known->segment().is_alive())
      return {known, *index};
  }
  return {};
}

void directory::admit() {
  for (auto const &listener : listeners_) {
    while (descriptor link{accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
      auto const caller = same_user(link);
      if (!caller) continue;
      watch(link, EPOLLIN);
      int const fd = link.get();
      inlets_.emplace(fd, inlet{std::move(link), caller->pid});
    }
  }
  for (auto link = inlets_.begin(); link != inlets_.end();) {
    if (link->second.node != 0 || greet(link->second)) {
      ++link;
    } else {
      forget(link->second.socket);
      link = inlets_.erase(link);
    }
  }
}

// Tells whether the link is worth keeping.
bool directory::greet(inlet &link) {
  try {
    auto received = receive_greeting(link.socket);
    if (!received) return true;
    if (received->purpose == greeting::kind::enquiry) {
      send_greeting(link.socket, greeting::kind::answer, identity_.id(), segment_file_);
    } else if (!peers_.contains(received->node)) {
      peers_.emplace(received->node, std::make_shared<peer>(link.pid, std::move(received->credentials)));
    }
    link.node = received->node;
    return true;
  } catch (failure const &refusal) {
    if (refusal.code == EPROTO) {
      std::fprintf(stderr, "verbena: refused process %d, which runs another version of the soft device\n",
                   link.pid);
    }
    return false;
  }
}

void directory::ring_all() {
  std::scoped_lock const lock(mutex_);
  own_doorbell_->ring();
  for (auto const &[key, outlet] : outlets_) outlet.bell->ring();
}

std::vector<shared::node_id> directory::wait(int milliseconds) {
  std::array<epoll_event, 64> events{};
  auto const count = epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds);
  std::vector<shared::node_id> departed;
  if (count <= 0) return departed;
  std::scoped_lock const lock(mutex_);
  for (auto const &event : std::span(events).first(static_cast<std::size_t>(count)))
    hear(event.data.fd, departed);
  return departed;
}

void directory::hear(int fd, std::vector<shared::node_id> &departed) {
  if (fd == own_inlet_.get()) {
    drain(own_inlet_);
    return;
  }
  auto link = inlets_.find(fd);
  if (link == inlets_.end() || link->second.node == 0) {
    admit();
    link = inlets_.find(fd);
  }
  if (link == inlets_.end()) {
    std::erase_if(outlets_, [&](auto const &outlet) {
      auto const &socket = outlet.second.bell->socket();
      bool const gone = socket.get() == fd && has_hung_up(socket);
      if (gone) forget(socket);
      return gone;
    });
    return;
  }
  auto const node = link->second.node;
  if (node == 0) return;
  if (drain(link->second.socket)) {
    if (auto const known = peers_.find(node); known != peers_.end()) known->second->drop_withdrawn_files();
    return;
  }
  forget(link->second.socket);
  inlets_.erase(link);
  peers_.erase(node);
  departed.push_back(node);
}

void directory::abandon() {
  epoll_ = descriptor();
  own_inlet_ = descriptor();
  own_doorbell_->socket() = descriptor();
  listeners_.clear();
  inlets_.clear();
  for (auto const &[key, outlet] : outlets_) outlet.bell->socket() = descriptor();
  for (auto const &[id, known] : peers_) known->abandon();
}

}  // namespace soft
