#include "mlx5/umr_builder.h"

#include "abi/handles.h"
#include "check/trace/tables.h"
#include "device/queue_pair.h"
#include "mlx5/indirect_key.h"

namespace soft::mlx5 {
namespace {

template <class... Arguments>
void unsupported(mlx5dv_qp_ex *table, Arguments... /*arguments*/) {
  static_cast<umr_builder *>(table)->refuse(
      EOPNOTSUPP, "the device has no DC, signatures, crypto, raw requests or memcpy");
}

void add_tracing(mlx5dv_qp_ex &table) {
  using qp = mlx5dv_qp_ex;
  using trace::cover;
  cover<&qp::wr_mr_list>(table, "mlx5dv_wr_mr_list", "mqp, mkey, access_flags, num_sges, sge");
  cover<&qp::wr_mr_interleaved>(table, "mlx5dv_wr_mr_interleaved",
                                "mqp, mkey, access_flags, repeat_count, num_interleaved, data");
  cover<&qp::wr_mkey_configure>(table, "mlx5dv_wr_mkey_configure", "mqp, mkey, num_setters, attr");
  cover<&qp::wr_set_mkey_access_flags>(table, "mlx5dv_wr_set_mkey_access_flags", "mqp, access_flags");
  cover<&qp::wr_set_mkey_layout_list>(table, "mlx5dv_wr_set_mkey_layout_list", "mqp, num_sges, sge");
  cover<&qp::wr_set_mkey_layout_interleaved>(table, "mlx5dv_wr_set_mkey_layout_interleaved",
                                             "mqp, repeat_count, num_interleaved, data");
}

}  // namespace

template <auto Step, class... Arguments>
void umr_builder::call(mlx5dv_qp_ex *table, Arguments... arguments) {
  auto &self = *static_cast<umr_builder *>(table);
  try {
    (self.*Step)(arguments...);
  } catch (failure const &refusal) {
    self.refuse(refusal);
  } catch (std::bad_alloc const &) {
    self.refuse(ENOMEM, "the process is out of memory");
  }
}

umr_builder::umr_builder(queue_pair &owner, bool configures_keys)
    : work_builder(*owner.extended(), owner.queues.sends, owner.sizes()),
      mlx5dv_qp_ex{},
      configures_keys_(configures_keys) {
  wr_mr_list = call<&umr_builder::register_list>;
  wr_mr_interleaved = call<&umr_builder::register_interleaved>;
  wr_mkey_configure = call<&umr_builder::configure>;
  wr_set_mkey_access_flags = call<&umr_builder::set_access>;
  wr_set_mkey_layout_list = call<&umr_builder::set_list_layout>;
  wr_set_mkey_layout_interleaved = call<&umr_builder::set_interleaved_layout>;
  wr_set_dc_addr = unsupported;
  wr_set_dc_addr_stream = unsupported;
  wr_set_mkey_sig_block = unsupported;
  wr_set_mkey_crypto = unsupported;
  wr_raw_wqe = unsupported;
  wr_memcpy = unsupported;
  if (diagnostics::wanted().trace) add_tracing(*this);
}

configuration &umr_builder::begin_configuration(mlx5dv_mkey *key, unsigned setters) {
  constexpr std::uint32_t entry_size = 16;
  constexpr std::uint32_t inline_header = 4;
  require(configures_keys_, EOPNOTSUPP,
          "the QP was made with none of the send_ops_flags that configure keys");
  require((handle_.wr_flags & IBV_SEND_INLINE) != 0, EOPNOTSUPP,
          "a key's configuration needs IBV_SEND_INLINE in wr_flags");
  auto const &subject = abi::find<indirect_key>(key);
  begin(configure_key);
  add_change(configuration{.key = subject.next_value()}, setters);
  room_ = std::min(subject.capacity, (sizes_.max_inline_data + inline_header) / entry_size);
  return std::get<configuration>(changes_.back());
}

configuration &umr_builder::take_setter() {
  require(setters_due_ != 0, "more setters follow a key's configuration than it announced");
  expect_setters(setters_due_ - 1);
  return std::get<configuration>(changes_.back());
}

void umr_builder::register_list(mlx5dv_mkey *key, std::uint32_t access, std::uint16_t count, ibv_sge *list) {
  begin_configuration(key, 2);
  set_access(access);
  set_list_layout(count, list);
}

void umr_builder::register_interleaved(mlx5dv_mkey *key, std::uint32_t access, std::uint32_t repeats,
                                       std::uint16_t count, mlx5dv_mr_interleaved *pattern) {
  begin_configuration(key, 2);
  set_access(access);
  set_interleaved_layout(repeats, count, pattern);
}

void umr_builder::configure(mlx5dv_mkey *key, std::uint8_t setters, mlx5dv_mkey_conf_attr *attributes) {
  require(attributes->comp_mask == 0 &&
              (attributes->conf_flags & ~std::uint32_t{MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR}) == 0,
          EOPNOTSUPP, "attr has unknown conf_flags, or a comp_mask");
  begin_configuration(key, setters).replaces = true;
}

void umr_builder::set_access(std::uint32_t access) {
  constexpr std::uint32_t known =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  auto &change = take_setter();
  require(!change.access, "a key's access flags are set twice");
  require((access & ~known) == 0, "access_flags has {:#x}, which an indirect key cannot", access & ~known);
  change.access = access;
}

void umr_builder::set_list_layout(std::uint16_t count, ibv_sge const *list) {
  require(count <= room_, ENOMEM,
          "the list has {} entries, and max_entries and max_inline_data leave room for {}", count, room_);
  configuration::pattern layout;
  for (auto const &each : std::span(list, count))
    layout.entries.push_back({each.addr, each.length, 0, each.lkey});
  set_layout(std::move(layout), 1);
}

void umr_builder::set_interleaved_layout(std::uint32_t repeats, std::uint16_t count,
                                         mlx5dv_mr_interleaved const *pattern) {
  require(count < room_, ENOMEM,
          "the pattern has {} entries and a header, and max_entries and max_inline_data leave room for {}",
          count, room_);
  configuration::pattern layout;
  for (auto const &each : std::span(pattern, count))
    layout.entries.push_back({each.addr, each.bytes_count, each.bytes_skip, each.lkey});
  set_layout(std::move(layout), repeats);
}

void umr_builder::set_layout(configuration::pattern layout, std::uint32_t repeats) {
  auto &change = take_setter();
  std::uint64_t period = 0;
  for (auto const &entry : layout.entries) period += entry.size;
  require(!change.layout, "a key's layout is set twice");
  require(!__builtin_mul_overflow(period, repeats, &layout.length),
          "the layout is longer than 64 bits can say");
  change.layout = std::move(layout);
}

}  // namespace soft::mlx5
