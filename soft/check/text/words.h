#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// How reports and traces spell the values of verbs.
namespace soft::text {

std::string name_of(ibv_qp_state state);
std::string name_of(ibv_qp_type type);
std::string name_of(ibv_wr_opcode opcode);
std::string name_of(ibv_wc_status status);
std::string error_name(int number);

std::string attribute_names(int mask);
std::string access_names(unsigned rights);

// Those that `mask` names, as in "timeout=14 retry_cnt=7".
std::string describe(ibv_ah_attr const &path);
std::string attribute_values(ibv_qp_attr const &attributes, int mask);

// A request's own list pointer is not followed.
std::string describe_send(ibv_send_wr const &request, std::span<ibv_sge const> list, ibv_qp_type type);
std::string describe_receive(std::uint64_t wr_id, std::span<ibv_sge const> list);
std::string describe(ibv_wc const &completion);

}  // namespace soft::text
