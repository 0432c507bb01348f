#pragma once

#include <atomic>
#include <type_traits>
#include <utility>

namespace soft {

// One function in a table of operations, as a layer found it before putting its own there. Every table of a
// kind starts with the same functions, so one copy serves them all. `Layer` tells the layers apart.
template <class Layer, auto Member>
class slot;

template <class Layer, class Table, class Function, Function Table::*Member>
class slot<Layer, Member> {
 public:
  static void replace(Table &table, Function own) { beneath_ = std::exchange(table.*Member, own); }
  static Function beneath() { return beneath_; }

 private:
  static inline std::atomic<Function> beneath_ = nullptr;
};

}  // namespace soft
