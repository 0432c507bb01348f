#include "fabric/groups.h"

#include <fmt/format.h>

#include <charconv>

#include "fabric/port.h"
#include "os/random.h"

namespace soft {
namespace {

std::string group_prefix(groups::id group) { return fmt::format("g/{:x}/", group >> 16); }

}  // namespace

bool groups::is_multicast(ibv_gid const &gid) {
  return gid.raw[0] == 0xff || (is_ipv4(gid) && gid.raw[12] >> 4 == 0xe);
}

groups::id groups::id_of(ibv_gid const &gid) {
  return (std::hash<std::string_view>()({reinterpret_cast<char const *>(gid.raw), sizeof gid.raw}) | 1) << 16;
}

bool groups::has_member(shm::header const &host, id group, std::uint32_t index) {
  return std::ranges::any_of(host.memberships, [&](auto const &row) { return row == (group | index); });
}

void groups::attach(id group, std::uint32_t index, std::uint32_t number) {
  std::scoped_lock const lock(mutex_);
  if (members_.contains({index, group})) return;
  names::lease name;
  while (!name) name = fabric_.claim(fmt::format("{}{}/{:x}", group_prefix(group), number, random_word()));
  auto const row = rows_.take();
  members_.emplace(std::pair(index, group), membership{std::move(name), row});
  segment_.memberships[row] = group | index;
}

groups::table::iterator groups::erase(table::iterator leaving) {
  segment_.memberships[leaving->second.row] = 0;
  rows_.give_back(leaving->second.row);
  return members_.erase(leaving);
}

void groups::detach(id group, std::uint32_t index) {
  std::scoped_lock const lock(mutex_);
  auto const found = members_.find({index, group});
  require(found != members_.end(), "the QP is not attached to that group");
  erase(found);
}

void groups::detach_all(std::uint32_t index) {
  std::scoped_lock const lock(mutex_);
  for (auto each = members_.lower_bound({index, 0}); each != members_.end() && each->first.first == index;)
    each = erase(each);
}

bool groups::is_attached(std::uint32_t index) {
  std::scoped_lock const lock(mutex_);
  auto const first = members_.lower_bound({index, 0});
  return first != members_.end() && first->first.first == index;
}

std::set<std::uint32_t> groups::candidates(id group) const {
  std::set<std::uint32_t> numbers;
  for (auto const &rest : fabric_.list(group_prefix(group))) {
    std::uint32_t number = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), number);
    if (number < queue_pair_number) numbers.insert(number);
  }
  return numbers;
}

}  // namespace soft
