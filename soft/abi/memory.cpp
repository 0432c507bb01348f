#include "abi/handles.h"
#include "memory/region.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace soft;
using namespace soft::abi;

extern "C" {

ibv_pd *ibv_alloc_pd(ibv_context *context) {
  return pointer_from("ibv_alloc_pd",
                      [&] { return create<ibv_pd, protection_domain>(find<soft::context>(context)); });
}

int ibv_dealloc_pd(ibv_pd *pd) { return destroy<protection_domain>("ibv_dealloc_pd", pd); }

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, std::size_t length, std::uint64_t iova, unsigned access) {
  return pointer_from("ibv_reg_mr", [&] {
    return create<ibv_mr, region>(find<protection_domain>(pd), addr, length, iova, access);
  });
}

ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *addr, std::size_t length, std::uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, std::size_t length, int access) {
  return ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<std::uint64_t>(addr), access);
}

int ibv_dereg_mr(ibv_mr *mr) { return destroy<region>("ibv_dereg_mr", mr); }

}  // extern "C"
