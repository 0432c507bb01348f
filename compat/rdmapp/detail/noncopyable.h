#pragma once

namespace rdmapp {

/// A base for classes that may be moved but not copied.
class noncopyable {
 public:
  noncopyable() = default;
  noncopyable(noncopyable &&) = default;
  noncopyable &operator=(noncopyable &&) = default;
};

}  // namespace rdmapp
