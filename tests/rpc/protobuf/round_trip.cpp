// The codec for Protocol Buffers, on messages that come with that library.
#include <google/protobuf/wrappers.pb.h>
#include <verbena/rpc.h>

#include <cstdio>

namespace {

using namespace std::chrono_literals;
using google::protobuf::Int64Value;
using google::protobuf::StringValue;

constexpr verbena::rpc::method<StringValue, Int64Value> measure{"measure"};
constexpr verbena::rpc::method<Int64Value, Int64Value> mistaken{"measure"};

verbena::task<bool> ask(verbena::rpc::service &service) {
  auto client = co_await verbena::rpc::connect(service.address());
  StringValue text;
  text.set_value("hello");
  auto const length = co_await client.call(measure, text);
  auto const refused = co_await verbena::as_result(client.call(mistaken, length));
  service.stop(1s);
  co_return length.value() == 5 && !refused && refused.error().code() == verbena::errc::wrong_type;
}

verbena::task<bool> both() {
  auto service = co_await verbena::rpc::listen("127.0.0.1:0");
  service.handle(measure, [](StringValue const &text) {
    Int64Value length;
    length.set_value(std::ssize(text.value()));
    return length;
  });
  co_return std::get<1>(co_await verbena::when_all(service.serve(), ask(service)));
}

}  // namespace

int main() try {
  return verbena::run(verbena::with_timeout(60s, both())) ? 0 : 1;
} catch (std::exception const &failure) {
  std::puts(failure.what());
  return 1;
}
