#pragma once

#include <verbena/detail/request.h>

#include <string>

// Words for failures. Nothing here runs unless something has gone wrong.
namespace verbena::detail {

// As in "a read of 8 bytes at 0x1000 with key 0x2a".
std::string describe(request const &described);

// `connection` names both ends.
error explain_completion(request const &failed, std::string const &connection);
error explain_flush(std::string const &what, error const &cause, error::effect so_far = error::effect::none);
error explain_cancellation(request const &cancelled, error::effect so_far);
error explain_cancellation(std::string const &what, std::errc reason,
                           error::effect so_far = error::effect::none);
error explain_refused_post(request const &refused, int number, ibv_qp_cap const &granted);

}  // namespace verbena::detail
