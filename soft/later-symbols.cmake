# What rdma-core has gained from release 44 to 65. A program that was built against a newer release than the
# installed one binds these at its start. A star marks those that return a pointer.
set(verbena_later_ibverbs
  IBVERBS_1.15 *ibv_alloc_dmah ibv_dealloc_dmah *ibv_reg_mr_ex
  IBVERBS_1.16 ibv_dm_export_dmabuf_fd ibv_query_port_speed
  IBVERBS_1.17 *ibv_alloc_buf ibv_free_buf *ibv_reg_buf_mr
  IBVERBS_1.18 _ibv_query_comp_cntr_caps *ibv_create_comp_cntr ibv_destroy_comp_cntr ibv_export_buf_dmabuf_fd
    ibv_inc_comp_cntr ibv_inc_err_comp_cntr ibv_qp_attach_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr
    ibv_set_comp_cntr ibv_set_err_comp_cntr)
set(verbena_later_rdmacm
  RDMACM_1.4 rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event
  RDMACM_1.5 repoll_create repoll_ctl repoll_wait)
set(verbena_later_mlx5
  MLX5_1.25 mlx5dv_get_data_direct_sysfs_path *mlx5dv_reg_dmabuf_mr
  MLX5_1.25.1 *__mlx5dv_create_flow
  MLX5_1.26 mlx5dv_devx_uar_export_dmabuf_fd
  MLX5_1.27 _mlx5dv_get_export_sizes mlx5dv_devx_obj_export *mlx5dv_devx_obj_import mlx5dv_devx_obj_unimport
    mlx5dv_devx_umem_export *mlx5dv_devx_umem_import mlx5dv_devx_umem_unimport mlx5dv_var_export
    *mlx5dv_var_import mlx5dv_var_unimport)

# What only providers import, under a version that each release renames.
set(verbena_later_private
  ibv_cmd_alloc_dmah ibv_cmd_create_comp_cntr ibv_cmd_create_cq_ex2 ibv_cmd_destroy_comp_cntr
  ibv_cmd_export_dmabuf_fd ibv_cmd_free_dmah ibv_cmd_inc_comp_cntr ibv_cmd_inc_err_comp_cntr
  ibv_cmd_qp_attach_comp_cntr ibv_cmd_query_comp_cntr_caps ibv_cmd_query_port_speed ibv_cmd_read_comp_cntr
  ibv_cmd_read_err_comp_cntr ibv_cmd_reg_mr_ex ibv_cmd_set_comp_cntr ibv_cmd_set_err_comp_cntr ibv_dmabuf_heap_alloc
  ibv_dmabuf_heap_cc_shared_init ibv_dmabuf_heap_destroy ibv_dmabuf_heap_free ibv_wr_opcode_str)
set(verbena_private_versions "")
foreach(release RANGE 25 99)
  list(APPEND verbena_later_private verbs_register_driver_${release})
  list(APPEND verbena_private_versions IBVERBS_PRIVATE_${release})
endforeach()
