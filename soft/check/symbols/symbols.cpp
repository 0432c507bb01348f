#include "check/symbols/symbols.h"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>

namespace {

// Unit by unit, since clang writes no table of addresses and libdw would need one.
void find_line(Dwfl_Module *module, Dwarf_Addr address, verbena_source_place &into) {
  Dwarf_Addr bias = 0;
  for (Dwarf_Die *unit = nullptr; (unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr;) {
    if (auto *const line =
            dwarf_haspc(unit, address - bias) == 1 ? dwarf_getsrc_die(unit, address - bias) : nullptr) {
      into.file = dwarf_linesrc(line, nullptr, nullptr);
      dwarf_lineno(line, &into.line);
      return;
    }
  }
}

}  // namespace

void verbena_soft_symbolize(void *const *frames, std::size_t count, void *context,
                            void (*each)(void *, void *, verbena_source_place const &)) {
  // By build id alone, since the standard search may ask a server.
  static Dwfl_Callbacks const finders{dwfl_linux_proc_find_elf, dwfl_build_id_find_debuginfo};
  std::unique_ptr<Dwfl, decltype(&dwfl_end)> const session(dwfl_begin(&finders), dwfl_end);
  dwfl_linux_proc_report(session.get(), getpid());
  dwfl_report_end(session.get(), nullptr, nullptr);
  for (auto *const frame : std::span(frames, count)) {
    auto const call = reinterpret_cast<Dwarf_Addr>(frame) - 1;
    verbena_source_place place{};
    if (auto *const module = dwfl_addrmodule(session.get(), call)) {
      place.function = dwfl_module_addrname(module, call);
      find_line(module, call, place);
    }
    bool const is_mangled = place.function != nullptr && std::string_view(place.function).starts_with("_Z");
    std::unique_ptr<char, decltype(&free)> const plain(
        is_mangled ? abi::__cxa_demangle(place.function, nullptr, nullptr, nullptr) : nullptr, free);
    if (plain) place.function = plain.get();
    each(context, frame, place);
  }
}
