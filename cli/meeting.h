#pragma once

#include <verbena/connect.h>

#include <CLI/CLI.hpp>
#include <string>

namespace cli {

inline char const *complain_if_empty(std::string const &text) { return text.empty() ? "it is empty" : ""; }

// How the two ends of `bench`, `cp` and `doctor` find each other. At most one of the addresses is given.
struct meeting {
  std::string peer;
  std::string listen;
  std::string device;
  bool tcp = false;

  // Gives the option --listen.
  CLI::Option *add_flags(CLI::App &command, std::string const &listen_help) {
    auto *const of_peer = command.add_option("PEER", peer, "The other end, which was given --listen")
                              ->type_name("HOST:PORT")
                              ->check(complain_if_empty);
    auto *const of_listener = command.add_option("--listen", listen, listen_help)
                                  ->type_name("[HOST]:PORT")
                                  ->check(complain_if_empty)
                                  ->excludes(of_peer);
    command.add_flag("--tcp", tcp, "Connect over TCP instead of RDMA CM; give it to both ends");
    command.add_option("--device", device, "Use only this device")->type_name("NAME");
    return of_listener;
  }

  verbena::connection_options options(std::span<std::uint8_t const> user_data = {}) const {
    return {.via = tcp ? verbena::via::tcp : verbena::via::rdma_cm, .user_data = user_data, .device = device};
  }
};

}  // namespace cli
