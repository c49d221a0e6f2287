# SPDX-License-Identifier: GPL-2.0
"""The user-space interface, /dev/infiniband/rdma_cm, without librdmacm in between."""

import errno
import itertools
import os
import select
import struct
import threading
import time
from array import array
from enum import IntEnum
from typing import Any

from .ids import CmId, Event, Id, Path, Session, service_flags
from .lab import on
from .probe import Probe
from .values import (
    REJ_CONSUMER,
    Address,
    CmEvent,
    Fields,
    QpType,
    unpack_address,
    unpack_services,
)

Command = IntEnum(
    "Command",
    """CREATE_ID DESTROY_ID BIND_IP RESOLVE_IP RESOLVE_ROUTE QUERY_ROUTE CONNECT LISTEN ACCEPT
    REJECT DISCONNECT INIT_QP_ATTR GET_EVENT GET_OPTION SET_OPTION NOTIFY JOIN_IP_MCAST LEAVE_MCAST
    MIGRATE_ID QUERY BIND RESOLVE_ADDR JOIN_MCAST RESOLVE_IB_SERVICE""",
    start=0,
)

_QUERY_ADDR, _QUERY_PATH, _QUERY_GID, _QUERY_IB_SERVICE = range(4)
_OPTIONS = {
    "service_type": (0, "B"),
    "reuseaddr": (1, "i"),
    "afonly": (2, "i"),
    "ack_timeout": (3, "B"),
}
_EVENT_SIZE = 336
_SERVICE_SIZE = 176
_PRIMARY_PATH = 0x2B
_CONN_BYTES = "srq responder_resources initiator_depth flow_control retry_count rnr_retry_count"

# An SA path record: each field's width in bits, in order.
_PATH_BITS = {
    **{"service_id": 64, "dgid": 128, "sgid": 128, "dlid": 16, "slid": 16, "raw_traffic": 4},
    **{"flow_label": 20, "hop_limit": 8, "traffic_class": 8, "reversible": 1, "numb_path": 7},
    **{"pkey": 16, "qos_class": 12, "sl": 4, "mtu_selector": 2, "mtu": 6, "rate_selector": 2},
    **{"rate": 6, "packet_life_time_selector": 2, "packet_life_time": 6, "preference": 8},
}
_PATH_SIZE = sum(_PATH_BITS.values()) // 8


def _pack_path(path: Path) -> bytes:
    bits = 0
    for name, width in _PATH_BITS.items():
        value = path.get(name, 0)
        bits = bits << width | (int.from_bytes(value) if isinstance(value, bytes) else value)
    return bits.to_bytes(_PATH_SIZE)


def _unpack_path(raw: bytes) -> Fields:
    path, bits = Fields(), int.from_bytes(raw[:_PATH_SIZE])
    for name, width in reversed(_PATH_BITS.items()):
        bits, value = divmod(bits, 1 << width)
        path[name] = value.to_bytes(16) if width == 128 else value
    return path


def _unpack(layout: str, names: str, raw: bytes) -> Fields:
    return Fields(zip(names.split(), struct.unpack_from("=" + layout, raw), strict=True))


def _unpack_ah(raw: bytes) -> Fields:
    names = """dgid flow_label sgid_index hop_limit traffic_class dlid sl src_path_bits static_rate
        is_global port_num"""
    return _unpack("16sI3BxH5B", names, raw)


class _Buffer(array):  # type: ignore[type-arg]
    """Memory whose address goes into a command."""

    @property
    def address(self) -> int:
        return self.buffer_info()[0]


