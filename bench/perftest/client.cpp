#include "client.h"

#include <fmt/format.h>
#include <verbena/verbena.h>

#include "lanes.h"
#include "payload.h"

namespace bench {
namespace {

using verbena::task;

class trial {
 public:
  trial(verbena::qp &link, request const &asked) : link_(link), asked_(asked), samples_(asked.count) {}

  task<measurement> run(verbena::waiting waiting) {
    std::array<std::uint8_t, greeting::serialized_size> bytes{};
    auto const got = co_await link_.recv(bytes.data(), bytes.size());
    auto const hello = greeting::parse(std::span(bytes).first(got.first));
    remote_ = hello.slots;
    allocate();
    std::chrono::duration<double> taken{};
    for (auto const each : phases) {
      now_ = each;
      first_ = end_;
      end_ += asked_.count_in(each);
      co_await link_.recv(verbena::local_slice());
      auto const start = verbena::clock::now();
      if (is_send(asked_.what) && each != phase::rate) {
        co_await rally();
      } else {
        co_await stream();
      }
      taken = verbena::clock::now() - start;
      co_await check_memory();
    }
    co_await link_.recv(verbena::local_slice());
    measurement found{asked_,
                      depth_,
                      link_.pd_ptr()->device_ptr()->name(),
                      waiting,
                      hello.waiting,
                      percentiles_of(std::move(samples_)),
                      asked_.count / taken.count()};
    co_return found;
  }

 private:
  void allocate() {
    auto const at_server = remote_.length() / asked_.size / asked_.slots_each();
    auto const most = static_cast<std::uint32_t>(std::clamp<std::size_t>(at_server, 1, asked_.depth));
    depth_ = deepest_that_fits(most, [this](std::uint32_t depth) {
      payloads returned(*link_.pd_ptr(), is_send(asked_.what) ? asked_.slots_each() * depth : 1, asked_.size);
      own_ = payloads(*link_.pd_ptr(), depth, asked_.size);
      returned_ = std::move(returned);
    });
  }

  verbena::remote_mr remote_slot(std::size_t lane) const {
    return remote_.slice(is_atomic(asked_.what) ? 0 : lane * asked_.size, asked_.size);
  }

  // A sample holds its operation's start until that ends.
  void start_sample(std::uint32_t number) {
    if (now_ == phase::latency) samples_[number - first_] = verbena::clock::now() - origin_;
  }
  void end_sample(std::uint32_t number, int trips) {
    if (now_ != phase::latency) return;
    auto &sample = samples_[number - first_];
    sample = (verbena::clock::now() - origin_ - sample) / trips;
  }

  verbena::qp::transfer issue(verbena::remote_mr const &remote, verbena::local_slice const &buffer,
                              std::uint32_t number) {
    switch (asked_.what) {
      case operation::write: return link_.write(remote, buffer);
      case operation::write_imm: return link_.write_with_imm(remote, buffer, number);
      case operation::read: return link_.read(remote, buffer);
      case operation::fetch_add: return link_.fetch_and_add(remote, buffer, 1);
      case operation::compare_swap: return link_.compare_and_swap(remote, buffer, number, number + 1);
      default: return send_payload(link_, asked_, buffer, number);
    }
  }

  task<void> operate(std::size_t lane) {
    auto const buffer = own_[lane];
    auto const remote = remote_slot(lane);
    bool const reads = asked_.what == operation::read;
    while (next_ != end_) {
      auto const number = next_++;
      if (reads && now_ == phase::check) wipe(buffer.bytes());
      // A read must replace the stamp with its slot's.
      stamp(buffer.bytes(), reads ? ~lane : number);
      start_sample(number);
      co_await issue(remote, buffer, number);
      end_sample(number, 1);
      if (is_atomic(asked_.what))
        check_equal("an atomic's old value", buffer.as<std::uint64_t>().front(), number);
      if (reads) check_stamp(buffer.bytes(), lane);
      if (reads && now_ == phase::check) check_body(buffer.bytes());
    }
  }

  // It ends when the server has also taken every message.
  task<void> stream() {
    auto const lane = [this](std::size_t index) { return operate(index); };
    co_await verbena::when_all(link_.recv(verbena::local_slice()), in_lanes(depth_, lane));
  }

  verbena::qp::transfer send_next(verbena::local_slice const &buffer) {
    stamp(buffer.bytes(), next_);
    start_sample(next_);
    return send_payload(link_, asked_, buffer, next_++);
  }

  // Each echo lets another message go, so `depth` of them are always under way.
  task<void> rally() {
    auto awaited = next_;
    auto const receive_lanes = asked_.slots_each() * depth_;
    auto const lane = [&](std::size_t index) -> task<void> {
      if (index >= receive_lanes) {
        co_await send_next(own_[index - receive_lanes]);
        co_return;
      }
      auto const buffer = returned_[index];
      while (awaited != end_) {
        auto const number = awaited++;
        if (now_ == phase::check) wipe(buffer.bytes());
        auto const got = co_await link_.recv(buffer);
        end_sample(number, 2);
        check_arrival(asked_, got, number);
        check_stamp(buffer.bytes(), number);
        if (now_ == phase::check) check_body(buffer.bytes());
        if (next_ != end_) co_await send_next(buffer);
      }
    };
    co_await in_lanes(receive_lanes + depth_, lane);
    co_await link_.recv(verbena::local_slice());
  }

  // Every byte that the phase left behind, in this process or in the server's slots.
  task<void> check_memory() {
    own_.check_bodies();
    returned_.check_bodies();
    if (asked_.what != operation::write && asked_.what != operation::write_imm) co_return;
    auto const copy = returned_[0];
    for (std::size_t lane = 0; lane < depth_; ++lane) {
      wipe(copy.bytes());
      co_await link_.read(remote_slot(lane), copy);
      auto const [found, written] = std::ranges::mismatch(copy.bytes(), own_[lane].bytes());
      if (found != copy.bytes().end())
        wrong_data(fmt::format("written byte {}", found - copy.bytes().begin()),
                   std::to_integer<unsigned>(*found), std::to_integer<unsigned>(*written));
    }
  }

  verbena::qp &link_;
  request asked_;
  std::uint32_t depth_ = 0;
  payloads own_;
  payloads returned_;
  verbena::remote_mr remote_;
  phase now_ = phase::check;
  // Operations are numbered through all phases.
  std::uint32_t first_ = 0;
  std::uint32_t next_ = 0;
  std::uint32_t end_ = 0;
  verbena::clock::time_point origin_ = verbena::clock::now();
  std::vector<microseconds> samples_;
};

}  // namespace

percentiles percentiles_of(std::vector<microseconds> samples) {
  std::ranges::sort(samples);
  auto const at = [&](std::size_t per_mille) {
    return samples.at((samples.size() * per_mille + 999) / 1000 - 1);
  };
  return {at(500), at(990), at(999)};
}

task<measurement> measure(std::string_view address, verbena::connection_options const &options, request asked,
                          verbena::waiting waiting) {
  asked.check();
  auto const bytes = asked.serialize();
  auto asking = options;
  asking.user_data = bytes;
  auto const link = co_await verbena::connect(address, asking);
  trial current(*link, asked);
  try {
    co_return co_await verbena::with_timeout(request::max_time, current.run(waiting));
  } catch (verbena::error const &failure) {
    throw std::runtime_error(
        fmt::format("{} (if the server dropped this client, its own output says why)", failure.what()));
  }
}

}  // namespace bench
