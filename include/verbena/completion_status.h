#pragma once

#include <infiniband/verbs.h>

#include <system_error>

namespace verbena {

/// The `error::code()` of an operation that completed with this status.
std::error_code completion_code(ibv_wc_status status) noexcept;

}  // namespace verbena
