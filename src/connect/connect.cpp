#include <verbena/cancellation.h>
#include <verbena/result.h>

#include "base/errors.h"
#include "connect/transport.h"

namespace verbena {
namespace {

using detail::failure;

// Then another address is worth trying.
bool finds_nobody(std::error_code const &code) {
  using enum std::errc;
  return code == connection_refused || code == timed_out || code == network_unreachable ||
         code == host_unreachable || code == address_not_available || code == address_family_not_supported ||
         code == no_such_device;
}

task<std::shared_ptr<qp>> try_each_address(std::string const &address, detail::setup const &options,
                                           clock::time_point deadline) {
  auto const where = detail::host_and_port::parse(address);
  if (where.port == 0)
    throw failure(errc::bad_address, "cannot connect to {:?}: port 0 is only for listening", address);
  auto const candidates = co_await detail::resolve(where, detail::purpose::connecting);
  // Having no device is the likelier mistake, and the one to hear of first.
  auto const kept_open = options.device_for({});

  auto const connect_to = options.via == via::tcp ? detail::connect_over_tcp : detail::connect_over_cm;
  std::string reasons;
  for (auto left = candidates.size();; --left) {
    // An address that stays silent leaves time for the others.
    auto const share =
        left == 1 ? clock::duration::max() : (deadline - clock::now()) / static_cast<clock::rep>(left);
    auto made =
        co_await as_result(with_timeout(share, connect_to(candidates[candidates.size() - left], options)));
    if (made) co_return std::move(*made);
    reasons += made.error().what();
    if (left == 1 || !finds_nobody(made.error().cause())) throw error(made.error().code(), reasons);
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
