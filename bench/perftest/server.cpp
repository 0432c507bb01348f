#include "server.h"

#include <verbena/verbena.h>

#include "payload.h"

namespace bench {
namespace {

verbena::access rights_for(operation what) {
  using enum verbena::access;
  if (is_send(what)) return none;
  if (is_atomic(what)) return remote_atomic;
  return what == operation::read ? remote_read : remote_write | remote_read;
}

class visit {
 public:
  visit(verbena::qp &link, request const &asked)
      : link_(link), asked_(asked), hello_(link.pd_ptr()->allocate(greeting::serialized_size)) {
    depth_ = deepest_that_fits(asked.depth, [&](std::uint32_t depth) {
      slots_ = payloads(*link.pd_ptr(), asked.slots_each() * depth, asked.size, rights_for(asked.what));
    });
    if (!is_send(asked.what) && asked.what != operation::read) wipe(slots_.memory().bytes());
  }

  verbena::task<void> run(verbena::waiting waiting) {
    std::ranges::copy(greeting{slots_.memory().remote(), waiting}.serialize(),
                      hello_->as<std::uint8_t>().begin());
    co_await link_.send(hello_);
    for (auto const each : phases) {
      auto const all = [&](verbena::scope &lanes) -> verbena::task<void> {
        for (std::size_t index = 0; receives() && index < 2 * std::size_t{depth_}; ++index)
          lanes.spawn(take(each, index));
        // The lanes post their receives first.
        co_await verbena::yield();
        co_await link_.send(verbena::local_slice());
      };
      end_ += asked_.count_in(each);
      co_await verbena::scoped(all);
      co_await link_.send(verbena::local_slice());
      if (is_send(asked_.what)) slots_.check_bodies();
    }
    co_await link_.send(verbena::local_slice());
    co_await link_.closed();
  }

 private:
  bool receives() const { return is_send(asked_.what) || asked_.what == operation::write_imm; }

  verbena::task<void> take(phase now, std::size_t lane) {
    auto const buffer = is_send(asked_.what) ? slots_[lane] : verbena::local_slice();
    while (next_ != end_) {
      auto const number = next_++;
      if (now == phase::check) wipe(buffer.bytes());
      auto const got = co_await link_.recv(buffer);
      check_arrival(asked_, got, number);
      check_stamp(buffer.bytes(), number);
      if (now == phase::check) check_body(buffer.bytes());
      if (now == phase::rate || !is_send(asked_.what)) continue;
      co_await send_payload(link_, asked_, buffer, number);
    }
  }

  verbena::qp &link_;
  request asked_;
  // Registered before the slots, which may take all the locked memory that is left.
  std::shared_ptr<verbena::local_mr> hello_;
  payloads slots_;
  std::uint32_t depth_;
  std::uint32_t next_ = 0;
  std::uint32_t end_ = 0;
};

}  // namespace

verbena::task<void> serve(verbena::listener &listener, verbena::waiting waiting,
                          std::function<void(std::string_view)> complain) {
  listener.on_request([](verbena::connection_request &client) {
    try {
      request::parse(client.qp->user_data());
    } catch (std::invalid_argument const &wrong) {
      client.rejection = wrong.what();
    }
  });
  listener.on_refusal([complain](verbena::error const &why) { complain(why.what()); });
  for (;;) {
    auto const accepted = co_await verbena::as_result(listener.accept());
    // A listener goes on after a failure, such as a QP that cannot be made, unless its device is gone.
    if (!accepted && accepted.error().code() != verbena::errc::device_failed) {
      co_await verbena::sleep_for(std::chrono::milliseconds(10));  // This throws if we were cancelled.
      complain(accepted.error().what());
      continue;
    }
    auto const &link = accepted.value();
    try {
      visit current(*link, request::parse(link->user_data()));
      co_await verbena::with_timeout(request::max_time, current.run(waiting));
    } catch (std::runtime_error const &failure) {
      complain(failure.what());
    }
  }
}

}  // namespace bench
