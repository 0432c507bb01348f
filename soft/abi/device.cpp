#include <endian.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "abi/for_siblings.h"
#include "abi/handles.h"
#include "abi/layers.h"
#include "abi/operations.h"
#include "device/attributes.h"
#include "device/queue_pair.h"
#include "device/sysfs.h"
#include "fabric/port.h"

#undef ibv_query_port

using namespace soft;
using namespace soft::abi;

namespace {

// A program built with other headers has a shorter or longer structure.
template <class T>
void copy_out(T const &value, void *to, std::size_t size) {
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

int query_port(ibv_context *handle, std::uint8_t number, ibv_port_attr *into, std::size_t size) {
  return status_of("ibv_query_port", [&] {
    auto const &opened = at_port(handle, number);
    copy_out(port_attributes(opened.port, opened.service().is_port_down[opened.port.device]), into, size);
  });
}

int query_device(ibv_context *handle, ibv_query_device_ex_input const * /*input*/, ibv_device_attr_ex *into,
                 std::size_t size) {
  return status_of("ibv_query_device", [&] {
    auto const &opened = find<context>(handle);
    copy_out(device_attributes(opened.port, opened.node().fabric_digest), into, size);
  });
}

// Says what is wrong with the environment, since the caller can only report an error number.
int read_settings() {
  try {
    fault_injector::instance();
    return 0;
  } catch (std::invalid_argument const &wrong) {
    std::fprintf(stderr, "verbena: %s\n", wrong.what());
    return errno = EINVAL;
  }
}

std::optional<ibv_gid_entry> gid_slot(ibv_context *handle, std::uint32_t number, std::uint32_t index) {
  auto const &opened = at_port(handle, number);
  require(index < port::gid_slots(), "the index is {}, and gid_tbl_len {}", static_cast<int>(index),
          port::gid_slots());
  return opened.port.gid(index);
}

template <class Subject>
void acknowledge(auto *handle) {
  if (!context::is_usable(handle->context)) return static_cast<void>(context::refuse("ibv_ack_async_event"));
  auto const left = static_cast<Subject *>(handle)->async_events.acknowledge(1);
  if (check::is_on()) check::after_acknowledgement(left, "ibv_ack_async_event");
}

}  // namespace

extern "C" {

ibv_device **ibv_get_device_list(int *num_devices) {
  TRACE_VERB(ibv_get_device_list, num_devices);
  if (num_devices != nullptr) *num_devices = 0;
  if (read_settings() != 0) return nullptr;
  return pointer_from("ibv_get_device_list", [&] {
    auto const count = fault_injector::instance().devices();
    auto **list = new ibv_device *[count + 1] {};
    for (device_index each = 0; each < count; ++each) list[each] = &device_at(each);
    if (num_devices != nullptr) *num_devices = count;
    return list;
  });
}

void ibv_free_device_list(ibv_device **list) {
  TRACE_VERB(ibv_free_device_list, list);
  delete[] list;
}
char const *ibv_get_device_name(ibv_device *device) {
  TRACE_VERB(ibv_get_device_name, device);
  return device->name;
}
// The kernel does not know the device, so it has no index to be asked about.
int ibv_get_device_index(ibv_device *device) {
  TRACE_VERB(ibv_get_device_index, device);
  return -1;
}
__be64 ibv_get_device_guid(ibv_device *device) {
  TRACE_VERB(ibv_get_device_guid, device);
  __be64 guid = 0;
  status_of("ibv_get_device_guid", [&] { guid = port{index_of(device)}.guid(); });
  return guid;
}

ibv_context *ibv_open_device(ibv_device *device) {
  TRACE_VERB(ibv_open_device, device);
  return pointer_from("ibv_open_device", [&] {
    verbs_context operations{.query_port = query_port};
    operations.query_device_ex = query_device;
    add_memory_operations(operations);
    add_queue_operations(operations);
    add_extended_cq_operations(operations);
    add_extended_qp_operations(operations);
    add_unsupported_operations(operations);
    add_layers(operations);
    auto opened = std::make_unique<context>(device, operations);
    auto *handle = opened->native();
    adopt(handle, std::move(opened), mark_destroyed<ibv_context>);
    return handle;
  });
}

int ibv_close_device(ibv_context *context) {
  TRACE_VERB(ibv_close_device, context);
  // Finds nothing in a forked child, whose closing must leave the parent's objects alone.
  status_of("", [&] {
    auto &closing = find<soft::context>(context);
    closing.begin_closing();
    destroy_children(closing);
  });
  return destroy<soft::context>("ibv_close_device", context) == 0 ? 0 : -1;
}

int ibv_query_device(ibv_context *context, ibv_device_attr *device_attr) {
  TRACE_VERB(ibv_query_device, context, device_attr);
  return query_device(context, nullptr, reinterpret_cast<ibv_device_attr_ex *>(device_attr),
                      sizeof *device_attr);
}

int ibv_query_port(ibv_context *context, std::uint8_t port_num, _compat_ibv_port_attr *port_attr) {
  TRACE_VERB(ibv_query_port, context, port_num, port_attr);
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr *>(port_attr),
                    offsetof(ibv_port_attr, flags));
}

int ibv_query_gid(ibv_context *context, std::uint8_t port_num, int index, ibv_gid *gid) {
  TRACE_VERB(ibv_query_gid, context, port_num, index, gid);
  return minus_one_unless("ibv_query_gid", [&] {
    *gid = gid_slot(context, port_num, static_cast<std::uint32_t>(index)).value_or(ibv_gid_entry{}).gid;
  });
}

// NOLINTBEGIN(bugprone-reserved-identifier): the names are rdma-core's.
int _ibv_query_gid_ex(ibv_context *context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry *entry, std::uint32_t flags, std::size_t entry_size) {
  TRACE_VERB(_ibv_query_gid_ex, context, port_num, gid_index, entry, flags, entry_size);
  return status_of("ibv_query_gid", [&] {
    require(flags == 0, "flags is {:#x}, and must be 0", flags);
    auto const found = gid_slot(context, port_num, gid_index);
    require(found.has_value(), ENODATA, "slot {} of the GID table is empty", gid_index);
    copy_out(*found, entry, entry_size);
  });
}

ssize_t _ibv_query_gid_table(ibv_context *context, ibv_gid_entry *entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t entry_size) {
  TRACE_VERB(_ibv_query_gid_table, context, entries, max_entries, flags, entry_size);
  std::size_t count = 0;
  int const error = status_of("ibv_query_gid", [&] {
    require(flags == 0, "flags is {:#x}, and must be 0", flags);
    for (auto const &found : find<soft::context>(context).port.gids()) {
      require(count < max_entries, "max_entries is {}, and the port has more GIDs", max_entries);
      copy_out(found, reinterpret_cast<std::byte *>(entries) + count++ * entry_size, entry_size);
    }
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}
// NOLINTEND(bugprone-reserved-identifier)

// Private to rdma-core, whose tools call it. The type is 1 for RoCE v2 and 0 for anything else.
int ibv_query_gid_type(ibv_context *context, std::uint8_t port_num, unsigned index, int *type) {
  TRACE_VERB(ibv_query_gid_type, context, port_num, index, type);
  return minus_one_unless("ibv_query_gid", [&] {
    *type =
        gid_slot(context, port_num, index).value_or(ibv_gid_entry{}).gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  });
}

int ibv_query_pkey(ibv_context *context, std::uint8_t port_num, int index, __be16 *pkey) {
  TRACE_VERB(ibv_query_pkey, context, port_num, index, pkey);
  return minus_one_unless("ibv_query_pkey", [&] {
    at_port(context, port_num);
    require(index >= 0 && index < port::pkey_slots(), "index is {}, and pkey_tbl_len {}", index,
            port::pkey_slots());
    *pkey = htobe16(port::pkey(static_cast<std::uint16_t>(index)));
  });
}

int ibv_get_pkey_index(ibv_context *context, std::uint8_t port_num, __be16 pkey) {
  TRACE_VERB(ibv_get_pkey_index, context, port_num, pkey);
  std::uint16_t index = 0;
  int const result = minus_one_unless("ibv_get_pkey_index", [&] {
    at_port(context, port_num);
    while (port::pkey(index) != be16toh(pkey))
      require(++index < port::pkey_slots(), ENOENT, "no slot holds the P_Key {:#x}", be16toh(pkey));
  });
  return result == 0 ? index : result;
}

int ibv_get_async_event(ibv_context *context, ibv_async_event *event) {
  TRACE_VERB(ibv_get_async_event, context, event);
  return minus_one_unless("ibv_get_async_event", [&] {
    *event = find<soft::context>(context).next_event();
    if (check::is_on()) check::after_async_event(*event);
  });
}

// The object may be waiting in its destructor for this very call, so it is not looked up.
void ibv_ack_async_event(ibv_async_event *event) {
  TRACE_VERB(ibv_ack_async_event, event);
  switch (event->event_type) {
    case IBV_EVENT_CQ_ERR: acknowledge<cq_handle>(event->element.cq); break;
    case IBV_EVENT_SRQ_LIMIT_REACHED: acknowledge<srq_handle>(event->element.srq); break;
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR: break;
    default: acknowledge<queue_pair>(event->element.qp);
  }
}

// Nothing is pinned, so a fork needs no preparation.
int ibv_fork_init() {
  TRACE_VERB(ibv_fork_init);
  return 0;
}
ibv_fork_status ibv_is_fork_initialized() {
  TRACE_VERB(ibv_is_fork_initialized);
  return IBV_FORK_UNNEEDED;
}

char const *ibv_get_sysfs_path() {
  TRACE_VERB(ibv_get_sysfs_path);
  return "/sys";
}

int ibv_read_sysfs_file(char const *dir, char const *file, char *buf, std::size_t size) {
  TRACE_VERB(ibv_read_sysfs_file, dir, file, buf, size);
  std::string line;
  int const result = minus_one_unless("ibv_read_sysfs_file", [&] {
    std::ifstream text(sysfs_tree() / std::filesystem::path(dir).relative_path() / file);
    require(!std::getline(text, line).fail(), ENOENT, "the device has no file {:?}", file);
    require(line.size() < size, EOVERFLOW, "size is {}, and the file has {} bytes", size, line.size());
    buf[line.copy(buf, size)] = '\0';
  });
  return result == 0 ? static_cast<int>(line.size()) : result;
}

bool verbena_soft_locate(char const *path, char *into, std::size_t size) {
  kept_errno const kept;
  return read_settings() == 0 && status_of("a look into /sys or /dev", [&] {
                                   auto const own = sysfs_tree().string() + path;
                                   require(own.size() < size, ENAMETOOLONG, "the path is too long");
                                   into[own.copy(into, size)] = '\0';
                                 }) == 0;
}

}  // extern "C"
