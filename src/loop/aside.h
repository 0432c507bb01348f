#pragma once

#include <verbena/task.h>

#include <functional>

// For a verb that waits until no peer writes through a QP or a key. A peer that is stopped in mid-copy can
// make that last for ever, so a loop has another thread make the call, and waits for it only briefly.
namespace verbena::detail {

// Tells whether `work` has finished. If not, that thread runs `late` when it has. Neither may throw.
bool run_aside(std::function<void()> const &work, std::function<void()> late);

// Ends when `work` has, cancelled or not.
task<void> aside(std::function<void()> work);

}  // namespace verbena::detail
