#pragma once

#include <infiniband/verbs.h>

namespace soft {

// What an empty poll leaves in the first entry under chaos. No card has this status.
inline constexpr auto no_completion = static_cast<ibv_wc_status>(31);

// How one try of a request ended. Whatever is not a success has a cause, which --check prints.
class outcome {
 public:
  constexpr outcome() = default;
  constexpr outcome(ibv_wc_status failure, char const *cause) : status(failure), why(cause) {}

  // These three mean "not now". The first two become the request's status when its retries run out.
  static constexpr outcome unanswered(char const *cause) { return {IBV_WC_RETRY_EXC_ERR, cause}; }
  // Unanswered, and not just because the peer has left.
  static constexpr outcome misaddressed(char const *cause) {
    auto made = unanswered(cause);
    made.is_mistake = true;
    return made;
  }
  static constexpr outcome no_receive() {
    return {IBV_WC_RNR_RETRY_EXC_ERR, "the peer has no receive posted"};
  }
  static constexpr outcome under_way() { return {IBV_WC_RESP_TIMEOUT_ERR, "the peer is busy with it"}; }

  bool is_success() const { return status == IBV_WC_SUCCESS; }
  bool is_under_way() const { return status == under_way().status; }

  ibv_wc_status status = IBV_WC_SUCCESS;
  bool is_mistake = false;
  char const *why = nullptr;
};

}  // namespace soft
