#pragma once

#include <verbena/detail/operation.h>
#include <verbena/pd.h>

// Gets an operation's memory ready for the device, on the caller's thread.
namespace verbena::detail {

// Throws for a length that the form cannot report, or memory that it cannot name.
void check_form(operation const &checked);

// For a receive that is not in host memory, and would be filled from a buffer of the library's.
error explain_uncopyable(operation const &receive);

// Gives unregistered memory a key: a small buffer goes through the pool, a large one is registered.
void stage(operation &staged, std::shared_ptr<pd> const &domain);

// Turns a read or write that one request cannot carry into pieces. The operation becomes the last of them.
void split(operation &whole, std::uint64_t longest);

}  // namespace verbena::detail
