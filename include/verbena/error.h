#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace verbena {

/// The failures that have neither an errno nor a completion status of their own.
enum class errc {
  no_device = 1,   ///< There is no RDMA device, or not the one asked for.
  port_down,       ///< The device's port is not active.
  device_failed,   ///< The device reported a fatal error for this QP, its CQ or itself.
  out_of_bounds,   ///< A range does not lie within its region.
  too_long,        ///< A message or list is beyond a limit.
  misaligned,      ///< An atomic's target, or a view of memory, is not aligned for its type.
  not_connected,   ///< The QP is not ready to send.
  closed,          ///< This end closed the connection.
  peer_closed,     ///< The other end closed it.
  peer_lost,       ///< The other end went away without closing it.
  peer_violation,  ///< The peer made a request that this end had to refuse.
  bad_address,     ///< An address is malformed or has no host.
  bad_handshake,   ///< The peer's handshake was truncated, oversized or foreign.
  rejected,        ///< The listener turned the connection down.
  unknown_method,  ///< The server has no handler of that name.
  wrong_type,      ///< A call's request or reply is not of the type or size that the other end expects.
  handler_failed,  ///< The handler threw.
  unavailable,     ///< The server is stopping or gone, and did not run the call.
};

std::error_code make_error_code(errc value) noexcept;

/// Every failure of the library. `code()` is the original errno, completion status or `errc`; cancellation
/// is `std::errc::operation_canceled`, and a deadline `std::errc::timed_out`.
class error : public std::system_error {
 public:
  /// Whether the request that failed had reached the device.
  enum class effect { none, possible };

  error(std::error_code code, std::string const &message, effect so_far = effect::none)
      : error(code, message, so_far, code) {}
  error(std::error_code code, std::string const &message, effect so_far, std::error_code cause)
      : std::system_error(code), message_(message), cause_(cause), effect_(so_far) {}

  /// What was tried, with which values, and the likely remedy.
  char const *what() const noexcept override { return message_.what(); }

  /// The connection's first failure, for an operation that it flushed. Otherwise the same as `code()`.
  std::error_code const &cause() const noexcept { return cause_; }

  /// Whether the request had reached the device, so that some or all of its bytes may have moved.
  bool may_have_taken_effect() const noexcept { return effect_ == effect::possible; }

 private:
  std::runtime_error message_;  // Unlike a string, it copies without throwing.
  std::error_code cause_;
  effect effect_;
};

}  // namespace verbena

/// @cond
template <>
struct std::is_error_code_enum<verbena::errc> : std::true_type {};
/// @endcond
