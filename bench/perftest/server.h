#pragma once

#include <verbena/connect.h>
#include <verbena/loop.h>

namespace bench {

// Serves one client after another until it is cancelled. `waiting` is the current loop's policy, which
// clients are told. `complain` hears why each client was refused or dropped.
verbena::task<void> serve(verbena::listener &listener, verbena::waiting waiting,
                          std::function<void(std::string_view)> complain);

}  // namespace bench
