#include "abi/handles.h"
#include "check/trace/call.h"
#include "device/address_handle.h"

using namespace soft;
using namespace soft::abi;

extern "C" {

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr) {
  TRACE_VERB(ibv_create_ah, pd, attr);
  return pointer_from("ibv_create_ah",
                      [&] { return create<ibv_ah, address_handle>(find<protection_domain>(pd), *attr); });
}

int ibv_init_ah_from_wc(ibv_context *context, std::uint8_t port_num, ibv_wc *wc, ibv_grh *grh,
                        ibv_ah_attr *ah_attr) {
  TRACE_VERB(ibv_init_ah_from_wc, context, port_num, wc, grh, ah_attr);
  return minus_one_unless("ibv_init_ah_from_wc",
                          [&] { *ah_attr = reply_address(at_port(context, port_num).port, *wc, grh); });
}

ibv_ah *ibv_create_ah_from_wc(ibv_pd *pd, ibv_wc *wc, ibv_grh *grh, std::uint8_t port_num) {
  TRACE_VERB(ibv_create_ah_from_wc, pd, wc, grh, port_num);
  return pointer_from("ibv_create_ah", [&] {
    auto &domain = find<protection_domain>(pd);
    return create<ibv_ah, address_handle>(domain,
                                          reply_address(at_port(domain.context, port_num).port, *wc, grh));
  });
}

int ibv_destroy_ah(ibv_ah *ah) {
  TRACE_VERB(ibv_destroy_ah, ah);
  return destroy<address_handle>("ibv_destroy_ah", ah);
}

}  // extern "C"
