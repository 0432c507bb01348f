"""The values that configure regions and connections."""

import enum
from dataclasses import dataclass


class Access(enum.IntFlag):
    """What may be done to a region besides reading it locally. A peer's right to write includes LOCAL_WRITE."""

    NONE = 0
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    REMOTE_ATOMIC = 8
    ALL = 15
    ON_DEMAND = 1 << 6
    RELAXED_ORDERING = 1 << 20


@dataclass(frozen=True, kw_only=True)
class QueuePairOptions:
    """As `verbena::qp_options`, with times in seconds. None leaves the library's default."""

    send_depth: int | None = None
    recv_depth: int | None = None
    inline_size: int | None = None
    message_size: int | None = None
    ahead: int | None = None
    ack_timeout: float | None = None
    retries: int | None = None
    rnr_delay: float | None = None
    rnr_retries: int | None = None
    keep_alive: float | None = None
    grace: float | None = None
    gid_index: int | None = None
    mtu: int | None = None
    read_depth: int | None = None
    traffic_class: int | None = None
    service_level: int | None = None
    pkey_index: int | None = None
