#pragma once

#include <rdmapp/cq.h>
#include <rdmapp/detail/awaitable.h>
#include <rdmapp/device.h>
#include <rdmapp/error.h>
#include <rdmapp/mr.h>
#include <rdmapp/pd.h>
#include <rdmapp/srq.h>
#include <verbena/qp.h>

namespace rdmapp {

/// Verbena's QP. In rdmapp's two forms its operations count in 32 bits, and with an SRQ any QP may fill a
/// `recv`. Every other form is Verbena's own.
class qp : public verbena::qp {
  using base = verbena::qp;
  using region = std::shared_ptr<local_mr>;

 public:
  using send_awaitable =
      detail::awaitable<std::uint32_t, transfer, decltype(std::declval<base &>().write({}, region()))>;
  using recv_awaitable = detail::awaitable<std::pair<std::uint32_t, std::optional<std::uint32_t>>, reception,
                                           decltype(std::declval<base &>().recv(region()))>;

  /// The rest is as for `verbena::qp`: one CQ or two, then an SRQ.
  template <class... Rest>
  qp(std::shared_ptr<pd> const &domain, Rest &&...rest) : base(domain, std::forward<Rest>(rest)...) {}
  template <class... Rest>
  qp(std::uint16_t lid, std::uint32_t qpn, std::uint32_t psn, ibv_gid gid, std::shared_ptr<pd> const &domain,
     Rest &&...rest)
      : base(lid, qpn, psn, gid, domain, std::forward<Rest>(rest)...) {}

  std::shared_ptr<pd> pd_ptr() const { return std::static_pointer_cast<pd>(base::pd_ptr()); }
  std::shared_ptr<qp> shared_from_this() { return std::static_pointer_cast<qp>(base::shared_from_this()); }

  using base::compare_and_swap;
  using base::fetch_and_add;
  using base::read;
  using base::recv;
  using base::send;
  using base::write;
  using base::write_with_imm;

  send_awaitable send(void const *data, std::size_t length) { return {base::send(data, length), length}; }
  send_awaitable send(region local) { return {base::send(local), length_of(local)}; }

  send_awaitable read(remote_mr const &remote, void *data, std::size_t length) {
    return {base::read(remote, data, length), length};
  }
  send_awaitable read(remote_mr const &remote, region local) {
    return {base::read(remote, local), length_of(local)};
  }

  send_awaitable write(remote_mr const &remote, void const *data, std::size_t length) {
    return {base::write(remote, data, length), length};
  }
  send_awaitable write(remote_mr const &remote, region local) {
    return {base::write(remote, local), length_of(local)};
  }

  send_awaitable write_with_imm(remote_mr const &remote, void const *data, std::size_t length,
                                std::uint32_t imm) {
    return {base::write_with_imm(remote, data, length, imm), length};
  }
  send_awaitable write_with_imm(remote_mr const &remote, region local, std::uint32_t imm) {
    return {base::write_with_imm(remote, local, imm), length_of(local)};
  }

  send_awaitable fetch_and_add(remote_mr const &remote, void *data, std::size_t length, std::uint64_t add) {
    return {base::fetch_and_add(remote, data, length, add), length};
  }
  send_awaitable fetch_and_add(remote_mr const &remote, region local, std::uint64_t add) {
    return {base::fetch_and_add(remote, local, add), length_of(local)};
  }

  send_awaitable compare_and_swap(remote_mr const &remote, void *data, std::size_t length,
                                  std::uint64_t compare, std::uint64_t swap) {
    return {base::compare_and_swap(remote, data, length, compare, swap), length};
  }
  send_awaitable compare_and_swap(remote_mr const &remote, region local, std::uint64_t compare,
                                  std::uint64_t swap) {
    return {base::compare_and_swap(remote, local, compare, swap), length_of(local)};
  }

  recv_awaitable recv(void *data, std::size_t length) {
    return {recv_from_any(std::span(static_cast<std::byte *>(data), length)), length};
  }
  recv_awaitable recv(region local) { return {recv_from_any(local), length_of(local)}; }

 private:
  static std::size_t length_of(region const &local) { return local ? local->length() : 0; }
};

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
