#include "abi/handles.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "device/service.h"
#include "memory/region.h"

namespace soft::abi {
namespace {

// Guarded by the control mutex, and never destroyed: a program may exit with its objects in use.
auto &objects() {
  static auto *const only = new std::unordered_map<void const *, std::unique_ptr<object>>;
  return *only;
}

}  // namespace

void adopt(void const *handle, std::unique_ptr<object> created) {
  std::scoped_lock const lock(control_mutex());
  objects().emplace(handle, std::move(created));
}

object &find_any(void const *handle) {
  std::scoped_lock const lock(control_mutex());
  auto const found = objects().find(handle);
  require(found != objects().end() && !found->second->is_inherited());
  return *found->second;
}

void destroy_any(void const *handle, std::type_info const &type) {
  std::unique_ptr<object> doomed;  // Its destructor may wait, so it runs after the lock is gone.
  std::scoped_lock const lock(control_mutex());
  auto const found = objects().find(handle);
  require(found != objects().end());
  auto const &target = *found->second;
  require(typeid(target) == type);
  if (target.is_inherited()) return;
  require(!target.is_in_use(), EBUSY);
  doomed = std::move(found->second);
  objects().erase(found);
}

void destroy_children(object const &parent) {
  std::vector<std::unique_ptr<object>> doomed;
  {
    std::scoped_lock const lock(control_mutex());
    for (auto &[handle, each] : objects()) {
      if (each->belongs_to(parent)) doomed.push_back(std::move(each));
    }
    std::erase_if(objects(), [](auto const &entry) { return !entry.second; });
  }
  // A region may have moved to a domain that is newer than itself, so domains go last.
  std::ranges::sort(doomed, {}, [](auto const &each) {
    return std::pair(dynamic_cast<protection_domain *>(each.get()) == nullptr, each->serial());
  });
  while (!doomed.empty()) doomed.pop_back();
}

}  // namespace soft::abi
