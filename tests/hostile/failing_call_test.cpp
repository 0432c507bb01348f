#include <filesystem>
#include <fstream>

#include "hostile/isolated.h"

namespace hostile {
namespace {

struct footprint {
  static std::ptrdiff_t entries_of(char const *folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }

  // The allocator's mappings come and go, and are all private.
  static int count_shared_mappings() {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string range, rights, rest; maps >> range >> rights && std::getline(maps, rest);)
      count += rights.ends_with('s') ? 1 : 0;
    return count;
  }

  // Not equality: the earlier count may include something that was on its way out.
  bool is_within(footprint const &earlier) const {
    return descriptors <= earlier.descriptors && threads <= earlier.threads && mappings <= earlier.mappings;
  }
  friend std::ostream &operator<<(std::ostream &out, footprint const &held) {
    return out << held.descriptors << " descriptors, " << held.threads << " threads, " << held.mappings
               << " mappings";
  }

  std::ptrdiff_t descriptors = entries_of("/proc/self/fd");
  std::ptrdiff_t threads = entries_of("/proc/self/task");
  int mappings = count_shared_mappings();
};

// The kernel lists a thread for a moment after it has been joined.
footprint settled_towards(footprint const &wanted) {
  for (auto const give_up = verbena::clock::now() + 2s;; std::this_thread::sleep_for(1ms)) {
    if (footprint const now; now.is_within(wanted) || verbena::clock::now() > give_up) return now;
  }
}

task<void> transfer_everything(ends both) {
  constexpr std::size_t size = 100'000;
  auto const target = both.target(size);
  auto const source = noise(size, 1);
  std::vector<std::byte> copy(size);
  // Sleeping arms the CQs, and sleeping again reads their events.
  co_await sleep_for(1ms);
  co_await both.near->write(target->remote(), source.data(), size);
  co_await sleep_for(1ms);
  std::vector<qp::transfer> reads;
  for (std::size_t offset = 0; offset < size; offset += size / 10)
    reads.push_back(both.near->read(target->remote().slice(offset), &copy[offset], size / 10));
  co_await when_all(reads);
  EXPECT_TRUE(holds(copy, 1));
  co_await exchange_messages(both);
}

// One end has an SRQ and a CQ that must grow, so that every verb is called. The end that a fault struck
// knows the cause, and the other only that its peer failed, so this gives what each of them says.
task<std::string> connect_transfer_close() {
  std::string said;
  ends both;
  try {
    rig const bench(4);
    auto const shared = std::make_shared<srq>(bench.domain, 4);
    connection_options const serving{.cq = bench.completions, .srq = shared};
    auto door = co_await verbena::listen("127.0.0.1:0", serving);
    auto near = co_await as_result(verbena::connect(door.address()));
    if (!near) said += near.error().what();
    both.far = co_await with_timeout(near ? deadline : a_moment, door.accept());
    both.near = *near;
    shared->set_limit(1);
    co_await transfer_everything(both);
    co_await when_all(both.near->close(), both.far->close());
    co_return said;
  } catch (error const &failure) {
    said += failure.what();
  }
  for (auto const &end : {both.near, both.far}) {
    if (end && end->failure()) said += end->failure()->what();
  }
  co_return said;
}

std::string one_round() {
  // A loop that spins would poll without bound.
  return verbena::run(connect_transfer_close(), {.waiting = waiting::sleep});
}

void fail_each_call(std::string const &verb) {
  ASSERT_EQ(one_round(), "");
  footprint const before;
  for (int call = 1;; ++call) {
    auto const fault = "fail=" + verb + ':' + std::to_string(call);
    SCOPED_TRACE(fault);
    soft_control("fault", fault.c_str());
    auto const said = one_round();
    bool const struck = soft_control("clear", "fail") == 0;
    auto const after = settled_towards(before);
    ASSERT_TRUE(after.is_within(before)) << "from " << before << " to " << after;
    if (!struck) {
      EXPECT_EQ(said, "");
      EXPECT_GT(call, 1);
      return;
    }
    // When the call was librdmacm's own, for a request, the listener never hears of that request.
    EXPECT_THAT(said, testing::AnyOf("", testing::HasSubstr(std::generic_category().message(EIO)),
                                     testing::HasSubstr("the peer's RDMA CM refused")));
  }
}

using FailingCall = testing::TestWithParam<char const *>;

TEST_P(FailingCall, IsSurvivedOrExplainedAndLeaksNothing) {
  isolated([] { fail_each_call(GetParam()); });
}

INSTANTIATE_TEST_SUITE_P(Of, FailingCall,
                         testing::Values("ibv_alloc_pd", "ibv_create_comp_channel", "ibv_create_cq",
                                         "ibv_create_qp", "ibv_create_srq", "ibv_dealloc_pd", "ibv_dereg_mr",
                                         "ibv_destroy_comp_channel", "ibv_destroy_cq", "ibv_destroy_qp",
                                         "ibv_destroy_srq", "ibv_get_async_event", "ibv_get_cq_event",
                                         "ibv_get_device_list", "ibv_modify_qp", "ibv_modify_srq",
                                         "ibv_open_device", "ibv_poll_cq", "ibv_post_recv", "ibv_post_send",
                                         "ibv_post_srq_recv", "ibv_query_device", "ibv_query_gid",
                                         "ibv_query_port", "ibv_reg_mr", "ibv_req_notify_cq",
                                         "ibv_resize_cq"),
                         [](auto const &each) { return each.param; });

}  // namespace
}  // namespace hostile
