#pragma once

#include <memory>
#include <new>
#include <string_view>
#include <system_error>

#include "check/layer.h"
#include "device/context.h"
#include "device/object.h"
#include "os/failure.h"
#include "os/uncancellable.h"
#include "settings/fault_injector.h"

// The edge between C callers and our objects: handles are looked up before they are believed, and
// failures become each function's own convention.
namespace soft::abi {

// In extended_qp.cpp and extended_cq.cpp. They make the calls that go through the handle's own table fail.
void disable(ibv_qp &stale);
void disable(ibv_cq &stale);

// The inline verbs follow a handle's pointers before they call us. So a destroyed object's memory is kept
// for a while, and its handle leads to calls that fail.
template <class Native>
void mark_destroyed(void *handle) {
  auto *stale = static_cast<Native *>(handle);
  if constexpr (std::is_same_v<Native, ibv_context>) {
    *stale = *context::nowhere();
  } else if constexpr (requires { stale->context; }) {
    stale->context = context::nowhere();
  }
  if constexpr (requires { disable(*stale); }) disable(*stale);
}

// How many handles this process has had, contexts included.
struct object_counts {
  std::atomic<std::uint64_t> made;
  std::atomic<std::uint64_t> destroyed;
};
object_counts &census();

void adopt(void *handle, std::unique_ptr<object> created, void (*mark)(void *));
// `noun` is what the caller takes it for.
object &find_any(void const *handle, std::type_info const &type, std::string_view noun);

// Fails with EBUSY while others use the object. What a forked child inherited is left alone.
void destroy_any(void const *handle, std::type_info const &type, std::string_view noun);

// Destroys a context's objects, the newest first.
void destroy_children(object const &parent);

template <class T>
T &find(void const *handle) {
  return static_cast<T &>(find_any(handle, typeid(T), T::noun));
}

template <class T>
T *find_optional(void const *handle) {
  return handle == nullptr ? nullptr : &find<T>(handle);
}

context &at_port(ibv_context *handle, std::uint32_t number);

template <class Native, class T, class... Arguments>
Native *create(Arguments &&...arguments) {
  static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__, "its memory is freed as plain bytes");
  auto created = std::make_unique<T>(std::forward<Arguments>(arguments)...);
  Native *handle = created.get();
  adopt(handle, std::move(created), mark_destroyed<Native>);
  return handle;
}

inline int refuse(std::string_view verb, int code, char const *why, bool is_misuse) {
  if (!verb.empty() && check::is_on()) check::explain_refusal(verb, code, why, is_misuse);
  return errno = code;
}

// Gives the error number, and leaves it in errno too. `verb` is the name by which a fault can fail the
// call and --check reports it, or empty for a step whose failure means nothing. A thread's cancellation
// passes.
template <class Body>
int error_from(std::string_view verb, Body body) {
  try {
    require(verb.empty() || !is_injected(verb), EIO, "the fault was asked for");
    body();
    return 0;
  } catch (failure const &failed) {
    return refuse(verb, failed.code, failed.why.c_str(), failed.is_misuse);
  } catch (std::system_error const &failed) {
    return refuse(verb, failed.code().value(), failed.what(), false);
  } catch (std::bad_alloc const &) {
    return refuse(verb, ENOMEM, "the process is out of memory", false);
  }
}

// For the verbs that return the error number.
template <class Body>
int status_of(std::string_view verb, Body body) noexcept {
  uncancellable const here;
  return error_from(verb, body);
}

// For those that return -1 and set errno, among which are the ones that block.
template <class Body>
int minus_one_unless(std::string_view verb, Body body) {
  return error_from(verb, body) == 0 ? 0 : -1;
}

// For those that return null and set errno.
template <class Body>
auto pointer_from(std::string_view verb, Body body) noexcept {
  decltype(body()) result = nullptr;
  status_of(verb, [&] { result = body(); });
  return result;
}

template <class T>
int destroy(std::string_view verb, void const *handle) {
  return status_of(verb, [&] { destroy_any(handle, typeid(T), T::noun); });
}

}  // namespace soft::abi
