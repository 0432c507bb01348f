#include "mlx5/calls.h"

#include "abi/creation.h"
#include "abi/handles.h"
#include "check/layer.h"
#include "mlx5/indirect_key.h"
#include "mlx5/umr_builder.h"

namespace soft::mlx5 {
namespace {

using namespace abi;

void check_supported(ibv_device const *device) {
  index_of(device);
  require(device_limits().umr != 0, EOPNOTSUPP, "the device plays a card that is no mlx5");
}

bool is_supported(ibv_device *device) try {
  check_supported(device);
  return true;
} catch (failure const &) {
  return false;
}

// Every context can make indirect keys, so asking for DEVX changes nothing.
ibv_context *open_device(ibv_device *device, mlx5dv_context_attr *asked) {
  int const error = status_of("mlx5dv_open_device", [&] {
    require(is_supported(device), EOPNOTSUPP, "the device plays a card that is no mlx5");
    require(asked == nullptr ||
                (asked->comp_mask == 0 && (asked->flags & ~std::uint32_t{MLX5DV_CONTEXT_FLAGS_DEVX}) == 0),
            "attr has unknown flags, or a comp_mask");
  });
  return error == 0 ? ibv_open_device(device) : nullptr;
}

// It has none of the optional capabilities that this call describes.
int query_device(ibv_context *handle, mlx5dv_context *into) {
  return status_of("ibv_query_device", [&] {
    check_supported(find<context>(handle).native()->device);
    into->version = 0;
    into->flags = into->comp_mask = 0;
  });
}

// A program that could open the device for DEVX asks what it can do, and is told: nothing.
int run_command(ibv_context *handle, void const *command, std::size_t size, void *answer, std::size_t room) {
  constexpr std::array<std::uint8_t, 2> query_hca_cap{0x01, 0x00};
  return status_of("mlx5dv_devx_general_cmd", [&] {
    check_supported(find<context>(handle).native()->device);
    require(
        size >= query_hca_cap.size() && std::memcmp(command, query_hca_cap.data(), query_hca_cap.size()) == 0,
        EOPNOTSUPP, "the device has no DEVX command but QUERY_HCA_CAP");
    std::memset(answer, 0, room);
  });
}

ibv_qp *create_qp(ibv_context *handle, ibv_qp_init_attr_ex *asked, mlx5dv_qp_init_attr *direct) {
  constexpr std::uint64_t fields =
      MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS;
  constexpr std::uint32_t scattering =
      MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
  constexpr std::uint64_t umr =
      MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MKEY_CONFIGURE;
  return pointer_from("ibv_create_qp", [&]() -> ibv_qp * {
    auto const mask = direct == nullptr ? 0 : direct->comp_mask;
    auto const flags = (mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) != 0 ? direct->create_flags : 0;
    auto const operations =
        (mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) != 0 ? direct->send_ops_flags : 0;
    check_supported(find<context>(handle).native()->device);
    require((mask & ~fields) == 0, EOPNOTSUPP, "comp_mask has {:#x}, which the device lacks", mask & ~fields);
    require((flags & ~scattering) == 0, EOPNOTSUPP, "create_flags has {:#x}, which the device lacks",
            flags & ~scattering);
    require((operations & ~umr) == 0, EOPNOTSUPP, "send_ops_flags has {:#x}, which the device lacks",
            operations & ~umr);
    require(operations == 0 || asked->qp_type == IBV_QPT_RC, EOPNOTSUPP, "only an RC QP can configure keys");
    require(flags != scattering, "create_flags both allows and disables scatter-to-CQE");
    auto &created =
        create_queue_pair(handle, *asked,
                          {.least_inline_size = operations != 0 ? umr_builder::least_inline_size : 0,
                           .scatters_to_cqe = flags != MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE});
    if (operations != 0 || (asked->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
      add_builder(created, std::make_unique<umr_builder>(created, operations != 0));
    return &created;
  });
}

mlx5dv_qp_ex *extend_qp(ibv_qp_ex *qp) {
  return pointer_from("mlx5dv_qp_ex_from_ibv_qp_ex", [&]() -> mlx5dv_qp_ex * {
    auto *builder = dynamic_cast<umr_builder *>(find<queue_pair>(qp).builder.get());
    require(builder != nullptr, EOPNOTSUPP, "the QP was not made by mlx5dv_create_qp with send operations");
    return builder;
  });
}

mlx5dv_mkey *create_mkey(mlx5dv_mkey_init_attr *asked) {
  constexpr std::uint32_t known = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT |
                                  MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG |
                                  MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE;
  return pointer_from("mlx5dv_create_mkey", [&] {
    check_supported(find<protection_domain>(asked->pd).context->device);
    require((asked->create_flags & ~known) == 0 &&
                (asked->create_flags & MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT) != 0,
            EOPNOTSUPP, "create_flags is {:#x}, and the device has only plain indirect keys",
            asked->create_flags);
    auto const entries = (asked->max_entries + 3U) / 4 * 4;
    require(entries != 0 && entries <= UINT16_MAX, "max_entries is {}, and must be from 1 to 65532",
            asked->max_entries);
    auto *created =
        create<mlx5dv_mkey, indirect_key>(find<protection_domain>(asked->pd), entries, asked->create_flags);
    asked->max_entries = static_cast<std::uint16_t>(entries);
    return created;
  });
}

int destroy_mkey(mlx5dv_mkey *key) {
  if (check::is_on())
    status_of("", [&] { check::before_key_destruction(find<indirect_key>(key).next_value()); });
  return destroy<indirect_key>("mlx5dv_destroy_mkey", key);
}

constexpr verbena_mlx5_calls calls{is_supported, open_device, query_device, run_command,
                                   create_qp,    extend_qp,   create_mkey,  destroy_mkey};

}  // namespace
}  // namespace soft::mlx5

verbena_mlx5_calls const *verbena_soft_mlx5() { return &soft::mlx5::calls; }
