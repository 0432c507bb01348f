#include "fabric/directory.h"

#include <sys/epoll.h>

#include "os/random.h"

namespace soft {
namespace {

// A process that was stopped before we first asked must not hold up datagrams to the others for ever.
constexpr std::chrono::seconds longest_enquiry{1};
constexpr int shortage_pause_ms = 10;
// In epoll's events, where a peer's inbox has its node and every link 0.
constexpr shm::node_id id_of_inbox = 1;

std::string block_name(std::uint32_t block) { return "qp/" + std::to_string(block); }

}  // namespace

directory::directory(names const &fabric, shm::heap &segment)
    : fabric_(fabric),
      segment_(segment),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      memory_(open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC)) {
  // A process that is not dumpable may not open its own memory; root can still reach it by system call.
  if (!memory_ && errno != EACCES) fail_in("open");
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), "socketpair");
  inbox_ = descriptor(ends[0]);
  self_ = std::make_shared<peer>(segment, descriptor(ends[1]));
  watch(inbox_, EPOLLIN, id_of_inbox);
  segment.head().id = (segment.head().blocks[0] = claim_block()) << 14 | random_word() >> 18;
  fill_reserve();
}

// Edge-triggered, so that a link which finds us out of descriptors does not make the thread spin.
void directory::watch(descriptor const &socket, std::uint32_t events, shm::node_id node) {
  epoll_event event{.events = events | EPOLLET, .data = {.u32 = node}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &event), "epoll_ctl");
}

// Closing it would not do: other processes have the same inbox open.
void directory::forget(descriptor const &socket) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
}

// A random start keeps a new process from inheriting a dead one's numbers. The first block holds the special
// QPs, and the last the multicast number.
std::uint32_t directory::claim_block() {
  constexpr auto usable = shm::block_count - 2;
  auto const start = random_word() % usable;
  for (std::uint32_t step = 0; step < usable; ++step) {
    auto const block = 1 + (start + step) % usable;
    auto name = fabric_.claim(block_name(block));
    auto socket = name ? fabric_.listen(name) : descriptor();
    if (!socket) continue;
    watch(socket, EPOLLIN);
    listeners_.push_back({std::move(name), std::move(socket)});
    return block;
  }
  fail(ENOMEM, "the fabric's {} blocks of QP numbers are all taken", usable);
}

std::uint32_t directory::number_of(std::uint32_t index) {
  std::scoped_lock const lock(mutex_);
  auto &block = segment_.head().blocks[index / shm::block_size];
  if (block == 0) block = claim_block();
  return block * shm::block_size + index % shm::block_size;
}

// A greeting takes four descriptors for a moment. A peer keeps one more than its pending link has.
void directory::fill_reserve() {
  while (reserve_.size() < 4 + pending_.size())
    reserve_.emplace_back(checked(fcntl(inbox_.get(), F_DUPFD_CLOEXEC, 0), "dup"));
  reserve_.resize(4 + pending_.size());
}

bool directory::greet(descriptor const &socket, message::kind what, bool lends_memory) const {
  std::array const handed{segment_.file().get(), self_->inbox().get(), memory_.get()};
  message const own{.what = what,
                    .sender = id(),
                    .pid = getpid(),
                    .header = reinterpret_cast<std::uint64_t>(&segment_.head())};
  if (own.send(socket, std::span(handed).first(lends_memory && memory_ ? 3 : 2))) return true;
  if (errno != EPIPE && errno != ECONNRESET) fail_in("sendmsg");
  return false;
}

directory::pending_link *directory::dial(std::uint32_t number, bool lends_memory) {
  auto const block = number / shm::block_size;
  for (auto &each : pending_) {
    if (each.block == block && each.lends_memory >= lends_memory && !has_hung_up(each.socket)) return &each;
  }
  auto link = block != 0 ? fabric_.dial(block_name(block)) : std::nullopt;
  if (!link) return nullptr;
  auto room = search(number).host ? mapping() : mapping::reservation(remote_peer::first_mapping);
  watch(link->socket, EPOLLIN);
  if (!greet(link->socket, message::kind::greeting, lends_memory)) return nullptr;
  return &pending_.emplace_back(
      pending_link{std::move(*link), block, lends_memory, clock::now(), std::move(room)});
}

void directory::introduce(std::uint32_t number) {
  if (self_->index_of(number)) return;
  std::scoped_lock const lock(mutex_);
  auto const known = search(number).host;
  if (known && static_cast<remote_peer &>(*known).has_our_memory) return;
  admit();
  dial(number, true);
  fill_reserve();
}

route directory::search(std::uint32_t number) {
  for (auto const &[node, known] : peers_) {
    if (auto const index = known->index_of(number); index && known->segment.head().is_alive())
      return {known, *index};
  }
  return {};
}

route directory::find(std::uint32_t number) {
  if (auto const index = self_->index_of(number)) return {self_, *index};
  uncancellable const here;
  std::scoped_lock const lock(mutex_);
  if (auto found = search(number); found.host) return found;
  admit();
  return search(number);
}

route directory::enquire(std::uint32_t number) try {
  if (auto found = find(number); found.host) return found;
  uncancellable const here;
  std::scoped_lock const lock(mutex_);
  auto const *const link = dial(number, false);
  return {.is_awaited = link != nullptr && clock::now() < link->since + longest_enquiry};
} catch (failure const &) {
  return {};  // Another user has the number, or we are out of descriptors.
}

