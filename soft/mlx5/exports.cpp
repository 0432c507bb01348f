#include "check/trace/call.h"
#include "mlx5/calls.h"

extern "C" {

bool mlx5dv_is_supported(ibv_device *device) {
  TRACE_VERB(mlx5dv_is_supported, device);
  return verbena_soft_mlx5()->is_supported(device);
}

ibv_context *mlx5dv_open_device(ibv_device *device, mlx5dv_context_attr *attr) {
  TRACE_VERB(mlx5dv_open_device, device, attr);
  return verbena_soft_mlx5()->open_device(device, attr);
}

int mlx5dv_query_device(ibv_context *ctx_in, mlx5dv_context *attrs_out) {
  TRACE_VERB(mlx5dv_query_device, ctx_in, attrs_out);
  return verbena_soft_mlx5()->query_device(ctx_in, attrs_out);
}

int mlx5dv_devx_general_cmd(ibv_context *context, void const *in, size_t inlen, void *out, size_t outlen) {
  TRACE_VERB(mlx5dv_devx_general_cmd, context, in, inlen, out, outlen);
  return verbena_soft_mlx5()->run_command(context, in, inlen, out, outlen);
}

ibv_qp *mlx5dv_create_qp(ibv_context *context, ibv_qp_init_attr_ex *qp_attr,
                         mlx5dv_qp_init_attr *mlx5_qp_attr) {
  TRACE_VERB(mlx5dv_create_qp, context, qp_attr, mlx5_qp_attr);
  return verbena_soft_mlx5()->create_qp(context, qp_attr, mlx5_qp_attr);
}

mlx5dv_qp_ex *mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex *qp) {
  TRACE_VERB(mlx5dv_qp_ex_from_ibv_qp_ex, qp);
  return verbena_soft_mlx5()->extend_qp(qp);
}

mlx5dv_mkey *mlx5dv_create_mkey(mlx5dv_mkey_init_attr *mkey_init_attr) {
  TRACE_VERB(mlx5dv_create_mkey, mkey_init_attr);
  return verbena_soft_mlx5()->create_mkey(mkey_init_attr);
}

int mlx5dv_destroy_mkey(mlx5dv_mkey *mkey) {
  TRACE_VERB(mlx5dv_destroy_mkey, mkey);
  return verbena_soft_mlx5()->destroy_mkey(mkey);
}

}  // extern "C"
