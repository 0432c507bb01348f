#include "device/sysfs.h"

#include <fmt/ranges.h>
#include <net/if.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>

#include "device/attributes.h"
#include "os/random.h"
#include "settings/fault_injector.h"

namespace soft {
namespace {

namespace files = std::filesystem;
using listing = std::map<std::string, std::string>;  // the text of each file, by its path

// What a symbolic link's text begins with, before its target.
constexpr std::string_view arrow = "-> ";

std::string link_to(std::string_view target) { return fmt::format("{}{}", arrow, target); }

// With its fabric in the system image's GUID, each test would leave a tree of its own.
constexpr std::uint64_t no_fabric = 0;

std::string in_groups(void const *bytes, std::size_t size) {
  std::string text;
  for (auto const *pair = static_cast<std::uint8_t const *>(bytes); text.size() < size / 2 * 5 - 1; pair += 2)
    text += fmt::format("{}{:02x}{:02x}", text.empty() ? "" : ":", pair[0], pair[1]);
  return text;
}

void add_port(listing &all, std::string const &folder, port const &of) {
  bool const is_down = fault_injector::instance().current(of.device).port_down;
  auto const link = port_attributes(of, is_down);
  all[folder + "state"] = is_down ? "1: DOWN" : "4: ACTIVE";
  all[folder + "phys_state"] = is_down ? "2: Polling" : "5: LinkUp";
  all[folder + "rate"] = "100 Gb/sec (4X EDR)";
  all[folder + "link_layer"] = port::is_roce() ? "Ethernet" : "InfiniBand";
  all[folder + "lid"] = fmt::format("{:#x}", link.lid);
  all[folder + "lid_mask_count"] = all[folder + "sm_sl"] = "0";
  all[folder + "sm_lid"] = fmt::format("{:#x}", link.sm_lid);
  all[folder + "cap_mask"] = fmt::format("{:#010x}", link.port_cap_flags);
  for (std::uint16_t index = 0; index < port::pkey_slots(); ++index)
    all[fmt::format("{}pkeys/{}", folder, index)] = fmt::format("{:#06x}", port::pkey(index));
  ibv_gid const empty{};
  for (std::uint32_t index = 0; index < port::gid_slots(); ++index)
    all[fmt::format("{}gids/{}", folder, index)] = in_groups(&empty, sizeof empty);
  for (auto const &each : of.gids()) {
    all[fmt::format("{}gids/{}", folder, each.gid_index)] = in_groups(&each.gid, sizeof each.gid);
    all[fmt::format("{}gid_attrs/types/{}", folder, each.gid_index)] =
        each.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
    if (std::array<char, IF_NAMESIZE> name{}; if_indextoname(each.ndev_ifindex, name.data()) != nullptr)
      all[fmt::format("{}gid_attrs/ndevs/{}", folder, each.gid_index)] = name.data();
  }
}

listing list_devices() {
  // A device node is any character device that can be opened.
  auto const node = link_to("/dev/null");
  auto const driver = fmt::format("bus/pci/drivers/{}", fault_injector::instance().nic().driver);
  listing all{{"sys/class/infiniband_verbs/abi_version", "6"},
              {"sys/class/infiniband_mad/abi_version", "5"},
              {"sys/" + driver + "/uevent", ""},
              {"dev/infiniband/rdma_cm", node}};
  for (port each; each.device < fault_injector::instance().devices(); ++each.device) {
    auto const &device = device_at(each.device);
    auto const about = device_attributes(each, no_fabric).orig_attr;
    auto const folder = fmt::format("{}/", device.ibdev_path + 1);
    all[folder + "node_type"] = device.node_type == IBV_NODE_RNIC ? "4: RNIC" : "1: CA";
    all[folder + "node_desc"] = all[folder + "hca_type"] = "Verbena soft device";
    all[folder + "fw_ver"] = about.fw_ver;
    all[folder + "hw_rev"] = "0";
    all[folder + "node_guid"] = in_groups(&about.node_guid, sizeof about.node_guid);
    all[folder + "sys_image_guid"] = in_groups(&about.sys_image_guid, sizeof about.sys_image_guid);
    all[folder + "device/driver"] = link_to("../../../../" + driver);
    add_port(all, folder + "ports/1/", each);
    all[fmt::format("{}/ibdev", device.dev_path + 1)] = device.name;
    all[fmt::format("dev/infiniband/{}", device.dev_name)] = node;
  }
  return all;
}

// Another user could otherwise tell our programs what devices they have.
files::path own_folder() {
  std::error_code missing;
  auto const temporary = files::temp_directory_path(missing);
  auto folder = (temporary.is_absolute() ? temporary : "/tmp") / fmt::format("verbena-{}", geteuid());
  mkdir(folder.c_str(), 0700);
  struct stat about{};
  checked(lstat(folder.c_str(), &about), "mkdir");
  require(S_ISDIR(about.st_mode) && about.st_uid == geteuid(), EACCES,
          "{:?} is not this user's folder; set TMPDIR", folder.string());
  return folder;
}

void write_tree(files::path const &root, listing const &all) {
  for (auto const &[name, text] : all) {
    files::create_directories((root / name).parent_path());
    if (text.starts_with(arrow)) {
      files::create_symlink(text.substr(arrow.size()), root / name);
    } else {
      require(!(std::ofstream(root / name) << text << '\n'
                                           << std::flush)
                   .fail(),
              EIO, "cannot write to {:?}", root.string());
      files::permissions(root / name, files::perms::owner_read);
    }
  }
}

}  // namespace

files::path sysfs_tree() {
  auto const all = list_devices();
  auto tree = own_folder() / fmt::format("{:x}", std::hash<std::string>()(fmt::format("{}", all)));
  // A cleaner of old files may have left only a part of it.
  auto const is_whole = [&] {
    return std::ranges::all_of(all, [&](auto const &file) { return files::exists(tree / file.first); });
  };
  static std::atomic<std::size_t> checked_tree = 0;
  if (checked_tree == files::hash_value(tree) || is_whole()) {
    checked_tree = files::hash_value(tree);
    return tree;
  }
  // Of two processes that race, the second drops its copy.
  auto const draft = files::path(tree).replace_extension(std::to_string(random_word()));
  write_tree(draft, all);
  std::error_code ignored;
  files::rename(draft, tree, ignored);
  if (!is_whole())
    files::copy(draft, tree,
                files::copy_options::recursive | files::copy_options::skip_existing |
                    files::copy_options::copy_symlinks,
                ignored);
  files::remove_all(draft, ignored);
  return tree;
}

}  // namespace soft
