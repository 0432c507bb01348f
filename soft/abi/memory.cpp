#include "abi/handles.h"
#include "abi/layers.h"
#include "abi/operations.h"
#include "device/window.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace soft;
using namespace soft::abi;

void soft::abi::add_memory_operations(verbs_context &table) {
  auto &operations = table.context.ops;
  operations.alloc_mw = [](ibv_pd *pd, ibv_mw_type type) {
    return pointer_from("ibv_alloc_mw", [&] {
      require(device_limits().windows != 0, EOPNOTSUPP, "the device has no windows");
      require(type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2, "type is {}, and must be 1 or 2", +type);
      require(type == IBV_MW_TYPE_1 || device_limits().type_2_windows != 0, EOPNOTSUPP,
              "the device has no type 2 windows");
      return create<ibv_mw, window>(find<protection_domain>(pd), type);
    });
  };
  operations.dealloc_mw = [](ibv_mw *mw) { return destroy<window>("ibv_dealloc_mw", mw); };
  operations.bind_mw = [](ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *asked) {
    ibv_send_wr request{.wr_id = asked->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = asked->send_flags};
    request.bind_mw = {mw, ibv_inc_rkey(mw->rkey), asked->bind_info};
    ibv_send_wr *bad = nullptr;
    int const error = ibv_post_send(qp, &request, &bad);
    if (error == 0) mw->rkey = request.bind_mw.rkey;
    return error;
  };
  table.advise_mr = [](ibv_pd *pd, ibv_advise_mr_advice advice, std::uint32_t flags, ibv_sge *list,
                       std::uint32_t count) {
    return status_of("ibv_advise_mr", [&] {
      require((flags & ~std::uint32_t{IBV_ADVISE_MR_FLAG_FLUSH}) == 0, "flags has unknown bits: {:#x}",
              flags);
      require(count != 0, "num_sge is 0");
      find<protection_domain>(pd).prefetch(advice, {list, count});
    });
  };
}

extern "C" {

ibv_pd *ibv_alloc_pd(ibv_context *context) {
  TRACE_VERB(ibv_alloc_pd, context);
  return pointer_from("ibv_alloc_pd",
                      [&] { return create<ibv_pd, protection_domain>(find<soft::context>(context)); });
}

int ibv_dealloc_pd(ibv_pd *pd) {
  TRACE_VERB(ibv_dealloc_pd, pd);
  return destroy<protection_domain>("ibv_dealloc_pd", pd);
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, std::size_t length, std::uint64_t iova, unsigned access) {
  TRACE_VERB(ibv_reg_mr_iova2, pd, addr, length, iova, access);
  return pointer_from("ibv_reg_mr", [&] {
    return create<ibv_mr, region>(
        region::description{&find<protection_domain>(pd), addr, length, iova, access});
  });
}

ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *addr, std::size_t length, std::uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, static_cast<unsigned>(access));
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, std::size_t length, int access) {
  return ibv_reg_mr_iova(pd, addr, length, reinterpret_cast<std::uint64_t>(addr), access);
}

ibv_mr *ibv_reg_dmabuf_mr(ibv_pd *pd, std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                          int access) {
  TRACE_VERB(ibv_reg_dmabuf_mr, pd, offset, length, iova, fd, access);
  return pointer_from("ibv_reg_mr", [&] {
    require((access & IBV_ACCESS_ON_DEMAND) == 0, "a dma-buf cannot be on demand");
    require((offset ^ iova) % page_size() == 0, "offset and iova are not at the same place in their pages");
    return create<ibv_mr, region>(region::description{&find<protection_domain>(pd),
                                                      reinterpret_cast<void *>(offset), length, iova,
                                                      static_cast<unsigned>(access), fd});
  });
}

int ibv_rereg_mr(ibv_mr *mr, int flags, ibv_pd *pd, void *addr, std::size_t length, int access) {
  TRACE_VERB(ibv_rereg_mr, mr, flags, pd, addr, length, access);
  int const error = status_of("ibv_rereg_mr", [&] {
    require(flags != 0 && (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0,
            "flags is {:#x}, which is empty or unknown", flags);
    require(access == 0 || (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0,
            "access is given without IBV_REREG_MR_CHANGE_ACCESS");
    if (check::is_on()) check::before_reregistration(find<region>(mr));
    find<region>(mr).change([&](region::description &wanted) {
      if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) wanted.domain = &find<protection_domain>(pd);
      if ((flags & IBV_REREG_MR_CHANGE_ACCESS) != 0) wanted.access = static_cast<unsigned>(access);
      if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0) return;
      wanted.address = addr;
      wanted.size = length;
      wanted.start = reinterpret_cast<std::uint64_t>(addr);
    });
    if (check::is_on()) check::after_reregistration(find<region>(mr));
  });
  // This code says that the old region is still valid, as it is after any failure here.
  return error == 0 ? 0 : IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(ibv_mr *mr) {
  TRACE_VERB(ibv_dereg_mr, mr);
  return destroy<region>("ibv_dereg_mr", mr);
}

}  // extern "C"
