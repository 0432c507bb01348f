#include "abi/handles.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "check/layer.h"
#include "device/queue_pair.h"
#include "device/service.h"

namespace soft::abi {
namespace {

struct adopted {
  std::unique_ptr<object> body;
  void *handle = nullptr;
  void (*mark)(void *) = nullptr;
};

// Guarded by the control mutex, and never destroyed: a program may exit with its objects in use.
auto &objects() {
  static auto *const only = new std::unordered_map<void const *, adopted>;
  return *only;
}

// The caller holds the control mutex.
auto look_up(void const *handle, std::type_info const &type, std::string_view noun) {
  if (handle == nullptr) fail_for_misuse(EINVAL, "its {} is null", noun);
  auto const found = objects().find(handle);
  if (found == objects().end())
    fail_for_misuse(EINVAL, "its {}, {}, has been destroyed or never was one", noun, handle);
  auto const &body = *found->second.body;
  if (typeid(body) != type) fail_for_misuse(EINVAL, "its {}, {}, is another kind of object", noun, handle);
  return found;
}

// The destructor may wait, so the caller holds no lock.
void dispose_of(adopted doomed) {
  static std::array<void *, 4096> kept{};
  static std::size_t oldest = 0;
  if (check::is_on()) check::before_destruction(*doomed.body);
  void *memory = dynamic_cast<void *>(doomed.body.get());
  std::destroy_at(doomed.body.release());
  doomed.mark(doomed.handle);
  ++census().destroyed;
  std::scoped_lock const lock(control_mutex());
  ::operator delete(std::exchange(kept[oldest++ % kept.size()], memory));
}

// After the device's own handler, which holds the control mutex across the fork.
[[gnu::constructor(102)]] void guard_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    for (auto const &[handle, each] : objects()) {
      if (auto *const qp = dynamic_cast<queue_pair *>(each.body.get()); qp != nullptr && qp->builder)
        disable(*qp);
      if (auto *const cq = dynamic_cast<cq_handle *>(each.body.get())) disable(*cq);
    }
  });
}

}  // namespace

object_counts &census() {
  static constinit object_counts only{};
  return only;
}

void adopt(void *handle, std::unique_ptr<object> created, void (*mark)(void *)) {
  ++census().made;
  if (check::is_on()) check::after_creation(*created);
  std::scoped_lock const lock(control_mutex());
  objects()[handle] = {std::move(created), handle, mark};
}

object &find_any(void const *handle, std::type_info const &type, std::string_view noun) {
  std::scoped_lock const lock(control_mutex());
  auto &found = *look_up(handle, type, noun)->second.body;
  if (found.is_inherited())
    fail_for_misuse(EINVAL, "its {} is its parent process's: a forked child must open the device afresh",
                    noun);
  return found;
}

context &at_port(ibv_context *handle, std::uint32_t number) {
  require(number == port::number, "port_num is {}, and the device has only port 1", number);
  return find<context>(handle);
}

void destroy_any(void const *handle, std::type_info const &type, std::string_view noun) {
  std::unique_lock lock(control_mutex());
  auto const found = look_up(handle, type, noun);
  auto const &target = *found->second.body;
  if (target.is_inherited()) return;
  if (auto const holders = target.holders())
    fail_for_misuse(EBUSY, "its {} is still in use by {}", noun, *holders);
  auto doomed = std::move(found->second);
  objects().erase(found);
  lock.unlock();
  dispose_of(std::move(doomed));
}

void destroy_children(object const &parent) {
  std::vector<adopted> doomed;
  {
    std::scoped_lock const lock(control_mutex());
    for (auto &[handle, each] : objects()) {
      if (each.body->belongs_to(parent)) doomed.push_back(std::move(each));
    }
    std::erase_if(objects(), [](auto const &entry) { return !entry.second.body; });
  }
  // A region may have moved to a domain that is newer than itself, so domains go last.
  std::ranges::sort(doomed, std::greater(), [](adopted const &each) {
    return std::pair(dynamic_cast<protection_domain *>(each.body.get()) == nullptr, each.body->serial());
  });
  for (auto &each : doomed) dispose_of(std::move(each));
}

}  // namespace soft::abi
