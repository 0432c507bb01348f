#pragma once

#include <rdmapp/cq.h>
#include <rdmapp/device.h>
#include <rdmapp/error.h>
#include <rdmapp/mr.h>
#include <rdmapp/pd.h>
#include <rdmapp/srq.h>
#include <verbena/qp.h>

namespace rdmapp {

using verbena::qp;

/// What a peer's `qp::serialize` gave.
struct deserialized_qp {
  struct qp_header {
    static constexpr std::size_t kSerializedSize = 30;

    std::uint16_t lid;
    std::uint32_t qp_num;
    std::uint32_t sq_psn;
    std::uint32_t user_data_size;
    ibv_gid gid;
  };

  /// Reads `qp_header::kSerializedSize` bytes. The user data that follows them is the caller's to read.
  template <class Bytes>
  static deserialized_qp deserialize(Bytes next) {
    auto const read_big_endian = [&next]<class Field>(Field &field) {
      for (std::size_t count = 0; count < sizeof field; ++count)
        field = static_cast<Field>(field << 8 | static_cast<std::uint8_t>(*next++));
    };
    deserialized_qp peer{};
    read_big_endian(peer.header.lid);
    read_big_endian(peer.header.qp_num);
    read_big_endian(peer.header.sq_psn);
    read_big_endian(peer.header.user_data_size);
    for (auto &byte : peer.header.gid.raw) read_big_endian(byte);
    return peer;
  }

  qp_header header;
  std::vector<std::uint8_t> user_data;
};

using qp_header = deserialized_qp::qp_header;

}  // namespace rdmapp
