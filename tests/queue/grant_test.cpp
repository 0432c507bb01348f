#include <set>

#include "support/by_hand.h"

namespace grant_test {

using namespace support;
using namespace verbena;
using verbena::access;

constexpr std::size_t size = 256;

grant::kind kind_for_a_region() { return has_windows() ? grant::kind::window : grant::kind::registration; }

// What a slice gets that is only part of its region. Soft-RoCE would open all of that through a window.
grant::kind kind_for_a_part(by_hand const &both) {
  return both.opened->name().starts_with("rxe") ? grant::kind::registration : kind_for_a_region();
}

// The far end lends. A slice of `allocate` gets a window, and the same bytes by pointer a registration.
struct lending : by_hand {
  explicit lending(grant::kind wanted, std::size_t length = size, access rights = access::all)
      : kind(wanted), memory(target(length, rights)) {}

  task<grant> lend(access rights, std::size_t offset = 0) const {
    auto const range = memory->slice(offset, size);
    auto asked =
        kind == grant::kind::window ? far->lend(range, rights) : far->lend(range.addr(), size, rights);
    auto lent = co_await std::move(asked);
    auto const for_a_slice = memory->length() != size ? kind_for_a_part(*this) : kind_for_a_region();
    EXPECT_EQ(lent.made_of(), kind == grant::kind::window ? for_a_slice : kind);
    co_return lent;
  }

