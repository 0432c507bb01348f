#pragma once

#include <infiniband/verbs.h>

namespace soft {

// How one try of a request ended. Whatever is not a success has a cause, which --check prints.
class outcome {
 public:
  constexpr outcome() = default;
  constexpr outcome(ibv_wc_status failure, char const *cause) : status(failure), why(cause) {}

  // These three mean "not now". The first two become the request's status when its retries run out.
  static constexpr outcome unanswered(char const *cause) { return {IBV_WC_RETRY_EXC_ERR, cause}; }
  static constexpr outcome no_receive() {
    return {IBV_WC_RNR_RETRY_EXC_ERR, "the peer has no receive posted"};
  }
  static constexpr outcome under_way() { return {IBV_WC_RESP_TIMEOUT_ERR, "the peer is busy with it"}; }

  bool is_success() const { return status == IBV_WC_SUCCESS; }
  bool is_under_way() const { return status == under_way().status; }

  ibv_wc_status status = IBV_WC_SUCCESS;
  char const *why = nullptr;
};

}  // namespace soft
