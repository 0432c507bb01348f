#pragma once

#include <infiniband/mlx5dv.h>

// mlx5's calls need the device's insides, so they live in libibverbs. Our libmlx5 only passes them on.
struct verbena_mlx5_calls {
  decltype(&mlx5dv_is_supported) is_supported;
  decltype(&mlx5dv_open_device) open_device;
  decltype(&mlx5dv_query_device) query_device;
  decltype(&mlx5dv_devx_general_cmd) run_command;
  decltype(&mlx5dv_create_qp) create_qp;
  decltype(&mlx5dv_qp_ex_from_ibv_qp_ex) extend_qp;
  decltype(&mlx5dv_create_mkey) create_mkey;
  decltype(&mlx5dv_destroy_mkey) destroy_mkey;
};

extern "C" verbena_mlx5_calls const *verbena_soft_mlx5();
