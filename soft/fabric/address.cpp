#include "fabric/address.h"

#include <endian.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <bit>
#include <cstring>
#include <numeric>

#include "os/failure.h"

namespace soft {
namespace {

constexpr std::uint8_t infiniband_transport = 0x1b;
constexpr std::size_t ipv4_in_gid = sizeof(ibv_gid) - sizeof(in_addr);

// RoCE v2 over IPv4 has no routing header: its IP header stands in the last 20 bytes.
struct ipv4_grh {
  std::array<std::byte, sizeof(ibv_grh) - sizeof(iphdr)> unused;
  iphdr ip;
};

std::uint16_t checksum_of(iphdr const &ip) {
  auto const words = std::bit_cast<std::array<std::uint16_t, sizeof ip / 2>>(ip);
  auto sum = std::accumulate(words.begin(), words.end(), 0U);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<std::uint16_t>(~sum);
}

// Gives an IPv4 header the shape of the others.
ibv_grh as_routing_header(ibv_grh const &received) {
  auto const ip = std::bit_cast<ipv4_grh>(received).ip;
  if (be32toh(received.version_tclass_flow) >> 28 == 6) return received;
  require(ip.version == 4, "grh points at no routing header; it is the first 40 bytes of the receive");
  return {.version_tclass_flow = htobe32(std::uint32_t{ip.tos} << 20),
          .next_hdr = ip.protocol,
          .hop_limit = ip.ttl,
          .sgid = ipv4_gid(ip.saddr),
          .dgid = ipv4_gid(ip.daddr)};
}

}  // namespace

address address::resolve(ibv_ah handle, port const &from, ibv_ah_attr const &asked) {
  auto const source = from.gid(asked.grh.sgid_index).value_or(ibv_gid_entry{});
  return {handle,
          from.resolve(asked),
          asked.grh,
          source.gid,
          static_cast<ibv_gid_type>(source.gid_type),
          asked.is_global != 0,
          asked.sl};
}

ibv_grh address::header_for(std::size_t payload, bool has_immediate) const {
  if (!is_global) return {};
  constexpr std::size_t transport_headers_and_checksum = 12 + 8 + 4;
  bool const in_udp = type == IBV_GID_TYPE_ROCE_V2;
  auto const length = (in_udp ? sizeof(udphdr) : 0) + transport_headers_and_checksum +
                      (has_immediate ? 4 : 0) + (payload + 3) / 4 * 4;
  if (!in_udp || !is_ipv4(source)) {
    return {htobe32(6U << 28 | std::uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xfffff)),
            htobe16(static_cast<std::uint16_t>(length)),
            in_udp ? std::uint8_t{IPPROTO_UDP} : infiniband_transport,
            route.hop_limit,
            source,
            route.dgid};
  }
  iphdr ip{};
  ip.version = 4;
  ip.ihl = sizeof ip / 4;
  ip.tos = route.traffic_class;
  ip.tot_len = htobe16(static_cast<std::uint16_t>(sizeof ip + length));
  ip.frag_off = htobe16(IP_DF);
  ip.ttl = route.hop_limit;
  ip.protocol = IPPROTO_UDP;
  std::memcpy(&ip.saddr, &source.raw[ipv4_in_gid], sizeof ip.saddr);
  std::memcpy(&ip.daddr, &route.dgid.raw[ipv4_in_gid], sizeof ip.daddr);
  ip.check = checksum_of(ip);
  return std::bit_cast<ibv_grh>(ipv4_grh{.ip = ip});
}

ibv_ah_attr reply_address(port const &at, ibv_wc const &received, ibv_grh const *header) {
  ibv_ah_attr reply{.dlid = received.slid,
                    .sl = received.sl,
                    .src_path_bits = received.dlid_path_bits,
                    .port_num = port::number};
  if ((received.wc_flags & IBV_WC_GRH) == 0) return reply;
  require(header != nullptr, "the completion has IBV_WC_GRH, and grh is null");
  ibv_grh aligned;  // A receive's buffer may start anywhere.
  std::memcpy(&aligned, static_cast<void const *>(header), sizeof aligned);
  auto const routing = as_routing_header(aligned);
  auto const without_udp = port::is_roce() ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB;
  auto const own =
      at.find_gid(routing.dgid, routing.next_hdr == IPPROTO_UDP ? IBV_GID_TYPE_ROCE_V2 : without_udp);
  require(own.has_value(), ENOENT, "the header's destination is none of this port's GIDs");
  auto const flow = be32toh(routing.version_tclass_flow);
  reply.is_global = 1;
  reply.grh = {routing.sgid, flow & 0xfffff, static_cast<std::uint8_t>(own->gid_index), routing.hop_limit,
               static_cast<std::uint8_t>(flow >> 20)};
  return reply;
}

}  // namespace soft
