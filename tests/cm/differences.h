#pragma once

#include "cm/resources.h"

namespace cm {

template <class T>
struct difference {
  T soft_device;
  T soft_roce;

  T here() const {
    return std::string_view(ibv_get_device_name(device()->device)).starts_with("rxe") ? soft_roce
                                                                                      : soft_device;
  }
};

// Every known way in which the kernel's CM on Soft-RoCE answers these tests differently. Linux 6.1 and 6.12
// agree.
namespace differs {

// The guest has no route beyond its own link, and the kernel says so in the call. The soft device consults
// no routes, and answers as the kernel does for a host that is silent: with an event.
constexpr difference<int> resolving_foreign_address{0, ENETUNREACH};

// The kernel tells the network of a RoCE v2 group by IGMP, so it refuses IPv6, with its internal ENOTSUPP.
constexpr difference<int> joining_ipv6_group{0, 524};

}  // namespace differs
}  // namespace cm