// What finds no room stays where it is, and is tried again.
void directory::admit() {
  for (int tries = 0; tries < 2; ++tries) {
    is_short_ = false;
    std::erase_if(pending_, [&](pending_link &link) { return take_greeting(link); });
    take_callers();
    if (!is_short_) break;
    reserve_.clear();
  }
  try {
    fill_reserve();
  } catch (failure const &) {  // NOLINT(bugprone-empty-catch): the next introduction fails instead.
  }
}

void directory::take_callers() try {
  for (auto const &each : listeners_) {
    while (auto caller = fabric_.accept(each.socket)) {
      pending_link link{std::move(*caller)};
      if (take_greeting(link)) continue;
      watch(link.socket, EPOLLIN);
      pending_.push_back(std::move(link));
    }
  }
} catch (failure const &) {
  is_short_ = true;
}

// Tells whether the link has served. Peeking keeps a greeting whose peer finds no room.
bool directory::take_greeting(pending_link &link) try {
  message theirs;
  message::descriptors handed;
  if (!theirs.receive(link.socket, handed, MSG_PEEK)) return false;
  require(theirs.what <= message::kind::answer && handed[1], EPROTO, "its greeting is malformed");
  auto known = peers_.find(theirs.sender);
  if (known == peers_.end()) {
    link.room = mapping();
    auto const made = std::make_shared<remote_peer>(id(), link.pid, theirs, handed);
    watch(made->inbox(), 0, theirs.sender);
    known = peers_.emplace(theirs.sender, made).first;
    // It may know us already, and have mapped a file whose withdrawal we could not yet tell it of.
    made->ring();
  }
  if (handed[2]) known->second->take_file(message::memory_file, 0, std::move(handed[2]));
  known->second->has_our_memory |= link.lends_memory;
  if (theirs.what == message::kind::greeting) greet(link.socket, message::kind::answer, false);
  return true;
} catch (failure const &refusal) {
  if (refusal.code == EPROTO) fmt::print(stderr, "verbena: refused process {}: {}\n", link.pid, refusal.why);
  bool const is_over =
      refusal.code == EPROTO || refusal.code == ECONNRESET || (link.block == 0 && has_hung_up(link.socket));
  is_short_ |= !is_over;
  return is_over;
}

void directory::ring_all() {
  std::scoped_lock const lock(mutex_);
  self_->ring();
  for (auto const &[node, known] : peers_) known->ring();
}

void directory::hand_over(remote_peer &asker, message const &request) const {
  message const reply{.what = message::kind::file,
                      .sender = id(),
                      .file = request.file,
                      .file_version = request.file_version};
  bool const is_trusted =
      asker.has_our_memory || std::ranges::any_of(pending_, [&](pending_link const &link) {
        return link.lends_memory && asker.index_of(link.block * shm::block_size);
      });
  int number = is_trusted && request.file == message::memory_file ? memory_.get() : -1;
  descriptor opened;
  if (request.file < shm::max_files && (request.file == 0 || is_trusted)) {
    auto *const row = segment_.find(&shm::header::files, static_cast<std::uint32_t>(request.file));
    if (auto const listed = row != nullptr ? row->read() : std::nullopt;
        listed && listed->version == request.file_version)
      opened = open_listed("thread-self", *listed, listed->writable ? O_RDWR : O_RDONLY);
    number = opened.get();
  }
  reply.send(asker.inbox(), {&number, number < 0 ? 0U : 1U});
}

void directory::read_inbox(news &found) {
  // A bound, so that busy peers do not keep the thread from its other work. Each of their messages wakes it
  // again.
  for (int count = 0; count < 1024; ++count) {
    message next;
    message::descriptors handed;
    try {
      if (!next.receive(inbox_, handed)) break;
    } catch (failure const &) {
      if (next.what != message::kind::file) continue;
    }
    auto const sender = peers_.find(next.sender);
    if (sender == peers_.end()) continue;
    if (next.what == message::kind::file_request) hand_over(*sender->second, next);
    if (next.what == message::kind::file)
      sender->second->take_file(next.file, next.file_version, std::move(handed[0]));
  }
  for (auto const &[node, known] : peers_) known->drop_withdrawn_files(found.withdrawn);
}

directory::news directory::wait(int milliseconds) {
  std::unique_lock lock(mutex_);
  if (is_short_ && (milliseconds < 0 || milliseconds > shortage_pause_ms)) milliseconds = shortage_pause_ms;
  lock.unlock();
  std::array<epoll_event, 64> events{};
  auto const count = std::max(epoll_wait(epoll_.get(), events.data(), events.size(), milliseconds), 0);
  news found;
  lock.lock();
  if (is_short_) admit();
  for (auto const &event : std::span(events).first(static_cast<std::size_t>(count))) {
    shm::node_id const node = event.data.u32;
    if (node == 0) admit();
    if (node == id_of_inbox) read_inbox(found);
    if (auto const gone = peers_.extract(node)) {
      forget(gone.mapped()->inbox());
      found.departed.push_back(node);
    }
  }
  return found;
}

void directory::abandon() {
  epoll_ = descriptor();
  inbox_ = descriptor();
  memory_ = descriptor();
  self_->inbox() = descriptor();
  listeners_.clear();
  pending_.clear();
  reserve_.clear();
  for (auto const &[node, known] : peers_) known->abandon();
}

}  // namespace soft
