// Objects that are left at exit.

#include <fmt/format.h>

#include <map>

#include "check/per_process.h"
#include "check/rules/rules.h"
#include "device/window.h"

namespace soft::check::leftovers {
namespace {

struct living_object {
  std::string_view noun;
  stack origin;
};

struct census {
  static census &get() { return per_process<census>::get(); }

  std::mutex mutex;
  std::map<std::uint32_t, living_object> by_serial;
};

template <class T>
bool is(object const &subject) {
  return dynamic_cast<T const *>(&subject) != nullptr;
}

// librdmacm keeps a context and a domain for itself, which a program cannot release.
bool is_programs(living_object const &left) {
  return (left.noun != "context" && left.noun != "PD") || !left.origin.passes_through("librdmacm.so");
}

}  // namespace

object_kind kind_of(object const &subject) {
  if (is<context>(subject)) return {"context", "ibv_close_device"};
  if (is<protection_domain>(subject)) return {"PD", "ibv_dealloc_pd"};
  if (is<region>(subject)) return {"MR", "ibv_dereg_mr"};
  if (is<window>(subject)) return {"MW", "ibv_dealloc_mw"};
  if (is<completion_channel>(subject)) return {"channel", "ibv_destroy_comp_channel"};
  if (is<cq_handle>(subject)) return {"CQ", "ibv_destroy_cq"};
  if (is<srq_handle>(subject)) return {"SRQ", "ibv_destroy_srq"};
  if (is<queue_pair>(subject)) return {"QP", "ibv_destroy_qp"};
  if (is<address_handle>(subject)) return {"AH", "ibv_destroy_ah"};
  return {"mkey", "mlx5dv_destroy_mkey"};
}

void add(object const &created) {
  living_object entry{kind_of(created).noun, stack::here()};
  std::scoped_lock const lock(census::get().mutex);
  census::get().by_serial.emplace(created.serial(), std::move(entry));
}

void remove(object const &doomed) {
  std::scoped_lock const lock(census::get().mutex);
  census::get().by_serial.erase(doomed.serial());
}

stack origin_of(object const &created) {
  std::scoped_lock const lock(census::get().mutex);
  auto const found = census::get().by_serial.find(created.serial());
  return found == census::get().by_serial.end() ? stack() : found->second.origin;
}

void note_at_exit() {
  std::scoped_lock const lock(census::get().mutex);
  std::map<std::string_view, std::size_t> counts;
  stack newest;
  for (auto const &[serial, left] : census::get().by_serial) {
    if (!is_programs(left)) continue;
    ++counts[left.noun];
    newest = left.origin;
  }
  if (counts.empty()) return;
  std::string list;
  for (auto const &[noun, count] : counts)
    list += fmt::format("{}{} {}{}", list.empty() ? "" : ", ", count, noun, count == 1 ? "" : "s");
  report({mistake::leftovers, "objects were left at exit", list,
          "the system frees them, but a program that keeps running would run out",
          "destroy each object, the newest first, and close the device"},
         {"exit", {}, "the newest was created", newest});
}

}  // namespace soft::check::leftovers
