#pragma once

#include <verbena/rpc/codec.h>

namespace verbena::rpc {

/// A message of Protocol Buffers, full or lite. Verbena itself does not link that library.
template <class T>
concept protobuf_message = requires(T message, std::string bytes) {
  message.GetTypeName();
  { message.SerializeToString(&bytes) } -> std::same_as<bool>;
  { message.ParseFromArray(bytes.data(), 0) } -> std::same_as<bool>;
};

/// Its name is the message's, so fields may be added as Protocol Buffers allows.
template <protobuf_message T>
  requires(!plain_data<T>)
struct codec<T> {
  static std::string name() { return std::string(T().GetTypeName()); }
  static std::string encode(T const &message) {
    std::string bytes;
    if (!message.SerializeToString(&bytes)) throw error(errc::wrong_type, "cannot serialize a " + name());
    return bytes;
  }
  static T decode(std::span<std::byte const> bytes) {
    T message;
    if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
      throw std::invalid_argument("it does not parse");
    return message;
  }
};

}  // namespace verbena::rpc
