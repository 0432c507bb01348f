#pragma once

#include <verbena/detail/operation.h>

#include <string>

// Words for failures. Nothing here runs unless something has gone wrong.
namespace verbena::detail {

// As in "a read of 8 bytes at 0x1000 with key 0x2a".
std::string describe(operation const &described);

// `connection` names both ends.
error explain_completion(operation const &failed, ibv_wc const &completion, std::string const &connection);
error explain_flush(operation const &flushed, error const &cause, error::effect so_far);
error explain_cancellation(operation const &cancelled, std::errc reason, error::effect so_far);
error explain_refused_post(std::string const &what, int number, ibv_qp_cap const &granted);

// For a message that is to be copied from the library's buffer.
void check_message_fits(std::size_t length, std::size_t room);

}  // namespace verbena::detail
