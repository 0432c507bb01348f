#include "connect/cm_channel.h"

#include <fcntl.h>

#include "base/errors.h"
#include "connect/cm_id.h"
#include "loop/reactor.h"

namespace verbena::detail {

class cm_channel::reader final : watcher {
 public:
  explicit reader(std::shared_ptr<cm_channel> channel) : channel_(std::move(channel)) {
    start(channel_->handle()->fd, interest::readable);
  }
  ~reader() { stop(); }

 private:
  void run() override { channel_->read(); }

  std::shared_ptr<cm_channel> channel_;
};

std::shared_ptr<cm_channel> cm_channel::of_current_loop() {
  static thread_local std::vector<std::pair<reactor const *, std::weak_ptr<cm_channel>>> known;
  std::erase_if(known, [](auto const &each) { return each.second.expired(); });
  for (auto const &[loop, channel] : known) {
    auto found = channel.lock();
    if (loop == reactor::current() && found && !found->is_inherited()) return found;
  }
  auto made = std::make_shared<cm_channel>();
  known.emplace_back(reactor::current(), made);
  return made;
}

cm_channel::cm_channel() : handle_(rdma_create_event_channel()) {
  if (handle_ == nullptr) {
    auto const refusal = system_failure(errno, "cannot open RDMA CM");
    throw failure(
        refusal.code(),
        "{}; it needs the rdma_ucm module and access to /dev/infiniband/rdma_cm, and via::tcp does not",
        refusal.what());
  }
  fcntl(handle_->fd, F_SETFL, fcntl(handle_->fd, F_GETFL) | O_NONBLOCK);
}

cm_channel::~cm_channel() {
  if (!is_inherited()) rdma_destroy_event_channel(handle_);
}

std::shared_ptr<cm_channel::reader> cm_channel::read_here() {
  std::scoped_lock const lock(mutex);
  std::erase_if(readers_, [](auto const &each) { return each.second.expired(); });
  for (auto const &[loop, known] : readers_) {
    if (loop == reactor::current()) return known.lock();
  }
  auto made = std::make_shared<reader>(shared_from_this());
  readers_.emplace_back(reactor::current(), made);
  return made;
}

void cm_channel::read() {
  constexpr int most_in_one_turn = 64;
  for (int count = 0; count < most_in_one_turn; ++count) {
    cm_event copy;  // It may own a new id, whose destructor locks.
    std::scoped_lock const lock(mutex);
    rdma_cm_event *native = nullptr;
    if (rdma_get_cm_event(handle_, &native) != 0) return;
    bool const is_request = native->event == RDMA_CM_EVENT_CONNECT_REQUEST;
    auto &addressee = *static_cast<cm_id *>((is_request ? native->listen_id : native->id)->context);
    auto const &terms = native->param.conn;
    auto const *data = static_cast<std::uint8_t const *>(terms.private_data);
    copy = {.type = native->event,
            .status = native->status,
            .outgoing_reads = terms.initiator_depth,
            .incoming_reads = terms.responder_resources,
            .data = private_data::parse({data, data != nullptr ? terms.private_data_len : 0U})};
    if (is_request) copy.request = std::make_unique<cm_id>(shared_from_this(), *native->id);
    rdma_ack_cm_event(native);
    addressee.offer(copy);
  }
}

}  // namespace verbena::detail