class Ucma(Session):
    """ucma tells a request's id of no event until it has been accepted."""

    def __init__(self) -> None:
        self._file = os.open("/dev/infiniband/rdma_cm", os.O_RDWR | os.O_NONBLOCK)
        self._handles = itertools.count(1)
        self._ids: dict[int, UserId] = {}
        self._events: list[tuple[Id, Event]] = []
        self._lock = threading.Lock()
        self._lender: Probe | None = None

    def write(self, command: int, layout: str, *values: object, out: int = 0) -> None:
        body = struct.pack("=" + layout, *values)
        os.write(self._file, struct.pack("IHH", command, len(body), out) + body)

    def ask(self, command: int, size: int, layout: str, *values: object) -> bytes:
        """For the commands that start with the address of their response."""
        response = _Buffer("B", bytes(size))
        self.write(command, "Q" + layout, response.address, *values, out=size)
        return response.tobytes()

    def lender(self) -> Probe:
        """Owns the real QPs, which iWARP cannot do without."""
        with self._lock:
            self._lender = self._lender or Probe()
            return self._lender

    def create(self, host: str, space: int, qp_type: int) -> "UserId":
        handle, response = next(self._handles), _Buffer("I", [0])
        with on(host):
            self.write(Command.CREATE_ID, "QQHB5x", handle, response.address, space, qp_type, out=4)
        self._ids[handle] = UserId(self, handle, host, response[0], qp_type)
        return self._ids[handle]

    def _read_event(self) -> tuple[Id, Event]:
        raw = self.ask(Command.GET_EVENT, _EVENT_SIZE, "")
        handle, context, number, kind, status = struct.unpack_from("4Ii", raw)
        owner = self._ids[handle]
        event = Event(id=owner, type=CmEvent(kind), status=status)
        event |= _unpack("II", "vendor_id attr_mod", raw[-8:])
        if owner.qp_type == QpType.UD:
            event |= _unpack("II32s256sB", "qp_num qkey ah data length", raw[20:])
            event["ah"] = _unpack_ah(event.ah)
        else:
            event |= _unpack("I4x256s7B", f"qp_num data length {_CONN_BYTES}", raw[20:])
        event["data"] = event.data[: event.pop("length")]
        if kind in (CmEvent.MULTICAST_JOIN, CmEvent.MULTICAST_ERROR):
            event["context"] = context
        elif kind == CmEvent.CONNECT_REQUEST:
            child = UserId(self, next(self._handles), owner.host, number, owner.qp_type)
            event["id"] = self._ids[child.handle] = child
        return owner, event

    def poll(self, seconds: float = 0, only: Id | None = None) -> Event | None:
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                # Reading no further than needed leaves requests in the listener's backlog.
                for index in itertools.count():
                    try:
                        if index == len(self._events):
                            self._events.append(self._read_event())
                    except BlockingIOError:
                        break
                    if only in (None, self._events[index][0]):
                        return self._events.pop(index)[1]
            left = deadline - time.monotonic()
            if left <= 0:
                return None
            # Another thread may read our event first.
            select.select([self._file], [], [], min(left, 0.1))

    def close(self) -> None:
        os.close(self._file)
        if self._lender:
            self._lender.close()


