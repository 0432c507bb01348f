#include "memory/mlx5.h"

#ifdef VERBENA_HAS_MLX5
#include <infiniband/mlx5dv.h>
#endif

#include <algorithm>
#include <cerrno>

namespace verbena::detail {
namespace {

// The hardware counts a repeated entry's size and stride in 16 bits, and spends an entry on the count.
bool can_repeat(pattern const &shape) {
  return shape.rounds() > 1 && shape.rounds() <= UINT32_MAX &&
         std::ranges::all_of(shape.strands(), [](pattern::strand const &each) {
           return each.size <= each.stride && each.stride <= UINT16_MAX;
         });
}

}  // namespace

// The entries travel inline, 16 bytes each, in the place of the data and its header.
std::uint32_t entries_in_a_request(std::uint32_t granted_inline_size) {
  return std::clamp<std::uint32_t>((granted_inline_size + 4) / 16, 4, 1024);
}

bool fits_a_key(pattern const &shape, std::uint32_t entries) {
  if (can_repeat(shape)) return shape.strands().size() < entries;
  return shape.piece_count() <= entries &&
         std::ranges::all_of(shape.strands(),
                             [](pattern::strand const &each) { return each.size <= INT32_MAX; });
}

#ifdef VERBENA_HAS_MLX5

namespace {

// The older builders need a key that has no pattern yet. The newer replaces one in place.
void begin_reconfiguration(mlx5dv_qp_ex *builder, mlx5dv_mkey *key, std::uint32_t rights) {
  constexpr std::uint8_t setters = 2;  // of the rights and of the pattern
  mlx5dv_mkey_conf_attr nothing{};
  mlx5dv_wr_mkey_configure(builder, key, setters, &nothing);
  mlx5dv_wr_set_mkey_access_flags(builder, rights);
}

std::vector<mlx5dv_mr_interleaved> repeated_entries(pattern const &shape) {
  std::vector<mlx5dv_mr_interleaved> entries;
  for (auto const &[memory, size, stride] : shape.strands()) {
    entries.push_back({reinterpret_cast<std::uintptr_t>(memory.addr()), static_cast<std::uint32_t>(size),
                       static_cast<std::uint32_t>(stride - size), memory.lkey()});
  }
  return entries;
}

std::vector<ibv_sge> listed_entries(pattern const &shape) {
  std::vector<ibv_sge> entries;
  for (auto const &piece : shape.pieces()) {
    entries.push_back({reinterpret_cast<std::uintptr_t>(piece.addr()),
                       static_cast<std::uint32_t>(piece.length()), piece.lkey()});
  }
  return entries;
}

}  // namespace

bool may_have_umr(ibv_device *listed) { return mlx5dv_is_supported(listed); }
bool is_built_with_mlx5() { return true; }

ibv_qp *create_umr_qp(ibv_pd *domain, ibv_qp_init_attr &asked) {
  ibv_qp_init_attr_ex extended{
      .send_cq = asked.send_cq,
      .recv_cq = asked.recv_cq,
      .srq = asked.srq,
      .cap = asked.cap,
      .qp_type = asked.qp_type,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = domain,
      // These size the send queue's slots, for what ibv_post_send is given too.
      .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_SEND_WITH_INV |
                        IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                        IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV |
                        IBV_QP_EX_WITH_BIND_MW};
  // The driver copies a small message out of its completion by address, which an indirect key does not have.
  mlx5dv_qp_init_attr direct{
      .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
      .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
      .send_ops_flags =
          MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED | MLX5DV_QP_EX_WITH_MKEY_CONFIGURE};
  auto *const made = mlx5dv_create_qp(domain->context, &extended, &direct);
  if (made != nullptr) asked.cap = extended.cap;
  return made;
}

std::optional<indirect_key> create_indirect_key(ibv_pd *domain, std::uint32_t entries) {
  mlx5dv_mkey_init_attr asked{domain, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
                              static_cast<std::uint16_t>(entries)};
  auto *const made = mlx5dv_create_mkey(&asked);
  if (made == nullptr) return std::nullopt;
  return indirect_key{decltype(indirect_key::handle)(made), made->lkey, made->rkey, asked.max_entries};
}

int destroy_mkey(mlx5dv_mkey *handle) { return mlx5dv_destroy_mkey(handle); }

int post_configuration(ibv_qp *through, std::uint64_t id, indirect_key &key, pattern const &shape,
                       access rights) {
  auto repeated = can_repeat(shape) ? repeated_entries(shape) : std::vector<mlx5dv_mr_interleaved>();
  auto listed = repeated.empty() ? listed_entries(shape) : std::vector<ibv_sge>();
  auto const count = static_cast<std::uint16_t>(repeated.size() + listed.size());
  auto const rounds = static_cast<std::uint32_t>(shape.rounds());
  auto const flags = static_cast<std::uint32_t>(rights);

  auto *const extended = ibv_qp_to_qp_ex(through);
  auto *const builder = mlx5dv_qp_ex_from_ibv_qp_ex(extended);
  ibv_wr_start(extended);
  extended->wr_id = id;
  extended->wr_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
  if (key.has_pattern) {
    begin_reconfiguration(builder, key.handle.get(), flags);
    if (listed.empty()) {
      mlx5dv_wr_set_mkey_layout_interleaved(builder, rounds, count, repeated.data());
    } else {
      mlx5dv_wr_set_mkey_layout_list(builder, count, listed.data());
    }
  } else if (listed.empty()) {
    mlx5dv_wr_mr_interleaved(builder, key.handle.get(), flags, rounds, count, repeated.data());
  } else {
    mlx5dv_wr_mr_list(builder, key.handle.get(), flags, count, listed.data());
  }
  int const number = ibv_wr_complete(extended);
  key.has_pattern |= number == 0;
  return number;
}

#else

bool may_have_umr(ibv_device * /*listed*/) { return false; }
bool is_built_with_mlx5() { return false; }
ibv_qp *create_umr_qp(ibv_pd * /*domain*/, ibv_qp_init_attr & /*asked*/) { return nullptr; }
std::optional<indirect_key> create_indirect_key(ibv_pd * /*domain*/, std::uint32_t /*entries*/) { return {}; }
int destroy_mkey(mlx5dv_mkey * /*handle*/) { return EOPNOTSUPP; }
int post_configuration(ibv_qp * /*through*/, std::uint64_t /*id*/, indirect_key & /*key*/,
                       pattern const & /*shape*/, access /*rights*/) {
  return EOPNOTSUPP;
}

#endif

}  // namespace verbena::detail
