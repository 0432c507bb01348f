#pragma once

#include "support/library.h"

namespace support {

inline void aim(verbena::qp &from, verbena::qp const &to) {
  auto const bytes = to.serialize();
  auto const number = [&](std::size_t offset, std::size_t size) {
    std::uint32_t value = 0;
    for (auto const byte : std::span(bytes).subspan(offset, size)) value = value << 8 | byte;
    return value;
  };
  ibv_gid gid{};
  std::copy_n(&bytes[14], sizeof gid.raw, gid.raw);
  from.rtr(static_cast<std::uint16_t>(number(0, 2)), number(2, 4), number(6, 4), gid);
  from.rts();
}

// Connects them with rtr and rts, so that nothing but the device tells one end about the other.
inline void wire(ends const &both) {
  aim(*both.near, *both.far);
  aim(*both.far, *both.near);
}

// Two such QPs, whose CQs nothing drives yet.
struct by_hand : ends {
  explicit by_hand(verbena::qp_options const &options = {}, verbena::cq_options const &far_options = {})
      : far_receives(std::make_shared<verbena::cq>(opened, far_options)) {
    near = std::make_shared<verbena::qp>(domain, near_cq, nullptr, options);
    far = std::make_shared<verbena::qp>(domain, far_receives, far_sends, nullptr, options);
    wire(*this);
  }

  std::shared_ptr<verbena::device> opened = std::make_shared<verbena::device>();
  std::shared_ptr<verbena::pd> domain = std::make_shared<verbena::pd>(opened);
  std::shared_ptr<verbena::cq> near_cq = std::make_shared<verbena::cq>(opened);
  std::shared_ptr<verbena::cq> far_sends = std::make_shared<verbena::cq>(opened);
  std::shared_ptr<verbena::cq> far_receives;
};

inline ibv_wc next_completion(verbena::cq &completions) {
  ibv_wc completion{};
  while (!completions.poll(completion)) std::this_thread::yield();
  return completion;
}

inline ibv_sge entry_for(verbena::local_slice const &bytes) {
  return {reinterpret_cast<std::uintptr_t>(bytes.addr()), static_cast<std::uint32_t>(bytes.length()),
          bytes.lkey()};
}

}  // namespace support
