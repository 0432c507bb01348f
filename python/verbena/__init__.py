"""RDMA for asyncio. `verbena run python ...` runs a program on the soft device, with no NIC."""

from . import rpc
from ._errors import Error
from ._native import (Batch, Channel, Domain, Grant, Listener, Message, QueuePair, Region, RemoteRegion, connect,
                      domain_for, listen)
from ._options import Access, QueuePairOptions

__all__ = ["Access", "Batch", "Channel", "Domain", "Error", "Grant", "Listener", "Message", "QueuePair",
           "QueuePairOptions", "Region", "RemoteRegion", "connect", "domain_for", "listen", "rpc"]
