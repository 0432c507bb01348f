#include "device/node.h"

#include "queue/completion_queue.h"

namespace soft {
namespace {

using shared::visitor;

descriptor create_segment_file() {
  descriptor file(checked(memfd_create("verbena-device", MFD_CLOEXEC)));
  checked(ftruncate(file.get(), shared::segment_size));
  return file;
}

}  // namespace

node::node(std::string_view fabric)
    : segment_file_(create_segment_file()),
      segment_memory_(mapping::of_file(segment_file_.get(), 0, shared::segment_size, true)),
      names_(fabric),
      segment(*reinterpret_cast<shared::segment *>(segment_memory_.data())),
      identity(names_),
      heap(segment),
      directory(names_, identity, segment_file_, segment),
      groups(names_, segment),
      files(segment, directory),
      backings(files),
      binder(segment, identity),
      scheduler(segment, directory.own_doorbell()) {}

quota node::pin(std::uint64_t bytes, std::uint64_t credit) {
  return {pinned_bytes, device_limits().pinned_bytes, (bytes + page_size() - 1) / page_size() * page_size(),
          credit};
}

std::uint32_t node::take_key() {
  auto const index = key_indices_.take();
  // The id makes it unlikely that one process's key means anything in another.
  // Programs step a window's tag by one, so a row's next key does not, or a stale window's would come back.
  constexpr std::uint8_t tag_step = 97;
  return index << 8 | (((key_tags_[index] += tag_step) + (identity.id() >> 8)) & 0xff);
}

void node::withdraw_region_key(std::uint32_t value) {
  segment.keys[shared::key::index_of(value)].value = 0;
  ++segment.keys[shared::key::index_of(value)].edition;
  identity.wait_while_seated(segment, [&](std::uint64_t word) {
    return visitor::names(word, value) || (word & visitor::beneath) != 0;
  });
  // Our own threads use local keys only under a CQ's lock.
  completion_queues.for_each([](completion_queue &queue) { std::scoped_lock const passed(queue.guard); });
}

void node::withdraw_derived_key(std::uint32_t value) {
  segment.keys[shared::key::index_of(value)].value = 0;
  identity.wait_while_seated(segment, [&](std::uint64_t word) { return visitor::names(word, value); });
}

bool node::is_visited(std::uint32_t queue_pair) const {
  return identity.is_seated(segment,
                            [&](std::uint64_t word) { return visitor::queue_pair_of(word) == queue_pair; });
}

void node::wait_for_visitors(std::uint32_t queue_pair) const {
  identity.wait_while_seated(segment,
                             [&](std::uint64_t word) { return visitor::queue_pair_of(word) == queue_pair; });
}

void node::abandon() {
  identity.abandon();
  directory.abandon();
  scheduler.abandon();
  segment_file_ = descriptor();
}

bool node::evict(shared::node_id dead) {
  bool was_seated = false;
  for (auto &seat : segment.visitors) {
    auto const word = seat.word.load();
    if (visitor::node_of(word) != dead) continue;
    segment.ask_attention(visitor::queue_pair_of(word));
    seat.word = 0;
    was_seated = true;
  }
  return was_seated;
}

}  // namespace soft
