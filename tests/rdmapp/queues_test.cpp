// The verbs objects and the poller, spelled as rdmapp's programs spell them.
#include <gmock/gmock.h>
#include <rdmapp/rdmapp.h>

#include <list>
#include <numeric>

#include "support/expected_mistake.h"
#include "verbs/resources.h"

namespace rdmapp {
namespace {

using reception = std::pair<uint32_t, std::optional<uint32_t>>;
using std::make_shared;

template <class Operation>
auto started(Operation operation) -> task<decltype(operation.await_resume())> {
  co_return co_await operation;
}

template <class Operation>
auto finished(Operation operation) {
  return started(std::move(operation)).get_future().get();
}

template <class T>
bool is_ready(task<T> &running) {
  return running.get_future().wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Two connected QPs on one CQ, which nothing polls yet.
class queues : public testing::Test {
 protected:
  queues() { connect(nullptr); }

  void connect(std::shared_ptr<srq> const &shared) {
    near = make_shared<qp>(domain, completions, nullptr);
    auto const first = deserialized_qp::deserialize(near->serialize().begin()).header;
    far = make_shared<qp>(first.lid, first.qp_num, first.sq_psn, first.gid, domain, completions, shared);
    auto const second = deserialized_qp::deserialize(far->serialize().data()).header;
    near->rtr(second.lid, second.qp_num, second.sq_psn, second.gid);
    near->rts();
  }

  template <class T>
  std::shared_ptr<local_mr> registered(T &object) {
    return make_shared<local_mr>(domain->reg_mr(&object, sizeof(object)));
  }

  remote_mr target() const { return remote_mr::deserialize(theirs_mr->serialize().cbegin()); }

  void post_write(uint64_t wr_id) {
    ibv_sge entry{reinterpret_cast<uint64_t>(&ours), sizeof(ours), ours_mr->lkey()};
    ibv_send_wr request{.wr_id = wr_id,
                        .sg_list = &entry,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr = {.rdma = {reinterpret_cast<uint64_t>(&theirs), theirs_mr->rkey()}}};
    ibv_send_wr *bad = nullptr;
    near->post_send(request, bad);
  }

  void post_receive(uint64_t wr_id) const {
    ibv_sge entry{reinterpret_cast<uint64_t>(&theirs), sizeof(theirs), theirs_mr->lkey()};
    ibv_recv_wr *bad = nullptr;
    std::as_const(*far).post_recv({.wr_id = wr_id, .sg_list = &entry, .num_sge = 1}, bad);
  }

  static uint64_t fulfilling(std::promise<ibv_wc> &promise) {
    return reinterpret_cast<uint64_t>(
        executor::make_callback([&promise](ibv_wc const &wc) { promise.set_value(wc); }));
  }

  uint64_t ours = 11;
  uint64_t theirs = 22;
  std::shared_ptr<device> opened = make_shared<device>(0, 1);
  std::shared_ptr<pd> domain = make_shared<pd>(opened);
  std::shared_ptr<cq> completions = make_shared<cq>(opened, 16);
  std::shared_ptr<local_mr> ours_mr = registered(ours);
  std::shared_ptr<local_mr> theirs_mr = registered(theirs);
  std::shared_ptr<qp> near;
  std::shared_ptr<qp> far;
};

TEST(device, opens_by_index_name_or_list_entry) {
  device_list list;
  std::vector<ibv_device *> listed;
  for (auto *each : list) listed.push_back(each);
  ASSERT_EQ(listed.size(), list.size());
  auto const gid = device::gid_hex_string(device{0}.gid());
  EXPECT_EQ(device::gid_hex_string(device(list.at(0), 1).gid()), gid);
  EXPECT_EQ(device::gid_hex_string(device(ibv_get_device_name(listed.at(0))).gid()), gid);
}

TEST(device, describes_port_one_and_gid_zero) {
  device opened;
  verbs::device const plain;
  EXPECT_EQ(opened.port_num(), 1);
  EXPECT_EQ(opened.lid(), plain.link.lid);
  EXPECT_EQ(opened.gid_index(), 0);
  EXPECT_TRUE(opened.is_fetch_and_add_supported() && opened.is_compare_and_swap_supported());
}

TEST(device, prints_a_gid_as_sixteen_bytes) {
  ibv_gid gid{};
  std::iota(std::begin(gid.raw), std::end(gid.raw), uint8_t{5});
  EXPECT_EQ(device::gid_hex_string(gid), "05:06:07:08:09:0a:0b:0c:0d:0e:0f:10:11:12:13:14");
}

TEST(formats, a_qp_is_big_endian_without_padding) {
  std::list<char> described(deserialized_qp::qp_header::kSerializedSize);
  std::iota(described.begin(), described.end(), '\x81');
  auto const peer = deserialized_qp::deserialize(described.begin());
  EXPECT_EQ(peer.header.lid, 0x8182);
  EXPECT_EQ(peer.header.qp_num, 0x83848586);
  EXPECT_EQ(peer.header.sq_psn, 0x8788898a);
  EXPECT_EQ(peer.header.user_data_size, 0x8b8c8d8e);
  EXPECT_EQ(peer.header.gid.raw[0], 0x8f);
  EXPECT_EQ(peer.header.gid.raw[15], 0x9e);
  EXPECT_TRUE(peer.user_data.empty());
}

TEST(formats, a_region_is_big_endian_without_padding) {
  std::array<char, remote_mr::kSerializedSize> described{};
  std::iota(described.begin(), described.end(), '\x10');
  described.back() = '\xff';
  remote_mr region;
  region = remote_mr::deserialize(described.data());
  EXPECT_EQ(region.addr(), reinterpret_cast<void *>(0x1011121314151617));
  EXPECT_EQ(region.length(), 0x18191a1b1c1d1e1f);
  EXPECT_EQ(region.rkey(), 0x202122ff);
}

static_assert(!std::is_copy_constructible_v<qp>);
static_assert(std::is_same_v<decltype(std::declval<qp::send_awaitable>().await_resume()), uint32_t>);
static_assert(std::is_same_v<decltype(std::declval<qp::recv_awaitable>().await_resume()), reception>);

TEST_F(queues, objects_name_their_parents) {
  EXPECT_EQ(near->pd_ptr(), domain);
  EXPECT_EQ(domain->device_ptr(), opened);
}

TEST_F(queues, a_region_takes_over_a_registration_and_moves) {
  auto *const native = ibv_reg_mr(domain->native_handle(), &ours, sizeof(ours), 0);
  local_mr first(domain, native);
  local_mr const second = std::move(first);
  EXPECT_EQ(second.addr(), &ours);
  EXPECT_EQ(second.length(), sizeof(ours));
  EXPECT_EQ(second.lkey(), native->lkey);
  EXPECT_EQ(second.rkey(), native->rkey);
}

TEST_F(queues, a_qp_takes_the_settings_of_an_rdmapp_peer) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  int const wanted = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MAX_QP_RD_ATOMIC |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_RNR_RETRY;
  ASSERT_EQ(ibv_query_qp(far->native_handle(), &attributes, wanted, &init), 0);
  EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(attributes.ah_attr.is_global, 1);
  EXPECT_EQ(attributes.ah_attr.grh.sgid_index, 0);
  EXPECT_EQ(attributes.path_mtu, IBV_MTU_4096);
  EXPECT_EQ(attributes.max_rd_atomic, 16);
  EXPECT_EQ(attributes.max_dest_rd_atomic, 16);
  EXPECT_EQ(attributes.rnr_retry, 7);
}

TEST_F(queues, every_operation_takes_a_whole_region) {
  cq_poller poller(completions);
  EXPECT_EQ(finished(near->fetch_and_add(target(), ours_mr, 1)), 8);
  EXPECT_EQ(std::pair(ours, theirs), std::pair(22UL, 23UL));
  finished(near->compare_and_swap(target(), ours_mr, 23, 40));
  EXPECT_EQ(std::pair(ours, theirs), std::pair(23UL, 40UL));
  finished(near->read(target(), ours_mr));
  EXPECT_EQ(ours++, 40);
  finished(near->write(target(), ours_mr));
  EXPECT_EQ(theirs, ours++);
  auto notice = started(far->recv(theirs_mr));
  finished(near->write_with_imm(target(), ours_mr, 7));
  EXPECT_EQ(notice.get_future().get(), reception(8, 7));
  EXPECT_EQ(theirs, ours++);
  auto sent = started(near->send(ours_mr));
  EXPECT_EQ(finished(far->recv(theirs_mr)), reception(8, std::nullopt));
  EXPECT_EQ(theirs, ours);
}

TEST_F(queues, awaitables_can_be_stored_and_awaited_later) {
  cq_poller poller(completions);
  auto adding = [](qp &on, remote_mr counter) -> task<uint64_t> {
    uint64_t old = 0;
    std::vector<qp::send_awaitable> stored;
    while (stored.size() < 3) stored.push_back(on.fetch_and_add(counter, &old, sizeof(old), 1));
    co_await stored[2];
    co_await std::move(stored[1]);
    qp::send_awaitable copy = stored[0];
    co_await copy;
    co_return old;
  }(*near, target());
  EXPECT_EQ(adding.get_future().get(), 24);
}

TEST_F(queues, a_buffer_beyond_32_bits_is_refused_by_naming_slices) {
  EXPECT_THAT([&] { finished(near->send(&ours, size_t{1} << 32)); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("slice")));
}

TEST_F(queues, a_failed_operation_throws_and_leaves_memory_alone) {
  support::expected_mistake const wrong_access("wrong-access");
  cq_poller poller(completions);
  auto const read_only = domain->reg_mr(&theirs, sizeof(theirs), IBV_ACCESS_REMOTE_READ);
  EXPECT_THROW(finished(near->write({&theirs, sizeof(theirs), read_only.rkey()}, ours_mr)),
               std::runtime_error);
  EXPECT_EQ(theirs, 22);
}

TEST_F(queues, an_srq_serves_receives_of_any_size) {
  connect(make_shared<srq>(domain));
  cq_poller poller(completions);
  auto message = verbs::pattern(100'000, 1);
  verbs::bytes copy(message.size());
  auto small = started(far->recv(theirs_mr));
  auto large = started(far->recv(copy.data(), copy.size()));
  finished(near->send(ours_mr));
  finished(near->send(message.data(), message.size()));
  EXPECT_EQ(small.get_future().get().first, 8);
  EXPECT_EQ(large.get_future().get().first, message.size());
  EXPECT_EQ(theirs, ours);
  EXPECT_EQ(copy, message);
}

TEST_F(queues, any_qp_of_an_srq_fills_a_receive_until_none_is_left) {
  auto const shared = make_shared<srq>(domain);
  connect(shared);
  auto other = make_shared<qp>(domain, completions, shared);
  cq_poller poller(completions);
  auto filled = started(other->recv(theirs_mr));
  auto stranded = started(other->recv(theirs_mr));
  other.reset();
  finished(near->send(ours_mr));
  EXPECT_EQ(filled.get_future().get().first, 8);
  far.reset();
  EXPECT_THROW(stranded.get_future().get(), std::runtime_error);
}

TEST_F(queues, a_coroutine_on_a_worker_finishes_its_operations_there) {
  cq_poller poller(completions, make_shared<executor>(4));
  auto const count_moves = [](qp &on, remote_mr remote, std::shared_ptr<local_mr> source) -> task<int> {
    // The thread's id may be taken for a constant of the function.
    auto *volatile const thread = &pthread_self;
    int moves = 0;
    for (int round = 0; round < 200; ++round) {
      auto const before = thread();
      co_await on.write(remote, source);
      moves += thread() != before ? 1 : 0;
    }
    co_return moves;
  };
  // Only the soft device without chaos or a sanitizer is sure to complete so soon, and only while the poller
  // is not preempted.
  bool const is_prompt =
      opened->name() == "verbena0" && std::getenv("VERBENA_CHAOS") == nullptr && VERBENA_IS_SANITIZED == 0;
  int const most = is_prompt ? 20 : 200;
  int moves = INT_MAX;
  auto const until = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (moves > most && std::chrono::steady_clock::now() < until) {
    // A pause lets the scheduler part the poller and the worker.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    moves = count_moves(*near, target(), ours_mr).get_future().get();
  }
  EXPECT_THAT(moves, testing::AllOf(testing::Ge(1), testing::Le(most)));
}

TEST_F(queues, converts_to_verbenas_classes_and_takes_their_forms) {
  std::shared_ptr<verbena::qp> const own = near;
  std::shared_ptr<verbena::pd> const own_domain = near->pd_ptr();
  EXPECT_EQ(verbena::run(own->write(target(), own_domain->allocate(8))), 8);
  EXPECT_EQ(theirs, 0);
  EXPECT_EQ(verbena::run(near->write(target(), ours_mr->slice())), 8);
  EXPECT_EQ(theirs, ours);
}

TEST_F(queues, a_raw_receive_goes_to_the_srq) {
  connect(make_shared<srq>(domain, 8));
  std::promise<ibv_wc> received;
  cq_poller poller(completions);
  post_receive(fulfilling(received));
  finished(near->send(ours_mr));
  EXPECT_EQ(received.get_future().get().byte_len, 8);
  EXPECT_EQ(theirs, ours);
}

TEST_F(queues, every_form_of_poll_gives_a_raw_posts_id) {
  std::vector<ibv_wc> vector(4);
  std::array<ibv_wc, 4> array{};
  ibv_wc single{};
  int const count = 1;
  post_write(1);
  ASSERT_TRUE(verbs::eventually([&] { return completions->poll(vector) == 1; }));
  post_write(2);
  ASSERT_TRUE(verbs::eventually([&] { return completions->poll(array) == 1; }));
  post_write(3);
  ASSERT_TRUE(verbs::eventually([&] { return completions->poll(&array[1], count) == 1; }));
  post_write(4);
  ASSERT_TRUE(verbs::eventually([&] { return completions->poll(single); }));
  EXPECT_THAT((std::array{vector[0].wr_id, array[0].wr_id, array[1].wr_id, single.wr_id}),
              testing::ElementsAre(1, 2, 3, 4));
}

TEST_F(queues, polling_by_hand_completes_awaited_and_raw_posts) {
  std::promise<ibv_wc> received;
  auto raw = received.get_future();
  executor workers;
  post_receive(fulfilling(received));
  auto sent = started(near->send(ours_mr));
  ASSERT_TRUE(verbs::eventually([&] {
    if (ibv_wc wc; completions->poll(wc)) workers.process_wc(wc);
    return is_ready(sent) && raw.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }));
  EXPECT_EQ(raw.get().opcode, IBV_WC_RECV);
}

TEST_F(queues, posts_reach_the_device_before_a_poller_exists) {
  std::promise<ibv_wc> written;
  auto sent = started(near->send(ours_mr));
  auto received = started(far->recv(theirs_mr));
  post_write(fulfilling(written));
  EXPECT_TRUE(verbs::eventually([&] { return std::atomic_ref(theirs) == ours; }));
  cq_poller poller(completions, 4);
  EXPECT_EQ(sent.get_future().get() + received.get_future().get().first, 16);
  EXPECT_EQ(written.get_future().get().opcode, IBV_WC_RDMA_WRITE);
}

TEST_F(queues, a_poller_passes_over_a_raw_post_without_a_callback) {
  cq_poller poller(completions, make_shared<executor>(1));
  post_write(0);
  EXPECT_EQ(finished(near->read(target(), ours_mr)), 8);
}

TEST_F(queues, a_coroutine_may_block_on_another_operation) {
  cq_poller poller(completions);
  auto blocking = [](qp &on, remote_mr counter, std::shared_ptr<local_mr> old) -> task<void> {
    co_await on.fetch_and_add(counter, old, 1);
    finished(on.fetch_and_add(counter, old, 1));
  }(*near, target(), ours_mr);
  blocking.get_future().get();
  EXPECT_EQ(theirs, 24);
}

TEST_F(queues, a_coroutine_that_failed_before_the_poller_existed_may_block_too) {
  std::ignore = near->close();
  auto blocking = [](qp &on, std::shared_ptr<local_mr> buffer) -> task<void> {
    EXPECT_THROW(co_await on.send(buffer), std::runtime_error);
    finished(on.send(buffer));
  }(*near, ours_mr);
  cq_poller poller(completions);
  EXPECT_THROW(blocking.get_future().get(), std::runtime_error);
}

TEST_F(queues, many_threads_post_on_one_qp) {
  cq_poller poller(completions);
  auto const count = [](qp &on, remote_mr counter) -> task<void> {
    uint64_t old = 0;
    for (int round = 0; round < 100; ++round) co_await on.fetch_and_add(counter, &old, sizeof(old), 1);
  };
  std::vector<std::jthread> threads;
  while (threads.size() < 4) threads.emplace_back([&] { count(*near, target()).get_future().get(); });
  threads.clear();
  EXPECT_EQ(theirs, 422);
}

TEST_F(queues, a_coroutine_may_destroy_its_own_poller) {
  auto owning = [](std::shared_ptr<cq> polled, qp::send_awaitable operation) -> task<uint32_t> {
    cq_poller poller(polled);
    co_return co_await operation;
  }(completions, near->write(target(), ours_mr));
  EXPECT_EQ(owning.get_future().get(), 8);
}

TEST_F(queues, an_operation_outlives_its_poller) {
  auto poller = make_shared<cq_poller>(completions);
  auto received = started(far->recv(theirs_mr));
  poller.reset();
  auto sent = started(near->send(ours_mr));
  poller = make_shared<cq_poller>(completions);
  EXPECT_EQ(received.get_future().get().first, 8);
}

TEST_F(queues, a_second_poller_takes_over_from_the_first) {
  std::promise<ibv_wc> received;
  auto poller = make_shared<cq_poller>(completions);
  post_receive(fulfilling(received));
  poller = make_shared<cq_poller>(completions);
  EXPECT_EQ(finished(near->send(ours_mr)), 8);
  EXPECT_EQ(received.get_future().get().status, IBV_WC_SUCCESS);
}

TEST_F(queues, a_poller_frees_callbacks_that_its_executor_refuses) {
  auto const workers = make_shared<executor>();
  cq_poller poller(completions, workers);
  workers->shutdown();
  auto const captured = make_shared<int>();
  post_write(
      reinterpret_cast<uint64_t>(executor::make_callback([captured](ibv_wc const &) { ADD_FAILURE(); })));
  EXPECT_TRUE(verbs::eventually([&] { return captured.use_count() == 1; }));
}

TEST_F(queues, dropping_a_qp_fails_its_receive_whenever_the_poller_goes) {
  for (bool const poller_goes_first : {false, true}) {
    connect(nullptr);
    auto poller = make_shared<cq_poller>(completions);
    auto received = started(far->recv(theirs_mr));
    if (poller_goes_first) poller.reset();
    far.reset();
    poller.reset();
    EXPECT_THROW(received.get_future().get(), std::runtime_error);
  }
}

TEST_F(queues, a_poller_needs_a_cq_and_an_executor) {
  EXPECT_THROW(cq_poller(nullptr), std::runtime_error);
  EXPECT_THROW(cq_poller(completions, nullptr), std::runtime_error);
}

}  // namespace
}  // namespace rdmapp
