#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace verbena {

/// What is left unset gets a default that fits the device. A value beyond the device's limit is an error.
struct qp_options {
  /// Requests that can be posted at once; further ones wait. By default 256.
  std::optional<std::uint32_t> send_depth;
  /// The same for receives. A QP with an SRQ ignores it.
  std::optional<std::uint32_t> recv_depth;
  /// Entries in one request's gather or scatter list; by default 4.
  std::optional<std::uint32_t> entries;
  /// Sends and writes up to this size go inline. By default 128, or as much of that as the device grants.
  std::optional<std::uint32_t> inline_size;
  /// Lets layouts use indirect keys, if the device has them: see `qp::has_umr`. On a ConnectX small messages
  /// then no longer arrive inside their completions, which slows them a little.
  bool umr = false;

  /// The size of the library's receive buffers, and so the longest message that `receive()` takes.
  std::size_t message_size = 4096;
  /// How many of them `receive()` keeps posted.
  std::uint32_t ahead = 16;

  /// How long to wait for an acknowledgement, rounded up to 4.096 µs times a power of two; 0 for ever. With
  /// the default retries, a connection rides out four seconds of silence.
  std::chrono::microseconds ack_timeout{500'000};
  /// How often to try again after that, up to 7.
  std::uint8_t retries = 7;
  /// How long a peer should pause when it finds no receive here.
  std::chrono::microseconds rnr_delay{40};
  /// How often to try again when the peer has no receive, up to 6; unset for ever.
  std::optional<std::uint8_t> rnr_retries;
  /// How often an idle QP probes its peer with an empty write, to learn that it is gone; 0 for never. By
  /// default 1 s. A QP connected by hand then begins with its first success, or after 16 times its retries'
  /// span, since its peer may not be ready before. The peer's QP must allow remote writes.
  std::optional<std::chrono::milliseconds> keep_alive;
  /// How long a send, read, write or atomic that is cancelled while posted may take to complete. Only then is
  /// the QP failed, to get the buffer back.
  std::chrono::milliseconds grace{100};

  /// By default the connection's own address, and 0 for a QP connected by hand.
  std::optional<int> gid_index;
  /// The greatest MTU: a power of two from 256 to 4096 bytes, which is the default. It is lowered to the
  /// port's, and by `connect` and `listen` to the peer's.
  std::optional<std::uint32_t> mtu;
  /// Reads and atomics that may be outstanding each way, by default 16. It is lowered like the MTU.
  std::optional<std::uint8_t> read_depth;

  /// The IP header's type of service on RoCE: four times the DSCP, plus the ECN bits. A lossless fabric is so
  /// in one class only. By default RDMA CM's choice, or else 0.
  std::optional<std::uint8_t> traffic_class;
  /// From 0 to 15: InfiniBand's service level, or a VLAN's priority. By default RDMA CM's choice, or else 0.
  std::optional<std::uint8_t> service_level;
  /// The partition, by its place in the port's P_Key table. By default RDMA CM's choice, or else 0.
  std::optional<std::uint16_t> pkey_index;
};

}  // namespace verbena
