#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace verbs {

using namespace std::chrono_literals;
using bytes = std::vector<std::uint8_t>;

// How long to wait for what must come (an emulated guest is slow), and for what must not.
constexpr std::chrono::milliseconds patience = 10s;
constexpr std::chrono::milliseconds moment = 20ms;

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned full_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
constexpr std::uint8_t port = 1;

constexpr std::chrono::milliseconds wait_for(bool expected) { return expected ? patience : moment; }

inline void must(int error, char const *what) {
  if (error != 0) throw std::system_error(error < 0 ? errno : error, std::generic_category(), what);
}

struct release {
  void operator()(ibv_context *context) const { EXPECT_EQ(ibv_close_device(context), 0); }
  void operator()(ibv_pd *pd) const { EXPECT_EQ(ibv_dealloc_pd(pd), 0); }
  void operator()(ibv_mr *mr) const { EXPECT_EQ(ibv_dereg_mr(mr), 0); }
  void operator()(ibv_mw *mw) const { EXPECT_EQ(ibv_dealloc_mw(mw), 0); }
  void operator()(ibv_comp_channel *channel) const { EXPECT_EQ(ibv_destroy_comp_channel(channel), 0); }
  void operator()(ibv_cq *cq) const { EXPECT_EQ(ibv_destroy_cq(cq), 0); }
  void operator()(ibv_srq *srq) const { EXPECT_EQ(ibv_destroy_srq(srq), 0); }
  void operator()(ibv_ah *ah) const { EXPECT_EQ(ibv_destroy_ah(ah), 0); }
  void operator()(ibv_qp *qp) const { EXPECT_EQ(ibv_destroy_qp(qp), 0); }
};

template <class T>
using owned = std::unique_ptr<T, release>;

template <class T>
owned<T> own(T *object) {
  if (!object) throw std::system_error(errno, std::generic_category(), "cannot create a verbs object");
  return owned<T>(object);
}

// The errno of a creation that failed, or 0.
template <class T>
int refusal(T *object) {
  return owned<T>(object) ? 0 : errno;
}

template <class Condition>
bool eventually(Condition holds, std::chrono::milliseconds limit = patience) {
  auto const end = std::chrono::steady_clock::now() + limit;
  for (bool late = false; !late; std::this_thread::sleep_for(50us)) {
    late = std::chrono::steady_clock::now() > end;
    if (holds()) return true;
  }
  return false;
}

inline bool readable(int fd, std::chrono::milliseconds limit = patience) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(limit.count())) == 1;
}

inline void add_flags(int fd, int flags) { must(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | flags), "fcntl"); }

// Its period is prime, so that a copy to the wrong offset shows.
inline bytes pattern(std::size_t size, std::size_t seed) {
  bytes result(size);
  for (std::size_t i = 0; i < size; ++i) result[i] = static_cast<std::uint8_t>((i + seed) % 251);
  return result;
}

// All that a peer needs in order to connect.
struct address {
  ibv_gid gid;
  std::uint16_t lid;
  std::uint32_t qpn;
};

// A device, by default the first, with a protection domain.
struct device {
  static owned<ibv_context> open(std::size_t index = 0) {
    std::unique_ptr<ibv_device *, decltype(&ibv_free_device_list)> list(ibv_get_device_list(nullptr),
                                                                        ibv_free_device_list);
    if (!list || !*list) throw std::runtime_error("no RDMA device: use `verbena run` or tools/guest");
    return own(ibv_open_device(list.get()[index]));
  }

  device() : device(0) {}
  explicit device(std::size_t index) : context(open(index)) {
    must(ibv_query_device(context.get(), &limits), "ibv_query_device");
    must(ibv_query_port(context.get(), port, &link), "ibv_query_port");
    // On RoCE, GID 0 is link-local and may have no route, so take the first IPv4 one.
    for (;; ++gid_index) {
      must(ibv_query_gid(context.get(), port, gid_index, &gid), "ibv_query_gid");
      if (link.link_layer != IBV_LINK_LAYER_ETHERNET) break;
      if (gid.global.subnet_prefix == 0 && gid.raw[10] == 0xff) break;
    }
  }

  owned<ibv_cq> make_cq(int size, ibv_comp_channel *channel = nullptr, void *tag = nullptr) const {
    return own(ibv_create_cq(context.get(), size, tag, channel, 0));
  }

  owned<ibv_srq> make_srq(std::uint32_t depth) const {
    ibv_srq_init_attr init{.attr = {depth, 1}};
    return own(ibv_create_srq(pd.get(), &init));
  }

  // Waits for an asynchronous event of this type, passing over the others.
  std::optional<ibv_async_event> event(ibv_event_type type,
                                       std::chrono::milliseconds limit = patience) const {
    while (readable(context->async_fd, limit)) {
      ibv_async_event next{};
      must(ibv_get_async_event(context.get(), &next), "ibv_get_async_event");
      ibv_ack_async_event(&next);
      if (next.event_type == type) return next;
    }
    return std::nullopt;
  }

  owned<ibv_context> context;
  owned<ibv_pd> pd = own(ibv_alloc_pd(context.get()));
  ibv_device_attr limits{};
  ibv_port_attr link{};
  ibv_gid gid{};
  std::uint8_t gid_index = 0;
};

// A registration of memory that someone else owns.
struct region {
  region(ibv_pd *pd, std::span<std::uint8_t const> where, unsigned access = full_access)
      : memory(where),
        mr(own(ibv_reg_mr(pd, const_cast<std::uint8_t *>(where.data()), where.size(), access))) {}

  ibv_sge local(std::size_t offset, std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(memory.data()) + offset, length, mr->lkey};
  }
  ibv_sge remote(std::size_t offset = 0) const { return {local(offset, 0).addr, 0, mr->rkey}; }
  bytes at(std::size_t offset, std::size_t length) const {
    return {memory.data() + offset, memory.data() + offset + length};
  }

  std::span<std::uint8_t const> memory;
  owned<ibv_mr> mr;
};

// Registered heap memory, filled with a pattern of its own.
struct buffer : private bytes, region {
  explicit buffer(ibv_pd *pd, unsigned access = full_access, std::size_t length = 16384)
      : bytes(pattern(length, ++count * 7)), region(pd, {data(), length}, access) {}

  using bytes::data;
  using region::at;

  std::uint64_t &word() { return *reinterpret_cast<std::uint64_t *>(data()); }
  // Whether all is as it began, outside the given range.
  bool untouched(std::size_t offset = 0, std::size_t length = 0) const {
    bytes expected = original;
    std::ranges::copy(at(offset, length), expected.data() + offset);
    return expected == at(0, size());
  }

  static inline std::size_t count = 0;
  bytes original = at(0, size());
};

}  // namespace verbs
