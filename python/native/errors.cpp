#include <verbena/completion_status.h>
#include <verbena/error.h>

#include <array>

#include "binding.h"

namespace verbena::python {
namespace {

struct known_code {
  char const *name;
  int nearest_errno;
};

known_code describe(errc code) {
  switch (code) {
    case errc::no_device: return {"no_device", ENODEV};
    case errc::port_down: return {"port_down", ENETDOWN};
    case errc::device_failed: return {"device_failed", EIO};
    case errc::out_of_bounds: return {"out_of_bounds", ERANGE};
    case errc::too_long: return {"too_long", EMSGSIZE};
    case errc::misaligned: return {"misaligned", EINVAL};
    case errc::not_connected: return {"not_connected", ENOTCONN};
    case errc::closed: return {"closed", ECONNABORTED};
    case errc::peer_closed: return {"peer_closed", ECONNRESET};
    case errc::peer_lost: return {"peer_lost", ECONNRESET};
    case errc::peer_violation: return {"peer_violation", EPROTO};
    case errc::bad_address: return {"bad_address", EINVAL};
    case errc::bad_handshake: return {"bad_handshake", EPROTO};
    case errc::rejected: return {"rejected", ECONNREFUSED};
    case errc::unknown_method: return {"unknown_method", ENOSYS};
    case errc::wrong_type: return {"wrong_type", EBADMSG};
    case errc::handler_failed: return {"handler_failed", EREMOTEIO};
    case errc::unavailable: return {"unavailable", EHOSTDOWN};
  }
  return {"unknown", EIO};
}

// Those of `ibv_wc_status`, in its order.
constexpr std::array status_names{
    "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
    "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
    "RESP_TIMEOUT_ERR", "GENERAL_ERR"};
static_assert(status_names.size() == IBV_WC_GENERAL_ERR + 1);

bool is_status(std::error_code code) {
  return code.category() == completion_code(IBV_WC_GENERAL_ERR).category();
}
bool is_errc(std::error_code code) { return code.category() == make_error_code(errc::closed).category(); }
bool is_errno(std::error_code code) {
  return code.category() == std::generic_category() || code.category() == std::system_category();
}

int errno_of(std::error_code code) {
  if (is_errc(code)) return describe(static_cast<errc>(code.value())).nearest_errno;
  if (code == completion_code(IBV_WC_RETRY_EXC_ERR)) return ECONNRESET;
  return is_errno(code) ? code.value() : EIO;
}

// Whatever failed a connection, to an operation that it has flushed that connection is over.
int errno_of(error const &failure) {
  if (failure.code() != completion_code(IBV_WC_WR_FLUSH_ERR)) return errno_of(failure.code());
  return errno_of(failure.cause()) == ECONNRESET ? ECONNRESET : ECONNABORTED;
}

void raise_in_python(error const &failure) try {
  // The text is bytes, because a peer may have chosen some of it.
  auto const made = py::module_::import("verbena._errors")
                        .attr("make")(errno_of(failure), py::bytes(failure.what()), name_of(failure.code()),
                                      name_of(failure.cause()), failure.may_have_taken_effect());
  PyErr_SetObject(py::type::handle_of(made).ptr(), made.ptr());
} catch (py::error_already_set &interruption) {
  interruption.restore();
}

}  // namespace

std::string name_of(std::error_code code) {
  if (is_errc(code)) return describe(static_cast<errc>(code.value())).name;
  if (auto const status = static_cast<std::size_t>(code.value());
      is_status(code) && status < status_names.size())
    return status_names[status];
  if (!is_errno(code)) return code.message();
  return py::str(py::module_::import("errno").attr("errorcode").attr("get")(code.value(), code.message()));
}

void bind_errors() {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (error const &failure) {
      raise_in_python(failure);
    }
  });
}

}  // namespace verbena::python
