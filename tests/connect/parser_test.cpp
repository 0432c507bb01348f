#include "connect/address.h"
#include "connect/fixture.h"
#include "connect/handshake.h"
#include "connect/private_data.h"
#include "support/property.h"

namespace connecting {

namespace detail = verbena::detail;
namespace handshake = detail::handshake;
using support::for_all;
using byte_string = std::vector<std::uint8_t>;

template <class Parse>
static std::error_code code_from(Parse parse) {
  try {
    parse();
  } catch (verbena::error const &refusal) {
    return refusal.code();
  }
  return {};
}

// Unlike RapidCheck's own, these cover their whole range from the first case on.
template <class T>
static T any() {
  return *rc::gen::resize(100, rc::gen::arbitrary<T>());
}
static std::size_t any_below(std::size_t limit) { return any<std::size_t>() % limit; }

static byte_string any_bytes(std::size_t count) {
  return *rc::gen::container<byte_string>(count, rc::gen::resize(100, rc::gen::arbitrary<std::uint8_t>()));
}

static handshake::offer any_offer() {
  handshake::offer made{any<std::uint8_t>(),
                        256U << any_below(5),
                        any<std::uint8_t>(),
                        any<std::uint8_t>(),
                        {any<std::uint16_t>(), any<std::uint32_t>() >> 8, any<std::uint32_t>() >> 8},
                        any_bytes(any_below(40)),
                        any<std::uint64_t>()};
  std::ranges::copy(any_bytes(sizeof(ibv_gid)), made.address.gid.raw);
  return made;
}

static byte_string read_and_rewrite(std::span<std::uint8_t const> message) {
  auto const header = handshake::parse_header(message.first<handshake::header_size>());
  return handshake::encode(header.what, handshake::parse_offer(message.subspan(handshake::header_size)));
}

TEST(HandshakeParser, ReadsWhatWasWritten) {
  for_all([] {
    auto const message = handshake::encode(handshake::kind::reply, any_offer());
    RC_ASSERT(read_and_rewrite(message) == message);
  });
}

TEST(HandshakeParser, RefusesABodyOfAnyOtherLength) {
  for_all([] {
    auto message = handshake::encode(handshake::kind::request, any_offer());
    auto const size = handshake::header_size + any_below(100);
    RC_PRE(size != message.size());
    message.resize(size);
    RC_ASSERT(code_from([&] { read_and_rewrite(message); }) == errc::bad_handshake);
  });
}

TEST(HandshakeParser, RefusesADamagedBodyOrReadsItFaithfully) {
  for_all([] {
    auto message = handshake::encode(handshake::kind::request, any_offer());
    message[handshake::header_size + any_below(message.size() - handshake::header_size)] =
        any<std::uint8_t>();
    byte_string again;
    auto const code = code_from([&] { again = read_and_rewrite(message); });
    bool const is_sound = code ? code == errc::bad_handshake : again == message;
    RC_ASSERT(is_sound);
  });
}

TEST(AddressParser, ReadsEveryForm) {
  for_all([] {
    auto const name = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("abc019.-")));
    bool const is_ipv6 = any<bool>();
    auto const host = is_ipv6 ? "::" + name : name;
    auto const port = any<std::uint16_t>();
    auto const parsed =
        detail::host_and_port::parse((is_ipv6 ? '[' + host + ']' : host) + ':' + std::to_string(port));
    RC_ASSERT(parsed.host == host && parsed.port == port);
  });
}

TEST(AddressParser, RefusesAnyTextOrLosesNothingOfIt) {
  for_all([] {
    auto const text =
        *rc::gen::container<std::string>(any_below(7), rc::gen::elementOf(std::string("a19::[] \n")));
    detail::host_and_port parsed;
    auto const code = code_from([&] { parsed = detail::host_and_port::parse(text); });
    auto const rest = ':' + std::to_string(parsed.port);
    bool const is_sound = code ? code == errc::bad_address
                               : text == parsed.host + rest || text == '[' + parsed.host + ']' + rest;
    RC_ASSERT(is_sound);
  });
}

TEST(RegionParser, ReadsAnyWholeDescriptorThatDoesNotWrap) {
  for_all([] {
    auto const bytes = any_bytes(verbena::remote_mr::serialized_size);
    std::span<std::uint8_t const> rest = bytes;
    auto const address = detail::consume<std::uint64_t>(rest);
    bool const wraps = address + detail::consume<std::uint64_t>(rest) < address;
    byte_string again;
    auto const code = code_from([&] { again = verbena::remote_mr::deserialize(bytes).serialize(); });
    bool const is_sound = wraps ? code == errc::out_of_bounds : again == bytes;
    RC_ASSERT(is_sound);
  });
}

TEST(RegionParser, RefusesAShortDescriptor) {
  for_all([] {
    auto const bytes = any_bytes(any_below(verbena::remote_mr::serialized_size));
    RC_ASSERT(code_from([&] { verbena::remote_mr::deserialize(bytes); }) == errc::out_of_bounds);
  });
}

TEST(QpAddressParser, ReadsWhatWasWritten) {
  for_all([] {
    auto const given = any_offer();
    byte_string bytes;
    given.address.append_to(bytes, given.user_data);
    auto const [read, announced] =
        detail::qp_address::parse(std::span(bytes).first<detail::qp_address::serialized_size>());
    bool const is_same = read.lid == given.address.lid && read.number == given.address.number &&
                         read.psn == given.address.psn &&
                         std::ranges::equal(read.gid.raw, given.address.gid.raw) &&
                         announced == given.user_data.size();
    RC_ASSERT(is_same);
  });
}

TEST(PrivateDataParser, GivesThePaddedBytesWithOrWithoutANote) {
  for_all([] {
    detail::private_data given{any_bytes(any_below(51))};
    if (any<bool>()) given.mtu = 256U << any_below(5);
    auto sent = given.encode(detail::private_data::message::request);
    sent.resize(connection_options::max_cm_request_data);
    given.bytes.resize(sent.size());
    auto const read = detail::private_data::parse(sent);
    RC_ASSERT(read.bytes == given.bytes);
    RC_ASSERT(read.mtu.value_or(0) == given.mtu.value_or(0));
  });
}

}  // namespace connecting
