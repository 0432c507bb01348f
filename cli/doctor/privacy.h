#pragma once

#include <regex>
#include <string>

namespace cli {

// With a mask for each IP address and GID, and for the MAC address or GUID in a name such as enx0a1b2c3d4e5f.
inline std::string without_addresses(std::string const &text) {
  static std::regex const address(
      R"(((\b[0-9a-f]{1,4}:)+|\B:)(:[0-9a-f]{1,4})+(\.\d+){0,3}\b)"  // IPv6, shortened
      R"(|\b([0-9a-f]{1,4}:)+:(?!\w))"                               // the same, at its end
      R"(|\b[0-9a-f]{1,4}(:[0-9a-f]{1,4}){5,}\b)"                    // in full, or byte by byte
      R"(|\b\d{1,3}(\.\d{1,3}){3}\b)",                               // IPv4
      std::regex::icase);
  static std::regex const in_a_name("([a-z]x)[0-9a-f]{12,16}");
  return std::regex_replace(std::regex_replace(text, address, "(address)"), in_a_name, "$1(address)");
}

}  // namespace cli
