#pragma once

#include <verbena/connect.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

// The transfer between two doctors: a read, a write and a send each way, with every byte checked.
// docs/wire-formats.md gives its wire format. What is wrong with the peer or the bytes is a
// std::runtime_error.
namespace cli::exchange {

// A size is a power of two. The largest is many packets at any MTU.
inline constexpr std::size_t smallest = 1 << 10;
inline constexpr std::size_t largest = 1 << 16;

// Each end's user data, with the largest size that it takes.
std::vector<std::uint8_t> greeting(std::size_t size);
// The size in it, or 0 if it is not a doctor's greeting.
std::size_t size_in(std::span<std::uint8_t const> user_data);

// Each takes the size of its own greeting, and gives the size that was used: the smaller of the two.
verbena::task<std::size_t> visit(std::shared_ptr<verbena::qp> server, std::size_t offered);
verbena::task<std::size_t> serve(std::shared_ptr<verbena::qp> client, std::size_t offered);

}  // namespace cli::exchange
