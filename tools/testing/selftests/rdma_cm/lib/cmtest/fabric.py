# SPDX-License-Identifier: GPL-2.0
"""The simulated fabrics of ib.sh, and ib_sim's files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import lab
from .mads import SERVICE_RECORD, Message
from .values import Fields, gid

_FILES = "/sys/kernel/debug/ib_sim"
PERMISSIVE_LID = 0xFFFF
BROADCAST_QKEY = 0x1B2C
CHILD_PKEY, CHILD_BROADCAST_QKEY = 0x8001, 0x3D4E
CHILD_SERVER_IP, CHILD_CLIENT_IP = "198.51.100.1", "198.51.100.2"


class Port(NamedTuple):
    """It also answers to the LID after `lid`."""

    adapter: int
    lid: int
    host: str

    @property
    def device(self) -> str:
        return f"sim{self.adapter}"

    @property
    def mac(self) -> bytes:
        """After roce_hosts."""
        return bytes([2, 0, 0, 0, 0, self.adapter + 1])

    @property
    def gid(self) -> bytes:
        return gid(self.host)

    @property
    def gid_number(self) -> int:
        return int.from_bytes(self.gid)


SERVER = Port(0, 2, "fe80::14:500:0:1")
CLIENT = Port(1, 4, "fe80::14:500:0:2")


def shell(script: str) -> str:
    """Runs bash with the functions of ib.sh too."""
    return lab.shell(f". $LIB/ib.sh\n{script}")


def control(*words: object) -> None:
    lab.write(f"{_FILES}/control", " ".join(map(str, words)))


def _table(name: str) -> Iterator[Fields]:
    for line in lab.read(f"{_FILES}/{name}").splitlines():
        pairs = (word.split("=") for word in line.split())
        yield Fields({key: int(value, 0) for key, value in pairs})


def qp(port: Port, qpn: int) -> Fields:
    """The attributes that a QP has been given."""
    return next(row for row in _table("qps") if (row.adapter, row.qpn) == (port.adapter, qpn))


def gid_table(port: Port) -> dict[int, tuple[bytes, str]]:
    """The GID and the type of each entry that is in use."""
    files, entries = f"/sys/class/infiniband/{port.device}/ports/1", {}
    for index in os.listdir(f"{files}/gids"):
        if any(entry := gid(lab.read(f"{files}/gids/{index}"))):
            entries[int(index)] = entry, lab.read(f"{files}/gid_attrs/types/{index}")
    return entries


def path(**changes: Any) -> dict[str, Any]:
    """A LID-routed path from the client to the server."""
    ends = {"sgid": CLIENT.gid, "dgid": SERVER.gid, "slid": CLIENT.lid, "dlid": SERVER.lid}
    link = {"pkey": 0xFFFF, "mtu": 4, "rate": 3, "packet_life_time": 14, "reversible": 1}
    return ends | link | changes


@contextmanager
def losing(message: Message, count: int = 1_000_000) -> Iterator[None]:
    control("drop", *message[:2], count)
    try:
        yield
    finally:
        control("drop", *message[:2], 0)


def inject(message: Message, fields: Mapping[str, int], slid: int, **header: int) -> None:
    """Delivers a MAD, by default to the server. With an `sgid` it has a GRH."""
    given = {"dlid": SERVER.lid, "sl": 0, "pkey": 0xFFFF}
    if "sgid" in header:
        given |= {"sgid": 0, "dgid": SERVER.gid_number, "flow_label": 0}
        given |= {"traffic_class": 0, "hop_limit": 0}
    control("inject", message.pack(fields).hex(), slid, *(given | header).values())


class Wire:
    """The MADs sent from now on: their headers, with the message's fields as `body`."""

    def __init__(self) -> None:
        self._unread: list[Fields] = []
        control("forget", 2**64 - 1)

    def _find(self, message: Message, about: Mapping[str, int], header: Mapping[str, int]) -> Fields | None:
        if rows := list(_table("mads")):
            control("forget", rows[-1].number)
            self._unread += rows
        for row in self._unread:
            is_candidate = message.matches(row.mad) and header.items() <= row.items()
            if is_candidate and about.items() <= message.unpack(row.mad).items():
                return row
        return None

    def take(self, message: Message, about: Mapping[str, int] = {}, **header: int) -> Fields:
        """Waits for the oldest such MAD that has not been taken.

        IPoIB asks the SA too, at any time, so `about` picks a message by its own fields.
        """
        lab.wait_for(lambda: self._find(message, about, header))
        row = self._find(message, about, header)
        assert row
        self._unread.remove(row)
        row["body"] = message.unpack(row.pop("mad"))
        return row


def register_service(service_id: int, name: bytes) -> None:
    """Tells the SA that the server offers a service."""
    wire = Wire()
    record = {"service_id": service_id, "gid": SERVER.gid_number, "pkey": 0xFFFF}
    record |= {"lease": 0xFFFFFFFF, "name": int.from_bytes(name.ljust(64, b"\0"))}
    inject(SERVICE_RECORD, record | {"components": 0x57, "tid": service_id}, CLIENT.lid)
    wire.take(SERVICE_RECORD, adapter=SERVER.adapter)