class UserId(CmId):
    session: Ucma

    def __init__(self, session: Ucma, handle: int, host: str, number: int, qp_type: int) -> None:
        super().__init__(session, handle, host)
        self.number = number
        self.qp_type = qp_type
        self._groups: list[tuple[Address, int]] = []

    def destroy(self) -> None:
        self.session.ask(Command.DESTROY_ID, 4, "I4x", self.number)

    def _query(self, option: int, size: int) -> bytes:
        return self.session.ask(Command.QUERY, size, "II", self.number, option)

    def query(self) -> Fields:
        names = "node_guid port_num pkey source destination"
        fields = _unpack("QBxH4x128s128s", names, self._query(_QUERY_ADDR, 280))
        gids = _unpack("16x8x16s104x8x16s", "sgid dgid", self._query(_QUERY_GID, 280))
        for end in ("source", "destination"):
            fields[end] = unpack_address(fields[end])
        paths = self._query(_QUERY_PATH, 8 + 2 * 72)
        fields |= gids | _unpack("I", "num_pri_alt_paths", paths)
        for index, name in enumerate(("path", "alternate")[: fields.num_pri_alt_paths]):
            fields[name] = _unpack_path(paths[16 + 72 * index :])
        return fields

    def service_recs(self) -> list[Fields]:
        raw = self._query(_QUERY_IB_SERVICE, 8 + 4 * _SERVICE_SIZE)
        return unpack_services(raw[8:])[: struct.unpack_from("I", raw)[0]]

    def notify(self, event: int) -> None:
        self.session.write(Command.NOTIFY, "II", self.number, event)

    def init_qp_attr(self, state: int) -> Fields:
        names = """mask qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num
            qp_access_flags ah alt_ah pkey_index alt_pkey_index max_rd_atomic max_dest_rd_atomic
            min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout"""
        raw = self.session.ask(Command.INIT_QP_ATTR, 144, "II", self.number, state)
        attr = _unpack("II4x7I32s32s20xHH2x9B", names, raw)
        attr.update(ah=_unpack_ah(attr.ah), alt_ah=_unpack_ah(attr.alt_ah))
        return attr

    def bind(self, address: Address) -> None:
        raw = address.pack()
        self.session.write(Command.BIND, "IH2x128s", self.number, len(raw), raw)

    def listen(self, backlog: int = 128) -> None:
        with on(self.host):
            self.session.write(Command.LISTEN, "II", self.number, backlog)

    def resolve_addr(self, address: Address, source: Address | None = None, timeout_ms: int = 20000) -> None:
        ends = source.pack() if source else b"", address.pack()
        values = self.number, timeout_ms, *map(len, ends), *ends
        self.session.write(Command.RESOLVE_ADDR, "IIHH4x128s128s", *values)

    def resolve_route(self, timeout_ms: int = 20000) -> None:
        self.session.write(Command.RESOLVE_ROUTE, "II", self.number, timeout_ms)

    def resolve_ib_service(self, service_id: int | None = None, name: bytes = b"") -> None:
        values = self.number, service_id or 0, name, service_flags(service_id, name)
        self.session.write(Command.RESOLVE_IB_SERVICE, "I4xQ64sI4x", *values)

    def _set(self, level: int, option: int, value: bytes) -> None:
        buffer = _Buffer("B", value)
        values = buffer.address, self.number, level, option, len(value)
        self.session.write(Command.SET_OPTION, "Q4I", *values)

    def set_ib_path(self, path: Path) -> None:
        self._set(1, 1, struct.pack("I4x64s", _PRIMARY_PATH, _pack_path(path)))

    def set_option(self, name: str, value: int) -> None:
        option, layout = _OPTIONS[name]
        self._set(0, option, struct.pack(layout, value))

    def create_qp(self, attached: bool = False) -> int:
        source = self.query().source
        if not source:
            raise OSError(errno.EINVAL, "the id has no device")
        owner = self.session.lender().id(self.host)
        owner.bind(source._replace(port=0))
        self.qp_num = owner.create_qp(attached=False, qp_type=self.qp_type)
        return self.qp_num

    def _pack_connect(self, data: bytes, param: dict[str, Any], valid: bool = True) -> bytes:
        head = param.get("qp_num", self.qp_num), param.get("qkey", 0), data, len(data)
        middle = (param.get(name, 0) for name in _CONN_BYTES.split())
        tail = self.number, param.get("vendor_id", 0), param.get("attr_mod", 0)
        return struct.pack("=II256s8BI4xII", *head, *middle, valid, *tail)

    def connect(self, data: bytes = b"", **param: int) -> None:
        with on(self.host):
            self.session.write(Command.CONNECT, "288s", self._pack_connect(data, param))

    def accept(self, data: bytes = b"", **param: int) -> None:
        self.session.write(Command.ACCEPT, "Q288s", self.handle, self._pack_connect(data, param))

    def establish(self) -> None:
        self.session.write(Command.ACCEPT, "8x288s", self._pack_connect(b"", {}, valid=False))

    def reject(self, data: bytes = b"", reason: int = REJ_CONSUMER) -> None:
        self.session.write(Command.REJECT, "IBB2x256s", self.number, len(data), reason, data)

    def disconnect(self) -> None:
        self.session.write(Command.DISCONNECT, "I", self.number)

    def join(self, group: Address, send_only: bool = False, context: int = 0) -> None:
        raw = group.pack()
        values = self.handle, context, self.number, len(raw), send_only, raw
        response = self.session.ask(Command.JOIN_MCAST, 4, "3IHH128s", *values)
        self._groups.append((group, *struct.unpack("I", response)))

    def leave(self, group: Address) -> None:
        for membership in [entry for entry in self._groups if entry[0] == group][-1:]:
            self.session.ask(Command.LEAVE_MCAST, 4, "I4x", membership[1])
            self._groups.remove(membership)
