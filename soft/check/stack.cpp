#include "check/stack.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <memory>

#include "check/text/output.h"
#include "os/uncancellable.h"

namespace soft::check {
namespace {

Dl_info module_of(void const *address) {
  Dl_info found{.dli_fname = ""};
  dladdr(address, &found);
  return found;
}

}  // namespace

stack stack::here() {
  uncancellable const loading;  // The first call loads the unwinder.
  std::array<void *, 40> room{};
  return {std::vector<void *>(room.begin(), room.begin() + backtrace(room.data(), room.size()))};
}

std::string stack::lines(std::string_view indent) const {
  // A sanitizer's own frame may come before ours.
  auto *const device = module_of(reinterpret_cast<void const *>(&module_of)).dli_fbase;
  auto const first = std::find_if(frames.rbegin(), frames.rend(), [&](void *frame) {
                       return module_of(frame).dli_fbase == device;
                     }).base();
  auto const count = static_cast<int>(frames.end() - first);
  if (count == 0) return "";
  std::unique_ptr<char *, decltype(&free)> const symbols(backtrace_symbols(&*first, count), free);
  std::string all;
  for (int index = 0; symbols && index < count; ++index)
    all += fmt::format("{}#{} {}\n", indent, index, text::harmless(symbols.get()[index]));
  return all;
}

bool stack::passes_through(std::string_view library) const {
  return std::ranges::any_of(frames, [&](void *frame) {
    return std::string_view(module_of(frame).dli_fname).find(library) != std::string_view::npos;
  });
}

}  // namespace soft::check
