"""The library's failures, as exceptions."""

import errno


class Error(OSError):
    """Every failure of the library. `strerror` says what was tried, and the likely remedy."""

    code: str
    """Such as "peer_lost", "ECONNREFUSED" or "REM_ACCESS_ERR"."""
    cause: str
    """The connection's first failure, for an operation that it flushed. Otherwise the same as `code`."""
    may_have_taken_effect: bool
    """Whether the request had reached the device, so that some or all of its bytes may have moved."""


class Refused(Error, ConnectionRefusedError):
    pass


class Reset(Error, ConnectionResetError):
    pass


class Aborted(Error, ConnectionAbortedError):
    pass


class Unavailable(Error, ConnectionError):
    pass


class TimedOut(Error, TimeoutError):
    pass


# So that code which was written for sockets catches them.
KINDS = {errno.ECONNREFUSED: Refused, errno.ECONNRESET: Reset, errno.ECONNABORTED: Aborted,
         errno.EHOSTDOWN: Unavailable, errno.ETIMEDOUT: TimedOut}


def make(number: int, text: bytes, code: str, cause: str, may_have_taken_effect: bool) -> Error:
    error = KINDS.get(number, Error)(number, text.decode(errors="replace"))
    error.code, error.cause, error.may_have_taken_effect = code, cause, may_have_taken_effect
    return error
