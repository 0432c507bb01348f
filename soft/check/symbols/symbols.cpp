#include "check/symbols/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace {

using malloced = std::unique_ptr<void, decltype(&free)>;

// Unit by unit, since clang writes no table of addresses and libdw would need one.
Dwarf_Die *find_unit(Dwfl_Module *module, Dwarf_Addr address, Dwarf_Addr &bias) {
  Dwarf_Die *unit = nullptr;
  while ((unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr &&
         dwarf_haspc(unit, address - bias) != 1)
    continue;
  return unit;
}

Dwarf_Word number_of(Dwarf_Die &entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value);
  return value;
}

// The functions that were inlined at an address, innermost first, and then the one that holds them, unnamed.
// Most verbs are inline, so the line of the address itself is one of verbs.h.
std::vector<verbena_source_place> places_at(Dwfl_Module *module, Dwarf_Addr address) {
  std::vector<verbena_source_place> places(1);
  Dwarf_Addr bias = 0;
  auto *const unit = find_unit(module, address, bias);
  auto *const line = unit != nullptr ? dwarf_getsrc_die(unit, address - bias) : nullptr;
  if (line == nullptr) return places;
  places.back().file = dwarf_linesrc(line, nullptr, nullptr);
  dwarf_lineno(line, &places.back().line);

  Dwarf_Files *files = nullptr;
  Dwarf_Die *innermost = nullptr;
  if (dwarf_getsrcfiles(unit, &files, nullptr) != 0 || dwarf_getscopes(unit, address - bias, &innermost) <= 0)
    return places;
  malloced const first(innermost, free);
  Dwarf_Die *scopes = nullptr;
  int const depth = dwarf_getscopes_die(innermost, &scopes);
  malloced const second(scopes, free);
  for (auto &scope : std::span(scopes, static_cast<std::size_t>(std::max(depth, 0)))) {
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    places.back().function = dwarf_diename(&scope);
    places.push_back({nullptr, dwarf_filesrc(files, number_of(scope, DW_AT_call_file), nullptr, nullptr),
                      static_cast<int>(number_of(scope, DW_AT_call_line))});
  }
  return places;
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
    auto *const module = dwfl_addrmodule(session.get(), call);
    auto places = module != nullptr ? places_at(module, call) : std::vector<verbena_source_place>(1);
    auto const *const symbol = module != nullptr ? dwfl_module_addrname(module, call) : nullptr;
    bool const is_mangled = symbol != nullptr && std::string_view(symbol).starts_with("_Z");
    malloced const plain(is_mangled ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr) : nullptr, free);
    places.back().function = plain ? static_cast<char const *>(plain.get()) : symbol;
    for (auto const &place : places) each(context, frame, place);
  }
}
