#pragma once

#include <infiniband/mlx5dv.h>

#include "device/queue_pair.h"

namespace soft::mlx5 {

// Adds the requests that configure an indirect key. Its steps throw `failure`, which fails the batch.
class umr_builder : public work_builder, public mlx5dv_qp_ex {
 public:
  // A layout travels in the room for inline data, which is never less than this on such a QP.
  static constexpr std::uint32_t least_inline_size = 60;

  umr_builder(queue_pair &owner, bool configures_keys);

 private:
  template <auto Step, class... Arguments>
  static void call(mlx5dv_qp_ex *table, Arguments... arguments);

  void register_list(mlx5dv_mkey *key, std::uint32_t access, std::uint16_t count, ibv_sge *list);
  void register_interleaved(mlx5dv_mkey *key, std::uint32_t access, std::uint32_t repeats,
                            std::uint16_t count, mlx5dv_mr_interleaved *pattern);
  void configure(mlx5dv_mkey *key, std::uint8_t setters, mlx5dv_mkey_conf_attr *attributes);
  void set_access(std::uint32_t access);
  void set_list_layout(std::uint16_t count, ibv_sge const *list);
  void set_interleaved_layout(std::uint32_t repeats, std::uint16_t count,
                              mlx5dv_mr_interleaved const *pattern);

  configuration &begin_configuration(mlx5dv_mkey *key, unsigned setters);
  configuration &take_setter();
  void set_layout(configuration::pattern layout, std::uint32_t repeats);

  bool configures_keys_;    // mlx5 gives a QP every builder once it has asked for any
  std::uint32_t room_ = 0;  // for the entries of the newest request
};

}  // namespace soft::mlx5
