#pragma once

#include <csignal>

#include <verbena/task.h>

namespace verbena {

/// Ends when the process gets that signal. While any task waits here, a handler of the library's takes the
/// place of the signal's action, which is then put back. Cancelling it ends it at once, with an error.
/// `EINVAL` for a signal that cannot be caught.
task<void> signalled(int number = SIGTERM);

}  // namespace verbena
