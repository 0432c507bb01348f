#include <fmt/format.h>
#include <verbena/cancellation.h>
#include <verbena/result.h>

#include "async/errors.h"
#include "connect/cm_connection.h"
#include "connect/tcp_connection.h"

namespace verbena {
namespace {

using detail::failure;

task<std::shared_ptr<qp>> try_each_address(std::string const &address, detail::setup const &options,
                                           clock::time_point deadline) {
  auto const where = detail::host_and_port::parse(address);
  if (where.port == 0)
    throw failure(errc::bad_address, "cannot connect to {:?}: port 0 is only for listening", address);
  auto const candidates = co_await detail::resolve(where, detail::purpose::connecting);
  // Having no device is the likelier mistake, and the one to hear of first.
  auto const kept_open = options.domain_for({});

  auto const connect_to = options.via == via::tcp ? detail::connect_over_tcp : detail::connect_over_cm;
  std::string reasons;
  for (auto left = candidates.size();; --left) {
    // An address that stays silent leaves time for the others.
    auto const share =
        left == 1 ? clock::duration::max() : (deadline - clock::now()) / static_cast<clock::rep>(left);
    auto made =
        co_await as_result(with_timeout(share, connect_to(candidates[candidates.size() - left], options)));
    if (made) co_return std::move(*made);
    auto const code = made.error().code();
    reasons += made.error().what();
    bool const is_absent = code == std::errc::connection_refused || code == std::errc::timed_out ||
                           code == std::errc::network_unreachable || code == std::errc::host_unreachable ||
                           code == std::errc::address_not_available || code == std::errc::no_such_device ||
                           code == std::errc::address_family_not_supported;
    if (left == 1 || !is_absent) throw error(code, reasons);
    reasons += "; ";
  }
}

task<std::shared_ptr<qp>> connect_within_timeout(std::string address, detail::setup options) {
  options.check(detail::purpose::connecting);
  auto const deadline = detail::after(options.timeout);
  auto made = co_await as_result(with_deadline(deadline, try_each_address(address, options, deadline)));
  if (made) co_return std::move(*made);
  auto const &why = made.error();
  if (why.code() == std::errc::timed_out)
    throw failure(why.code(), "connecting to {:?} timed out: the peer did not finish the handshake", address);
  throw failure(why.code(), "connecting to {:?} failed: {}", address, why.what());
}

}  // namespace

task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options) {
  return connect(address, options, nullptr);
}

task<std::shared_ptr<qp>> connect(std::string_view address, connection_options const &options,
                                  std::function<void(std::shared_ptr<qp> const &)> prepare) {
  detail::setup owned(options);
  owned.prepare = std::move(prepare);
  return connect_within_timeout(std::string(address), std::move(owned));
}

}  // namespace verbena
