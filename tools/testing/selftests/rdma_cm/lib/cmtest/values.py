# SPDX-License-Identifier: GPL-2.0
"""The constants and plain values of the two interfaces."""

import socket
import struct
from enum import IntEnum
from typing import Any, NamedTuple, Self

AF_IB = 27
DEFAULT_QKEY = 0x01234567
ASSIGN_SERVICE_ID = 0x02 << 56
ALL_BITS = 2**64 - 1

# Reasons for a REJ
REJ_TIMEOUT = 4
REJ_INVALID_SERVICE_ID = 8
REJ_STALE_CONNECTION = 10
REJ_CONSUMER = 28

# Statuses of a SIDR_REP
SIDR_UNSUPPORTED = 1
SIDR_REJECT = 2

# Events of a QP, for notify()
COMM_EST = 4
PATH_MIG = 6

# Node types
NODE_IB_CA = 1
NODE_RNIC = 4

# Access flags
LOCAL_WRITE = 1
REMOTE_WRITE = 2
REMOTE_READ = 4


class PortSpace(IntEnum):
    IPOIB = 0x0002
    TCP = 0x0106
    UDP = 0x0111
    IB = 0x013F


class QpType(IntEnum):
    RC = 2
    UC = 3
    UD = 4
    XRC_INI = 9
    XRC_TGT = 10


QpState = IntEnum("QpState", "RESET INIT RTR RTS SQD SQE ERR", start=0)

CmEvent = IntEnum(
    "CmEvent",
    """ADDR_RESOLVED ADDR_ERROR ROUTE_RESOLVED ROUTE_ERROR CONNECT_REQUEST CONNECT_RESPONSE
    CONNECT_ERROR UNREACHABLE REJECTED ESTABLISHED DISCONNECTED DEVICE_REMOVAL MULTICAST_JOIN
    MULTICAST_ERROR ADDR_CHANGE TIMEWAIT_EXIT ADDRINFO_RESOLVED ADDRINFO_ERROR""",
    start=0,
)

IbEvent = IntEnum(
    "IbEvent",
    """REQ_ERROR REQ_RECEIVED REP_ERROR REP_RECEIVED RTU_RECEIVED USER_ESTABLISHED DREQ_ERROR
    DREQ_RECEIVED DREP_RECEIVED TIMEWAIT_EXIT MRA_RECEIVED REJ_RECEIVED LAP_ERROR LAP_RECEIVED
    APR_RECEIVED SIDR_REQ_ERROR SIDR_REQ_RECEIVED SIDR_REP_RECEIVED""",
    start=0,
)

IbState = IntEnum(
    "IbState",
    """IDLE LISTEN REQ_SENT REQ_RCVD MRA_REQ_SENT MRA_REQ_RCVD REP_SENT REP_RCVD MRA_REP_SENT
    MRA_REP_RCVD ESTABLISHED DREQ_SENT DREQ_RCVD TIMEWAIT SIDR_REQ_SENT SIDR_REQ_RCVD""",
    start=0,
)


class Fields(dict[str, Any]):
    """The fields of a C struct by their C names, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name} in {self}") from None


class IpAddress(NamedTuple):
    host: str
    port: int = 0
    scope: int = 0
    flowinfo: int = 0

    def pack(self) -> bytes:
        if ":" not in self.host:
            tail = struct.pack("!H4s8x", self.port, socket.inet_aton(self.host))
            return struct.pack("H", socket.AF_INET) + tail
        tail = struct.pack("!HI16s", self.port, self.flowinfo, gid(self.host))
        return struct.pack("H", socket.AF_INET6) + tail + struct.pack("I", self.scope)


class IbAddress(NamedTuple):
    """A sockaddr_ib. The host is a GID in IPv6 notation."""

    host: str
    service_id: int = 0
    mask: int = ALL_BITS
    pkey: int = 0xFFFF
    flowinfo: int = 0

    @classmethod
    def with_port(cls, host: str, port: int, space: int = PortSpace.IB) -> Self:
        return cls(host, 1 << 24 | space << 16 | port)

    @property
    def port(self) -> int:
        return self.service_id & 0xFFFF

    def pack(self) -> bytes:
        fields = self.pkey, self.flowinfo, gid(self.host), self.service_id, self.mask
        return struct.pack("H", AF_IB) + struct.pack("!HI16sQQ8x", *fields)


Address = IpAddress | IbAddress


def gid(text: str) -> bytes:
    """The GID of an IPv4 address, or one written as an IPv6 address."""
    return socket.inet_pton(socket.AF_INET6, text if ":" in text else f"::ffff:{text}")


def unpack_address(raw: bytes) -> Address | None:
    (family,) = struct.unpack_from("H", raw)
    if family == socket.AF_INET:
        return IpAddress(socket.inet_ntoa(raw[4:8]), int.from_bytes(raw[2:4]))
    if family not in (socket.AF_INET6, AF_IB):
        return None
    number, flowinfo, host, service_id, mask = struct.unpack_from("!HI16sQQ", raw, 2)
    host = socket.inet_ntop(socket.AF_INET6, host)
    if family == AF_IB:
        return IbAddress(host, service_id, mask, number, flowinfo)
    return IpAddress(host, number, struct.unpack_from("I", raw, 24)[0], flowinfo)


def unpack_services(raw: bytes) -> list[Fields]:
    """Service records, which have one layout in both interfaces."""
    return [
        Fields(id=number, gid=owner, pkey=pkey, name=name.rstrip(b"\0"))
        for number, owner, pkey, name in struct.iter_unpack("!Q16sH22x64s64x", raw)
    ]
