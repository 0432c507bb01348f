#pragma once

#include <verbena/event.h>
#include <verbena/result.h>
#include <verbena/scope.h>

#include <deque>
#include <list>

#include "connect/acceptor.h"
#include "loop/reactor.h"

namespace verbena {

// Each client's handshake is a task of its own, so none holds up another.
class listener::impl {
 public:
  // Those who wait in accept() share it. They may be on any loop, and may outlive the listener.
  class arrivals {
   public:
    void add(result<std::shared_ptr<qp>> outcome, bool is_oldest = false);
    // No more will come. With `drops`, those that wait are closed.
    void end(error const &why, bool drops);
    std::size_t size();
    static task<std::shared_ptr<qp>> next(std::shared_ptr<arrivals> self);

    bool is_closed = false;  // for the listener's loop

   private:
    std::optional<result<std::shared_ptr<qp>>> take();

    std::mutex mutex_;
    std::deque<result<std::shared_ptr<qp>>> queue_;
    std::optional<error> ending_;
    event news_;
    detail::process_mark mark_;
  };

  impl(std::unique_ptr<detail::acceptor> opened, detail::setup options, std::shared_ptr<device> kept_open);
  ~impl();

  detail::socket_address address() const { return acceptor_->address(); }
  void on_request(std::function<void(connection_request &)> callback) {
    options_.on_request = std::move(callback);
  }
  bool is_inherited() const { return mark_.is_inherited(); }

  std::shared_ptr<arrivals> const arrived = std::make_shared<arrivals>();
  std::function<void(error const &)> on_refusal;

 private:
  task<void> admit_clients();
  task<void> shake_hands(std::unique_ptr<detail::pending_connection> client,
                         std::list<detail::pending_connection *>::iterator place);
  bool evict_oldest();
  void turn_away(detail::pending_connection &client, error const &why) const;
  void report(detail::socket_address const &client, error const &why) const;

  std::unique_ptr<detail::acceptor> acceptor_;
  detail::setup options_;
  std::shared_ptr<device> kept_open_;
  std::list<detail::pending_connection *> handshakes_;  // the oldest first
  detail::process_mark mark_;
  scope tasks_;
};

}  // namespace verbena
