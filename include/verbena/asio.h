#pragma once

#include <fcntl.h>

#include <utility>  // Asio 1.22 uses std::exchange without it.

// Asio 1.22 does not know that clang has standard coroutines. This tells it, if it is included after us.
#if defined(__clang__) && !defined(ASIO_HAS_CO_AWAIT)
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1
#endif

#include <asio/associated_cancellation_slot.hpp>
#include <asio/awaitable.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/this_coro.hpp>
#include <asio/use_awaitable.hpp>
#include <exception>
#include <optional>

#include <verbena/cancellation.h>
#include <verbena/loop.h>

namespace verbena {
namespace detail {

// The loop of one io_context, stepped whenever its descriptor is readable.
class asio_service final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;

  explicit asio_service(asio::io_context &context)
      : service(context), context_(context), descriptor_(context, fcntl(loop_->fd(), F_DUPFD_CLOEXEC, 0)) {
    sleep();
  }

  verbena::loop &loop() { return *loop_; }

 private:
  void shutdown() override { loop_.reset(); }

  // This wait is always there, so it must not count as work, or the context would never run out.
  void sleep() {
    loop_->prepare_to_sleep();
    descriptor_.async_wait(asio::posix::descriptor_base::wait_read, [this](std::error_code failed) {
      context_.get_executor().on_work_started();
      if (!failed) wake();
    });
    context_.get_executor().on_work_finished();
  }

  void wake() {
    constexpr int most_steps = 64;  // before Asio's own handlers get a turn
    try {
      for (int step = 0; step < most_steps; ++step) {
        if (!loop_->step()) break;
      }
    } catch (...) {
      sleep();
      throw;
    }
    sleep();
  }

  asio::io_context &context_;
  std::optional<verbena::loop> loop_{std::in_place};
  asio::posix::stream_descriptor descriptor_;
};

template <awaitable Work, class Handler>
task<void> run_for_asio(asio::io_context &context, Work work, Handler handler, std::stop_token token,
                        asio::executor_work_guard<asio::io_context::executor_type> /*busy*/) {
  std::optional<value_t<awaited_t<Work>>> value;
  std::exception_ptr failure;
  try {
    co_await with_stop_token(std::move(token), store(std::move(work), value));
  } catch (...) {
    failure = std::current_exception();
  }
  auto const executor = asio::get_associated_executor(handler, context.get_executor());
  asio::post(executor, [handler = std::move(handler), failure, value = std::move(value)]() mutable {
    asio::get_associated_cancellation_slot(handler).clear();
    std::move(handler)(failure, std::move(value));
  });
}

}  // namespace detail

/// Runs `work` inside `context`, which one thread must run, and completes with
/// `(std::exception_ptr, std::optional<T>)`. Asio's terminal cancellation cancels it, and it still completes
/// only when it has ended.
template <awaitable Work, class Token>
auto async_run(asio::io_context &context, Work work, Token &&token) {
  using signature = void(std::exception_ptr, std::optional<value_t<awaited_t<Work>>>);
  auto const initiate = [&context](auto handler, Work started) {
    auto busy = asio::make_work_guard(context);
    std::stop_source stop;
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
      slot.assign([stop](asio::cancellation_type how) mutable {
        if ((how & asio::cancellation_type::terminal) != asio::cancellation_type::none) stop.request_stop();
      });
    }
    asio::use_service<detail::asio_service>(context).loop().spawn(detail::run_for_asio(
        context, std::move(started), std::move(handler), stop.get_token(), std::move(busy)));
  };
  return asio::async_initiate<Token, signature>(initiate, token, std::move(work));
}

/// Awaits a task or an operation in an Asio coroutine: `co_await verbena::in_asio(qp->send(buffer))`. The
/// coroutine's executor must belong to an `io_context`.
template <awaitable Work>
asio::awaitable<awaited_t<Work>> in_asio(Work work) {
  auto const executor = co_await asio::this_coro::executor;
  auto &context = static_cast<asio::io_context &>(asio::query(executor, asio::execution::context));
  auto value = co_await async_run(context, std::move(work), asio::use_awaitable);
  if constexpr (!std::is_void_v<awaited_t<Work>>) co_return std::move(*value);
}

}  // namespace verbena
