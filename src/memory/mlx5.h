#pragma once

#include <infiniband/verbs.h>
#include <verbena/access.h>

#include <optional>

#include "memory/pattern.h"
#include "verbs/native.h"

struct mlx5dv_mkey;

// Every call to libmlx5. Without that library no device has UMR, and so none of the others is reached.
namespace verbena::detail {

int destroy_mkey(mlx5dv_mkey *handle);

// A zero-based key, which a request on a send queue gives a pattern.
struct indirect_key {
  native<mlx5dv_mkey, destroy_mkey> handle;
  std::uint32_t lkey = 0;
  std::uint32_t rkey = 0;
  std::uint32_t capacity = 0;  // in entries
  bool has_pattern = false;
};

bool may_have_umr(ibv_device *listed);
bool is_built_with_mlx5();

// As ibv_create_qp, for a QP that can configure keys.
ibv_qp *create_umr_qp(ibv_pd *domain, ibv_qp_init_attr &asked);
// How many entries such a QP's requests hold.
std::uint32_t entries_in_a_request(std::uint32_t granted_inline_size);
bool fits_a_key(pattern const &shape, std::uint32_t entries);

// Nothing, with errno set, if the device refuses.
std::optional<indirect_key> create_indirect_key(ibv_pd *domain, std::uint32_t entries);

// Posts one signalled request, or gives an errno. It moves no data.
int post_configuration(ibv_qp *through, std::uint64_t id, indirect_key &key, pattern const &shape,
                       access rights);

}  // namespace verbena::detail
