#include <verbena/datagram_qp.h>

#include <cstring>
#include <map>

#include "base/errors.h"
#include "base/impl_of.h"
#include "loop/pooled_task.h"
#include "transfer/next_message.h"
#include "verbs/gid.h"

namespace verbena {
namespace {

// No port has this address, so it chooses the best of its family.
constexpr ibv_gid any_ipv4{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};

qp_options as_qp_options(std::shared_ptr<pd> const &domain, datagram_options const &options) {
  auto const &port = *detail::required(domain, "a datagram_qp's pd").device_ptr();
  auto const ahead = std::clamp(options.ahead, 1U, static_cast<std::uint32_t>(port.attributes().max_qp_wr));
  return {
      .send_depth = options.send_depth,
      .recv_depth = ahead,
      .inline_size = options.inline_size,
      .message_size = datagram::header_size + detail::bytes_of(detail::impl_of(port).at_opening.active_mtu),
      .ahead = ahead,
      .gid_index = options.gid_index ? *options.gid_index : detail::choose_gid_index(port, any_ipv4),
      .traffic_class = options.traffic_class,
      .service_level = options.service_level,
      .pkey_index = options.pkey_index};
}

detail::pooled_task<datagram> next_datagram(std::shared_ptr<qp::impl> pair) {
  auto next = co_await as_result(detail::next_message(pair->receives));
  if (!next) co_yield detail::fail_with(next.error());
  co_return datagram(std::move(*next));
}

}  // namespace

std::uint32_t datagram::sender_qp_num() const {
  return detail::receive_ring::fields_of(whole_).report_.src_qp;
}

struct address_handle::parts {
  std::shared_ptr<pd> domain;
  detail::native<ibv_ah, ibv_destroy_ah> handle;
};

address_handle::address_handle(std::shared_ptr<pd> domain, ibv_ah_attr const &attributes)
    : parts_(new parts{std::move(domain)}) {
  auto asked = attributes;
  parts_->handle.reset(
      ibv_create_ah(detail::required(parts_->domain, "an address_handle's pd").native_handle(), &asked));
  if (parts_->handle) return;
  int const number = errno;
  throw detail::system_failure(number,
                               "cannot create an address handle for LID {} and GID {}, from GID index {}",
                               asked.dlid, detail::gid_text(asked.grh.dgid), asked.grh.sgid_index);
}

address_handle::~address_handle() = default;

ibv_ah *address_handle::native_handle() const { return parts_->handle.get(); }

// Making a handle is a system call on a NIC, so a reply reuses the one for its port.
class datagram_qp::path_cache {
 public:
  std::shared_ptr<address_handle> find(std::shared_ptr<pd> const &domain, ibv_ah_attr const &way) {
    auto const &gid = way.grh.dgid.global;
    key const sought{
        way.dlid,          way.sl,          way.grh.traffic_class, way.is_global, way.grh.sgid_index,
        gid.subnet_prefix, gid.interface_id};
    std::scoped_lock const lock(mutex_);
    if (auto const known = handles_.find(sought); known != handles_.end()) return known->second;
    // Senders choose the keys, so their number is bounded.
    if (handles_.size() == capacity) handles_.clear();
    return handles_.emplace(sought, std::make_shared<address_handle>(domain, way)).first->second;
  }

 private:
  using key = std::tuple<std::uint16_t, std::uint8_t, std::uint8_t, std::uint8_t, std::uint8_t, std::uint64_t,
                         std::uint64_t>;
  static constexpr std::size_t capacity = 4096;

  std::mutex mutex_;
  std::map<key, std::shared_ptr<address_handle>> handles_;
};

datagram_qp::datagram_qp(std::shared_ptr<pd> domain, std::shared_ptr<cq> const &completions,
                         datagram_options const &options)
    : impl_(qp::impl::create({domain, completions, completions, nullptr, IBV_QPT_UD},
                             as_qp_options(domain, options), nullptr)),
      sends_(&impl_->sends),
      paths_(std::make_unique<path_cache>()),
      qkey_(options.qkey) {
  try {
    impl_->open_for_datagrams(qkey_);
  } catch (...) {
    qp::impl::release(std::move(impl_));
    throw;
  }
}

datagram_qp::~datagram_qp() { qp::impl::release(std::move(impl_)); }

std::size_t datagram_qp::max_size() const { return impl_->options().message_size - datagram::header_size; }

std::vector<std::uint8_t> datagram_qp::serialize() const {
  auto own = impl_->address(*impl_->options().gid_index);
  own.psn = qkey_;
  std::vector<std::uint8_t> bytes;
  own.append_to(bytes, {});
  return bytes;
}

destination datagram_qp::resolve(std::span<std::uint8_t const> serialized) {
  constexpr auto size = detail::qp_address::serialized_size;
  if (serialized.size() != size) {
    throw detail::failure(errc::bad_address, "a datagram QP's address has {} bytes, not {}", size,
                          serialized.size());
  }
  auto const [peer, user_data] = detail::qp_address::parse(serialized.first<size>());
  if (user_data != 0 || peer.number >> 24 != 0)
    throw detail::failure(errc::bad_address, "these bytes are no datagram QP's address");
  auto const way =
      detail::vector_to({.peer = peer, .gid_index = *impl_->options().gid_index}, impl_->options(),
                        static_cast<std::uint8_t>(pd_ptr()->device_ptr()->port_num()));
  return {paths_->find(pd_ptr(), way), peer.number, peer.psn};
}

destination datagram_qp::sender_of(datagram const &received) {
  auto const &port = detail::impl_of(*pd_ptr()->device_ptr());
  auto const &from = detail::receive_ring::fields_of(received.whole_).report_;
  ibv_wc completion{.src_qp = from.src_qp, .wc_flags = from.wc_flags & IBV_WC_GRH};
  // On Ethernet, irdma and bnxt_re leave rubbish in these.
  if (port.at_opening.link_layer != IBV_LINK_LAYER_ETHERNET) {
    completion.slid = from.slid;
    completion.sl = from.sl;
  }
  ibv_grh header{};
  std::memcpy(&header, received.whole_.bytes().data(), sizeof header);
  ibv_ah_attr way{};
  if (ibv_init_ah_from_wc(port.context, port.number, &completion, &header, &way) != 0) {
    throw detail::failure(errc::bad_address, "there is no way back to the sender of a datagram, QP {:#x}",
                          from.src_qp);
  }
  way = detail::vector_to({.vector = way}, impl_->options(), port.number);
  return {paths_->find(pd_ptr(), way), from.src_qp, qkey_};
}

void datagram_qp::aim(detail::operation &send, destination const &to) {
  send.wr.ud = {detail::required(to.path, "a datagram's address handle").native_handle(), to.qp_num, to.qkey};
}

detail::returnable<datagram> datagram_qp::receive() {
  return {next_datagram(impl_), impl_, [](std::shared_ptr<void> const &pair, datagram &taken) {
            detail::put_back(*static_cast<qp::impl *>(pair.get()), std::move(taken.whole_));
          }};
}

task<void> datagram_qp::close() { return qp::impl::close_and_wait(impl_); }

std::shared_ptr<pd> const &datagram_qp::pd_ptr() const { return impl_->domain(); }
std::uint32_t datagram_qp::qp_num() const { return impl_->number(); }
ibv_qp *datagram_qp::native_handle() const { return impl_->handle_if_open(); }

}  // namespace verbena