  grant::kind kind;
  std::shared_ptr<local_mr> memory;
};

#define GRANT_TEST(name)                                                                        \
  task<void> name(grant::kind kind);                                                            \
  TEST(Window, name) { run(with_timeout(deadline, name(grant::kind::window))); }                \
  TEST(OwnRegistration, name) { run(with_timeout(deadline, name(grant::kind::registration))); } \
  task<void> name(grant::kind kind)

task<void> expect_dead(ends const &both, remote_mr key, std::span<std::byte const> lent) {
  auto const source = both.buffer(key.length());
  fill(source->bytes(), 9);
  auto const why = co_await failure_of(both.near->write(key, source));
  EXPECT_EQ(why.code(), completion_code(IBV_WC_REM_ACCESS_ERR)) << why.what();
  EXPECT_TRUE(is_zero(lent));
}

GRANT_TEST(LetsThePeerReadAndWriteItsRange) {
  lending const both(kind, 3 * size, access::none);
  auto const range = both.memory->slice(size, size);
  auto const lent = co_await both.lend(access::remote_read | access::remote_write, size);
  auto const borrowed = remote_grant::deserialize(lent.remote().serialize());
  EXPECT_EQ(borrowed.is_window(), lent.made_of() == grant::kind::window);
  auto const buffer = both.buffer(size);
  fill(buffer->bytes(), 1);
  co_await both.near->write(borrowed, buffer);
  EXPECT_TRUE(holds(range.bytes(), 1));
  fill(range.bytes(), 2);
  co_await both.near->read(borrowed, buffer);
  EXPECT_TRUE(holds(buffer->bytes(), 2));
}

GRANT_TEST(OpensNothingBeyondItsRange) {
  support::expected_mistake const wrong_range("wrong-range");
  // The byte before the range, one too many, and the byte after it.
  for (auto const &[offset, length] :
       std::array<std::pair<std::size_t, std::size_t>, 3>{{{size - 1, 1}, {size, size + 1}, {2 * size, 1}}}) {
    lending const both(kind, 3 * size);
    auto const lent = co_await both.lend(access::remote_write, size);
    remote_mr const beyond(both.memory->slice(offset).addr(), length, lent.remote().rkey());
    co_await expect_dead(both, beyond, both.memory->bytes());
  }
}

GRANT_TEST(GivesOnlyTheStatedRights) {
  support::expected_mistake const wrong_access("wrong-access");
  lending const both(kind);
  auto const lent = co_await both.lend(access::remote_read);
  co_await expect_dead(both, lent.remote(), both.memory->bytes());
}

GRANT_TEST(IsDeadOnceDestroyed) {
  support::expected_mistake const wrong_key("wrong-key");
  lending const both(kind);
  auto lent = co_await both.lend(access::remote_write);
  auto const key = lent.remote();
  lent = {};
  co_await expect_dead(both, key, both.memory->bytes());
}

task<void> send_unheard(qp &from) { static_cast<void>(co_await as_result(from.send("?", 1))); }

GRANT_TEST(IsRevokedWhileTheSendQueueIsStalled) {
  support::expected_mistake const wrong_key("wrong-key");
  lending const both(kind);
  auto lent = co_await both.lend(access::remote_write);
  scope stalled;
  stalled.spawn(send_unheard(*both.far));
  co_await sleep_for(a_moment);
  lent.revoke();
  EXPECT_EQ(lent.made_of(), grant::kind::none);
  co_await expect_dead(both, lent.remote(), both.memory->bytes());
  co_await both.far->close();
  co_await stalled.join();
}

GRANT_TEST(IsReturnedByASendThatTheLenderHearsOf) {
  support::expected_mistake const wrong_key("wrong-key");
  lending const both(kind);
  auto lent = co_await both.lend(access::remote_write);
  char text[5]{};
  auto const [reply, sent] = co_await when_all(both.far->recv(text, 4).with_receipt(),
                                               both.near->send("done", 4).returning(lent.remote()));
  EXPECT_STREQ(text, "done");
  EXPECT_EQ(reply.length, sent);
  EXPECT_EQ(reply.immediate, std::nullopt);
  EXPECT_EQ(reply.invalidated_key,
            lent.remote().is_window() ? std::optional(lent.remote().rkey()) : std::nullopt);
  lent.revoke(reply);
  co_await expect_dead(both, lent.remote(), both.memory->bytes());
}

GRANT_TEST(IsRevokedEvenByAReplyThatDidNotReturnIt) {
  support::expected_mistake const wrong_key("wrong-key");
  lending const both(kind);
  auto lent = co_await both.lend(access::remote_write);
  auto const other = co_await both.lend(access::remote_write);
  auto const [reply, sent] =
      co_await when_all(both.far->receive(), both.near->send("done", 4).returning(other.remote()));
  lent.revoke(reply);
  co_await expect_dead(both, lent.remote(), both.memory->bytes());
}

GRANT_TEST(OutlivesItsQpAndDomain) {
  grant lent;
  std::shared_ptr<local_mr> memory;
  {
    lending const both(kind);
    memory = both.memory;
    lent = co_await both.lend(access::remote_read);
    co_await both.far->close();
    EXPECT_EQ(lent.made_of(), lent.remote().is_window() ? grant::kind::none : grant::kind::registration);
    EXPECT_EQ((co_await failure_of(both.lend(access::remote_read))).cause(), errc::closed);
  }
  memory.reset();
  lent.revoke();
}

TASK_TEST(Grant, EndsWithItsRegion) {
  support::expected_mistake const wrong_key("wrong-key");
  for (auto const binding : {access::bind_windows, access::none}) {
    by_hand const both;
    std::vector<std::byte> bytes(size);
    std::optional region(both.domain->reg_mr(bytes.data(), size, access::local_write | binding));
    auto const lent = co_await both.far->lend(region->slice(), access::remote_write);
    EXPECT_EQ(lent.made_of(), binding == access::none ? grant::kind::registration : kind_for_a_region());
    region.reset();
    EXPECT_EQ(lent.made_of(), grant::kind::none);
    co_await expect_dead(both, lent.remote(), bytes);
  }
}

TASK_TEST(Grant, OutlivesABorrowedViewOfItsRegion) {
  by_hand const both;
  auto const memory = both.target(size);
  auto const lent = co_await both.far->lend(memory->slice(), access::remote_read);
  {
    local_mr const view(both.domain, memory->native_handle(), local_mr::ownership::borrowed);
  }
  EXPECT_EQ(lent.made_of(), kind_for_a_region());
  auto const next = co_await both.far->lend(memory->slice(), access::remote_read);
  EXPECT_EQ(next.made_of(), kind_for_a_region());
}

TASK_TEST(Grant, OfAPooledBufferIsAWindowWhereThatHoldsItsRange) {
  by_hand const both;
  buffer_pool pool(both.domain);
  auto const buffer = co_await pool.take(size);
  fill(buffer.bytes(), 1);
  auto const lent = co_await both.far->lend(buffer, access::remote_read);
  EXPECT_EQ(lent.made_of(), kind_for_a_part(both));
  auto const copy = both.buffer(size);
  co_await both.near->read(lent.remote(), copy);
  EXPECT_TRUE(holds(copy->bytes(), 1));
}

TASK_TEST(Grant, AReusedWindowRepeatsNoKey) {
  by_hand const both;
  auto const memory = both.target(8);
  auto const number = both.buffer(8);
  std::set<std::uint32_t> keys;
  std::set<std::uint32_t> windows;
  constexpr std::size_t rounds = 300;
  for (std::size_t round = 0; round < rounds; ++round) {
    auto lent = co_await both.far->lend(memory->slice(), access::remote_write);
    keys.insert(lent.remote().rkey());
    windows.insert(lent.remote().rkey() >> 8);
    ++number->as<std::uint64_t>()[0];
    co_await both.near->write(lent.remote(), number);
    auto const [reply, sent] =
        co_await when_all(both.far->receive(), both.near->send("", 0).returning(lent.remote()));
    lent.revoke(reply);
  }
  EXPECT_EQ(memory->as<std::uint64_t>()[0], rounds);
  if (!has_windows()) co_return;  // A registration's key is the device's choice.
  EXPECT_EQ(keys.size(), rounds);
  EXPECT_LT(windows.size(), 10U);
}

TASK_TEST(Grant, KeepsItsPlaceAmongOtherRequests) {
  by_hand const both;
  auto const memory = both.target(size);
  auto const [a, first, b, second, c, one, two, three] = co_await when_all(
      both.far->send("1", 1), both.far->lend(memory->slice(), access::remote_read), both.far->send("2", 1),
      both.far->lend(memory->slice(), access::remote_read), both.far->send("3", 1), both.near->receive(),
      both.near->receive(), both.near->receive());
  EXPECT_EQ(std::string(one.text()).append(two.text()).append(three.text()), "123");
  EXPECT_NE(first.remote().rkey(), second.remote().rkey());
}

TASK_TEST(Grant, ABindBehindAStalledSendTimesOutWithoutHarm) {
  by_hand const both;
  auto const memory = both.target(size);
  scope stalled;
  stalled.spawn(send_unheard(*both.far));
  co_await sleep_for(a_moment);
  auto const lent = co_await as_result(with_timeout(a_moment, both.far->lend(memory->slice(), access::all)));
  // A registration never waits.
  EXPECT_EQ(lent ? std::errc() : std::errc(lent.error().code().value()),
            has_windows() ? std::errc::timed_out : std::errc());
  EXPECT_EQ((co_await both.near->receive()).text(), "?");
  co_await stalled.join();
}

task<void> drop_then_receive(std::shared_ptr<local_mr> &memory, qp &at) {
  co_await sleep_for(a_moment);
  memory.reset();
  co_await at.receive();
}

TASK_TEST(Grant, ABindWhoseRegionEndsBeforeItIsPostedSparesTheQp) {
  by_hand const both;
  auto memory = both.target(size);
  auto const [sent, lent, nothing] =
      co_await when_all(both.far->send("?", 1), as_result(both.far->lend(memory->slice(), access::all)),
                        drop_then_receive(memory, *both.near));
  if (has_windows()) {
    EXPECT_THAT(lent.error(), fails_with(std::errc::operation_canceled, "region or grant ended"));
  } else {
    EXPECT_EQ(lent->made_of(), grant::kind::none);
  }
  EXPECT_FALSE(both.far->failure());
}

TASK_TEST(Grant, RefusesMistakesAndSparesTheQp) {
  by_hand const both;
  auto const memory = both.target(size);
  auto const stale = both.target(size)->slice();
  local_slice const too_long(memory->addr(), size + 1, memory->lkey());
  EXPECT_THAT(co_await failure_of(both.far->lend(memory->slice(), access::local_write)),
              fails_with(std::errc::invalid_argument, "remote_read"));
  EXPECT_THAT(co_await failure_of(both.far->lend(stale, access::all)),
              fails_with(std::errc::invalid_argument, "names no region"));
  EXPECT_EQ((co_await failure_of(both.far->lend(too_long, access::all))).code(), errc::out_of_bounds);
  EXPECT_EQ((co_await both.far->lend(memory->slice(0, 0), access::all)).made_of(), grant::kind::none);
  EXPECT_FALSE(both.far->failure());
}

TEST(Grant, DeserializingRefusesShortAndForeignBytes) {
  auto bytes = remote_grant().serialize();
  EXPECT_THAT([] { remote_grant::deserialize(remote_mr().serialize()); },
              refuses_with(errc::out_of_bounds, "remote_grant from 20 bytes: it has 21"));
  bytes.back() = 2;
  EXPECT_THROW(remote_grant::deserialize(bytes), error);
}

}  // namespace grant_test
