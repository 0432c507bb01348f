#include "check/stack.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>

#include "check/symbols/symbols.h"
#include "check/text/output.h"
#include "os/uncancellable.h"

namespace soft::check {
namespace {

Dl_info module_of(void const *address) {
  Dl_info found{.dli_fname = ""};
  dladdr(address, &found);
  return found;
}

std::string describe(void *frame, verbena_source_place const &place) {
  auto const module = module_of(frame);
  auto const *const function = place.function != nullptr ? place.function : "??";
  if (place.file != nullptr) return fmt::format("{} at {}:{}", function, place.file, place.line);
  return fmt::format("{} in {}+{:#x}", function, module.dli_fname,
                     static_cast<char *>(frame) - static_cast<char *>(module.dli_fbase));
}

}  // namespace

stack stack::here() {
  uncancellable const loading;  // The first call loads the unwinder.
  std::array<void *, 40> room{};
  return {std::vector<void *>(room.begin(), room.begin() + backtrace(room.data(), room.size()))};
}

std::string stack::lines(std::string_view indent) const {
  // A sanitizer's own frame may come before ours.
  std::filesystem::path const own = module_of(reinterpret_cast<void const *>(&module_of)).dli_fname;
  auto const first = std::find_if(frames.rbegin(), frames.rend(), [&](void *frame) {
                       std::filesystem::path const module = module_of(frame).dli_fname;
                       return module == own || (module.parent_path() == own.parent_path() &&
                                                module.filename() == "librdmacm.so.1");
                     }).base();
  std::vector<std::string> places;
  auto const add = [](void *list, void *frame, verbena_source_place const &place) {
    static_cast<std::vector<std::string> *>(list)->push_back(describe(frame, place));
  };
  auto *const module = dlopen((own.parent_path() / "libverbena-symbols.so.1").c_str(), RTLD_NOW);
  std::span const outside(first, frames.end());
  if (module != nullptr) {
    reinterpret_cast<decltype(&verbena_soft_symbolize)>(dlsym(module, "verbena_soft_symbolize"))(
        outside.data(), outside.size(), &places, add);
  } else {
    for (auto *const frame : outside) add(&places, frame, {module_of(frame).dli_sname});
  }
  std::string all;
  for (std::size_t index = 0; index < places.size(); ++index)
    all += fmt::format("{}#{} {}\n", indent, index, text::harmless(places[index]));
  return all;
}

bool stack::passes_through(std::string_view library) const {
  return std::ranges::any_of(frames, [&](void *frame) {
    return std::string_view(module_of(frame).dli_fname).find(library) != std::string_view::npos;
  });
}

}  // namespace soft::check
