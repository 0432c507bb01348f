// A wrong key, range, domain or access right.

#include <fmt/format.h>

#include "check/rules/rules.h"
#include "check/text/words.h"

namespace soft::check::keys {
namespace {

using shm::key_kind;

struct named_use {
  std::string name() const { return fmt::format("{} {:#x}", is_remote ? "rkey" : "lkey", value); }

  bool is_remote;
  std::uint32_t value;
  std::uint32_t domain;
  unsigned rights;
  std::uint64_t address;
  std::uint64_t length;
};

bool is_window(shm::key const &key) {
  return key.kind == key_kind::window_1 || key.kind == key_kind::window_2;
}
std::string_view noun_for(shm::key const &key) {
  if (key.is_indirect()) return "indirect key";
  return is_window(key) ? "window" : "region";
}

std::string bounds_of(shm::key const &key) {
  return fmt::format("the {} is [{:#x}, {:#x}), {} bytes, in PD {}, with access {}", noun_for(key), key.start,
                     key.start + key.length, key.length, key.domain, text::access_names(key.access));
}

// It often is the very one that was meant. Keys are handed out from the start of the table.
std::string suggest_key(shm::segment &host, named_use const &use) {
  constexpr std::uint32_t searched = 4096;
  for (std::uint32_t index = 0; index < searched; ++index) {
    auto *const row = host.find(&shm::header::keys, index);
    auto const key = row != nullptr ? row->read() : std::nullopt;
    if (key && key->kind == key_kind::region && key->domain == use.domain &&
        key->covers(use.address, use.length))
      return fmt::format("; key {:#x} covers those bytes: {}", key->value(), bounds_of(*key));
  }
  return "";
}

std::optional<finding> judge_key(shm::segment &host, named_use const &use) try {
  auto const found = host.find_key(use.value);
  std::string_view const owner = use.is_remote ? "the peer" : "this process";
  if (!found || (is_window(*found) && !use.is_remote)) {
    return finding{
        mistake::wrong_key, fmt::format("{} names no memory of {}", use.name(), owner),
        suggest_key(host, use),
        "a key must be that of a region that is still registered, or of a window or indirect key that is "
        "valid",
        use.is_remote
            ? "use the rkey that the peer's ibv_reg_mr gave, and have the peer keep it until you are done"
            : "use the lkey of the buffer's own ibv_mr, or send it with IBV_SEND_INLINE"};
  }
  auto const &key = *found;
  if (key.domain != use.domain) {
    return finding{mistake::wrong_domain,
                   fmt::format("{} belongs to PD {} of {}, and the queue to PD {}", use.name(), key.domain,
                               owner, use.domain),
                   "; " + bounds_of(key),
                   "memory can be used only by the queues of its own protection domain",
                   "register the memory with the ibv_pd that the queue was created with (a PD's number is "
                   "its handle field)"};
  }
  if (auto const missing = use.rights & ~unsigned{key.access}; missing != 0) {
    return finding{mistake::wrong_access, fmt::format("{} lacks {}", use.name(), text::access_names(missing)),
                   "; " + bounds_of(key),
                   "memory allows only the access that it was registered or bound with",
                   fmt::format("have {} add {} to the {}'s access flags", owner, text::access_names(missing),
                               noun_for(key))};
  }
  if (key.covers(use.address, use.length)) return std::nullopt;
  return finding{mistake::wrong_range,
                 fmt::format("[{:#x}, {:#x}), {} bytes, is not within {}", use.address,
                             use.address + use.length, use.length, use.name()),
                 "; " + bounds_of(key),
                 "every byte of a request must lie within the memory that its key names",
                 key.start == 0 ? "give an offset, since this key is zero-based, and keep within its length"
                                : "correct the address or the length, or register the whole buffer"};
} catch (not_yet const &) {
  return std::nullopt;
} catch (failure const &) {
  return std::nullopt;
}

std::optional<named_use> remote_use(posted_send const &send, std::uint32_t domain) {
  auto const &[address, key] = send.request.wr.rdma;
  auto const &atomic = send.request.wr.atomic;
  switch (send.request.opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return named_use{true, key, domain, IBV_ACCESS_REMOTE_WRITE, address, send.list.length()};
    case IBV_WR_RDMA_READ:
      return named_use{true, key, domain, IBV_ACCESS_REMOTE_READ, address, send.list.length()};
    case IBV_WR_ATOMIC_WRITE:
      return named_use{true, atomic.rkey, domain, IBV_ACCESS_REMOTE_WRITE, atomic.remote_addr, 8};
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return named_use{true, atomic.rkey, domain, IBV_ACCESS_REMOTE_ATOMIC, atomic.remote_addr, 8};
    default: return std::nullopt;
  }
}

// Unlike judge_list(), it knows that the keys have had their chance.
std::optional<finding> judge_used_list(shm::segment &own, std::uint32_t domain, unsigned rights,
                                       std::span<ibv_sge const> list) {
  for (auto const &[address, length, value] : list) {
    if (length == 0) continue;
    if (auto found = judge_key(own, {false, value, domain, rights, address, length})) return found;
  }
  return std::nullopt;
}

std::optional<finding> about(std::string const &request, std::optional<finding> found) {
  if (found) found->values.insert(0, request);
  return found;
}

finding unusable_key(std::string_view side, ibv_wc_status status) {
  return {mistake::wrong_key, fmt::format("a {} key could not be used ({})", side, text::name_of(status)), "",
          "a key must stay valid, and its memory mapped, until the request has run; a type 2 window serves "
          "only the QP that bound it, and an indirect key's entries must be valid themselves",
          "keep the memory registered until the completion, and bind or invalidate only keys that allow it"};
}

}  // namespace

std::optional<finding> judge_list(node &own, std::uint32_t domain, unsigned rights,
                                  std::span<ibv_sge const> list) {
  for (auto const &entry : list) {
    if (own.keys.is_indirect(entry.lkey)) continue;
    if (auto found = judge_used_list(own.segment, domain, rights, {&entry, 1})) return found;
  }
  return std::nullopt;
}

std::optional<finding> judge_remote(qp_shadow const &qp, posted_send const &send, far_end const &far) {
  auto const use = remote_use(send, far.about.domain);
  if (!use) return std::nullopt;
  if ((far.about.access & use->rights) == 0) {
    return finding{mistake::wrong_access,
                   fmt::format("the peer's QP does not allow {}", text::access_names(use->rights)),
                   fmt::format("{}; QP {} has qp_access_flags={}", qp.describe(send), qp.link().target_number,
                               text::access_names(far.about.access)),
                   "a remote access needs its right on the target QP as well as on the memory",
                   "have the peer add it to qp_access_flags; reads and atomics also need max_dest_rd_atomic, "
                   "which RDMA CM calls responder_resources"};
  }
  if (use->length == 0) return std::nullopt;
  if (auto found = judge_key(far.segment(), *use)) return about(qp.describe(send), found);
  if (!is_atomic(send.request) || use->address % 8 == 0) return std::nullopt;
  return finding{mistake::wrong_range,
                 fmt::format("an atomic's address, {:#x}, is not aligned", use->address), qp.describe(send),
                 "an atomic works on 8 bytes at a multiple of 8", "align the word"};
}

std::optional<finding> judge_status(qp_shadow const &qp, posted_send const &send, ibv_wc_status status) {
  switch (status) {
    case IBV_WC_LOC_PROT_ERR:
      return about(qp.describe(send),
                   judge_used_list(qp.segment(), qp.domain(), send.local_rights(), send.list.entries())
                       .value_or(unusable_key("local", status)));
    case IBV_WC_MW_BIND_ERR: return about(qp.describe(send), unusable_key("local", status));
    case IBV_WC_REM_ACCESS_ERR: return about(qp.describe(send), unusable_key("remote", status));
    case IBV_WC_LOC_LEN_ERR:
      return finding{mistake::wrong_range, fmt::format("a request cannot have {} bytes", send.list.length()),
                     qp.describe(send),
                     "an atomic has 8 bytes, a datagram at most the port's MTU, and any other request at "
                     "most max_msg_sz",
                     "correct the length, or split the transfer"};
    default: return std::nullopt;
  }
}

std::optional<finding> judge_receive(qp_shadow const &qp, posted_receive const &receive) {
  auto const domain = qp.receive_domain();
  return about(qp.describe(receive),
               judge_used_list(qp.segment(), domain, IBV_ACCESS_LOCAL_WRITE, receive.list.entries()));
}

}  // namespace soft::check::keys
