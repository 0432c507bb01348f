#include <sys/un.h>

#include "fabric/message.h"
#include "settings/settings.h"
#include "soft/launch.h"
#include "verbs/datagram.h"

namespace verbs {
namespace {

std::string own_fabric() { return soft::settings::from_environment().fabric.name; }

// What a write from another `verbena run`, on that fabric, ends with. The two meet on an inherited socket.
void expect_from_fabric(std::string const &fabric, ibv_wc_status expected) {
  constexpr int inherited = 100;
  auto const initiate = [&] {
    support::line const other(inherited);
    device const nic;
    endpoint a(nic);
    a.be_impatient();
    meet(a, other);
    EXPECT_EQ(a.run({IBV_WR_RDMA_WRITE, {a.memory.local(0, 8)}, other.get<ibv_sge>()}), expected);
  };
  if (is_relaunched()) relaunched({}, initiate);
  support::child launcher([&](support::line &parent) {
    ASSERT_EQ(dup2(parent.fd(), inherited), inherited);
    relaunched({"--fabric", fabric}, initiate);
  });
  device const nic;
  endpoint b(nic);
  meet(b, launcher);
  launcher.put(b.memory.remote());
  EXPECT_TRUE(launcher.passed());
  EXPECT_EQ(b.memory.untouched(), expected != IBV_WC_SUCCESS);
}

TEST(two_runs, of_one_fabric_meet) { expect_from_fabric(own_fabric(), IBV_WC_SUCCESS); }

TEST(two_runs, of_different_fabrics_never_meet) {
  expect_from_fabric("other-" + std::to_string(getpid()), IBV_WC_RETRY_EXC_ERR);
}

// Plays a process on the fabric, by hand.
class mock_peer {
 public:
  // No device claims the last block.
  static constexpr std::uint32_t number = (soft::shm::block_count - 1) * soft::shm::block_size;

  struct heard {
    ssize_t size;  // 0 or less once the link is closed
    std::uint32_t version;
    std::size_t descriptors;
  };

  void listen() const {
    attach(bind, number);
    must(::listen(socket_.fd(), 8), "listen");
  }
  void accept() { socket_ = support::line(::accept(socket_.fd(), nullptr, nullptr)); }
  void dial(std::uint32_t qpn) { attach(connect, qpn); }

  void enquire(std::uint32_t version) const {
    soft::message const enquiry{.version = version, .what = soft::message::kind::greeting};
    send(socket_.fd(), &enquiry, sizeof enquiry, MSG_NOSIGNAL);
  }

  heard hear() const {
    std::uint32_t version = 0;
    iovec vector{&version, sizeof version};
    alignas(cmsghdr) std::array<char, 256> control{};
    msghdr header{
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    auto const size = recvmsg(socket_.fd(), &header, MSG_CMSG_CLOEXEC);
    auto const *rights = size > 0 ? CMSG_FIRSTHDR(&header) : nullptr;
    std::vector<int> handed(rights == nullptr ? 0 : (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (rights != nullptr) std::memcpy(handed.data(), CMSG_DATA(rights), handed.size() * sizeof(int));
    std::ranges::for_each(handed, close);
    return {size, version, handed.size()};
  }

 private:
  void attach(decltype(&connect) call, std::uint32_t qpn) const {
    auto const name = prefix_ + std::to_string(qpn / soft::shm::block_size);
    sockaddr_un address{.sun_family = AF_UNIX};
    auto const length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(&address.sun_path[1], name.size());
    must(call(socket_.fd(), reinterpret_cast<sockaddr *>(&address), static_cast<socklen_t>(length)),
         "attach");
  }

  std::string prefix_ = "verbena/" + std::to_string(geteuid()) + '/' + own_fabric() + "/qp/";
  support::line socket_{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
};

struct a_stranger : testing::Test {
  device nic;
  mailbox box{nic};
  mock_peer mock;
};

TEST_F(a_stranger, that_the_program_names_gets_the_memory_and_the_version) {
  mock.listen();
  endpoint a(nic);
  a.connect({nic.gid, nic.link.lid, mock_peer::number});
  mock.accept();
  auto const greeting = mock.hear();
  EXPECT_EQ(greeting.version, soft::shm::version);
  EXPECT_EQ(greeting.descriptors, 3U);
}

TEST_F(a_stranger, that_greets_with_no_segment_gets_nothing) {
  mock.dial(box.self.qpn);
  mock.enquire(soft::shm::version);
  EXPECT_LE(mock.hear().size, 0);
}

TEST_F(a_stranger, that_is_sent_datagrams_gets_the_segment_and_the_inbox_and_no_memory) {
  mock.listen();
  box.post(box.letter(mock_peer::number));
  mock.accept();
  auto const enquiry = mock.hear();
  EXPECT_GT(enquiry.size, 0);
  EXPECT_EQ(enquiry.descriptors, 2U);
}

TEST_F(a_stranger, of_another_version_is_refused_when_it_calls) {
  mock.dial(box.self.qpn);
  mock.enquire(soft::shm::version + 1);
  EXPECT_LE(mock.hear().size, 0);
}

TEST_F(a_stranger, of_another_version_is_refused_when_it_answers) {
  mock.listen();
  box.post(box.letter(mock_peer::number));
  mock.accept();
  mock.enquire(soft::shm::version + 1);
  EXPECT_TRUE(completes(box.send_cq));
  EXPECT_EQ(box.state(), IBV_QPS_RTS);
}

TEST_F(a_stranger, that_never_answers_does_not_hold_up_datagrams_for_ever) {
  mock.listen();
  box.expect_letter();
  box.post(box.letter(mock_peer::number));
  box.post(box.letter(box.self.qpn));
  EXPECT_TRUE(completes(box.recv_cq));
}

constexpr uid_t nobody = 65534;

TEST(AsRootAnotherUser, is_refused_when_it_calls) {
  device const nic;
  mailbox const box(nic);
  support::child other([&](support::line &) {
    mock_peer mock;
    must(setuid(nobody), "setuid");
    mock.dial(box.self.qpn);
    mock.enquire(soft::shm::version);
    EXPECT_LE(mock.hear().size, 0);
  });
  EXPECT_TRUE(other.passed());
}

TEST(AsRootAnotherUser, is_handed_nothing_when_it_holds_one_of_our_names) {
  support::child other([](support::line &parent) {
    mock_peer mock;
    must(setuid(nobody), "setuid");
    mock.listen();
    parent.signal();
    mock.accept();
    EXPECT_LE(mock.hear().size, 0);
  });
  other.wait();
  device const nic;
  endpoint a(nic);
  a.aim({nic.gid, nic.link.lid, mock_peer::number});
  a.advance(IBV_QPS_INIT);
  EXPECT_EQ(a.try_move(IBV_QPS_RTR, mask_for(IBV_QPS_RTR)), EACCES);
  EXPECT_TRUE(other.passed());
}

}  // namespace
}  // namespace verbs
