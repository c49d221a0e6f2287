# SPDX-License-Identifier: GPL-2.0
"""The kernel interfaces of rdma_cm and ib_cm, through the cm_probe module."""

import errno
import fcntl
import os
import threading
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, Self

from .ids import CmId, Event, Id, Path, Session, service_flags
from .lab import on, shell
from .values import (
    REJ_CONSUMER,
    Address,
    CmEvent,
    Fields,
    IbEvent,
    QpType,
    unpack_address,
    unpack_services,
)

_DEVICE = "/dev/cm_probe"
_BUFFER_SIZE = 4096
_IOCTL = 0x1BCB
_FULL_MEMBER, _SEND_ONLY_MEMBER = 1, 8


class ProbeError(Exception):
    """cm_probe could not run a command: EBADF means that the id is gone."""

    def __init__(self, number: int | None, line: str) -> None:
        super().__init__(f"{errno.errorcode.get(number or 0)} from cm_probe for: {line[:100]}")
        self.errno = number


def _encode(arguments: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in arguments.items():
        if isinstance(value, Mapping):
            yield from _encode(value, f"{key}.")
        elif isinstance(value, tuple):
            yield from _encode({key: value.pack()})  # type: ignore[attr-defined]
        elif isinstance(value, bytes):
            yield f"{prefix}{key}=x{value.hex()}"
        elif value is not None and value is not False:
            yield f"{prefix}{key}={int(value)}"


def _decode(text: str) -> Fields:
    fields = Fields()
    for word in text.split():
        key, _, digits = word.partition("=")
        group, _, key = key.rpartition(".")
        value = bytes.fromhex(digits[1:]) if digits[0] == "x" else int(digits)
        if key == "call":
            fields.setdefault("calls", []).append(value)
        else:
            (fields.setdefault(group, Fields()) if group else fields)[key] = value
    return fields


class Probe(Session):
    def __init__(self) -> None:
        if not os.path.exists(_DEVICE):
            shell("load-test-module cm_probe")
        self._file = os.open(_DEVICE, os.O_RDWR)
        self._ids: dict[int, ProbeId] = {}
        self._recording = threading.local()

    def call(self, name: str, /, **arguments: Any) -> Fields:
        line = " ".join([name, *_encode(arguments)])
        script = getattr(self._recording, "script", None)
        if script is not None:
            script.append(line)
            return Fields()
        buffer = array("B", line.encode().ljust(_BUFFER_SIZE, b"\0"))
        # Given so large a buffer itself, fcntl.ioctl() would keep other threads from running.
        address = array("Q", buffer.buffer_info()[:1])
        try:
            length = fcntl.ioctl(self._file, _IOCTL, address)
        except OSError as error:
            raise ProbeError(error.errno, line) from None
        reply = _decode(buffer[:length].tobytes().decode())
        if ret := reply.pop("ret"):
            raise OSError(-ret, f"{name}: {errno.errorcode.get(-ret, ret)}")
        return reply

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """Collects this thread's commands instead of running them."""
        self._recording.script = []
        try:
            yield self._recording.script
        finally:
            self._recording.script = None

    def _adopt[T: ProbeId](self, kind: type[T], handle: int, host: str) -> Any:
        return self._ids.setdefault(handle, kind(self, handle, host))

    def create(self, host: str, space: int, qp_type: int, user: bool = False) -> Any:
        with on(host):
            reply = self.call("create_id", ps=space, qp_type=qp_type, user=user)
        return self._adopt(KernelId, reply.id, host)

    def ib_id(self, device: str) -> Any:
        return self._adopt(IbId, self.call("create_cm_id", device=device.encode()).id, "here")

    def insert_listen(self, device: str, service_id: int, rival: bool = False) -> Any:
        """A shared listen. A rival has another handler. The oldest sharer gets the requests."""
        listen = {"device": device.encode(), "service_id": service_id, "rival": rival}
        return self._adopt(IbId, self.call("insert_listen", **listen).id, "here")

    def event_msg(self, event: int) -> str:
        return str(self.call("event_msg", value=event).text.decode())

    def ibcm_reject_msg(self, reason: int) -> str:
        return str(self.call("ibcm_reject_msg", value=reason).text.decode())

    def poll(self, seconds: float = 0, only: Id | None = None) -> Event | None:
        try:
            reply = self.call("event", id=only and only.handle, timeout_ms=seconds * 1000)
        except ProbeError as error:
            if error.errno != errno.ETIME:
                raise
            return None
        owner = self._ids[reply.pop("reader")]
        event = Event({"status": 0, "data": b""} | reply)
        event["type"] = owner.EVENTS(event.pop("event"))
        event["id"] = self._adopt(type(owner), reply.id, owner.host)
        return event

    def close(self) -> None:
        broken = self.call("destroy_all").broken_promises
        os.close(self._file)
        assert not broken, f"{broken} events came after a destroy or during another event"


class ProbeId(Id):
    """Its events also have `ns` (the monotonic clock) and `thread`, and, unless the handler slept
    or held, `calls` (what each of the handler's calls gave) and `returned`."""

    EVENTS: type[IntEnum]
    session: Probe

    def call(self, name: str, /, **arguments: Any) -> Fields:
        """Any command. It runs under rdma_lock_handler() if `locked`, and a lock of the consumer's if `guarded`."""
        return self.session.call(name, id=self.handle, **arguments)

    @contextmanager
    def on(self, event: int, returns: int = 0) -> Iterator[Self]:
        """The block's calls, on any id, are made by this id's handler at each such event.

        Gives a stand-in for the id that has the event. Children inherit a listener's rules.
        """
        with self.session.recording() as script:
            yield type(self)(self.session, 0, self.host)
        self.call("on", event=event, returns=returns, script="\n".join(script).encode())

    def returns(self, event: int, value: int) -> None:
        """Makes the handler do nothing but return a value. Nonzero destroys the id."""
        self.call("on", event=event, returns=value)

    def sleep(self, seconds: float) -> None:
        """In a handler, this and hold() first let the script see the event."""
        self.call("sleep", us=seconds * 1e6)

    def hold(self) -> None:
        """Waits for release()."""
        self.call("hold")

    def release(self) -> None:
        self.call("release")

    def status(self) -> Fields:
        """`destroyed`, `handlers` (running now), `handler_left` (when) and `notified`."""
        return self.call("status")

    def destroy(self) -> None:
        self.call("destroy")

    def notify(self, event: int) -> None:
        """Made with interrupts off."""
        self.call("notify", event=event)

    def init_qp_attr(self, state: int) -> Fields:
        return self.call("init_qp_attr", qp_state=state)

    def create_qp(self, attached: bool = True, qp_type: int = QpType.RC) -> int:
        """The QP passes COMM_EST and PATH_MIG on to the id. Only rdma_cm attaches QPs."""
        reply = self.call("create_qp", attached=attached, qp_type=qp_type)
        self.qp_num = reply.get("qp_num", self.qp_num)
        return self.qp_num

    def destroy_qp(self) -> None:
        self.call("destroy_qp")

    def modify_qp(self, state: int) -> None:
        """Moves the QP with the attributes that init_qp_attr() gives."""
        self.call("modify_qp", qp_state=state)

    def query_qp(self) -> Fields:
        return self.call("query_qp")


class KernelId(ProbeId, CmId):
    """By default its handler returns 0, but 1 on DEVICE_REMOVAL so that the removal can end."""

    EVENTS = CmEvent

    def query(self) -> Fields:
        fields = self.call("query")
        for end in ("source", "destination"):
            fields[end] = unpack_address(fields[end])
        fields["device"] = fields.get("device", b"").decode()
        fields["service_recs"] = unpack_services(fields.get("service_recs", b""))
        return fields

    def bind(self, address: Address) -> None:
        self.call("bind_addr", address=address)

    def listen(self, backlog: int = 128) -> None:
        with on(self.host):
            self.call("listen", value=backlog)

    def resolve_addr(self, address: Address, source: Address | None = None, timeout_ms: int = 20000) -> None:
        self.call("resolve_addr", address=address, source=source, timeout_ms=timeout_ms)

    def resolve_route(self, timeout_ms: int = 20000) -> None:
        self.call("resolve_route", timeout_ms=timeout_ms)

    def resolve_ib_service(self, service_id: int | None = None, name: bytes = b"") -> None:
        flags = service_flags(service_id, name)
        self.call("resolve_ib_service", service_id=service_id, service_name=name, flags=flags)

    def set_ib_path(self, path: Path) -> None:
        self.call("set_ib_path", path=path)

    def connect(self, data: bytes = b"", **param: int) -> None:
        with on(self.host):
            self.call("connect", data=data, **{"qp_num": self.qp_num} | param)

    def connect_locked(self, data: bytes = b"", **param: int) -> None:
        """The form for a handler."""
        self.call("connect_locked", data=data, **{"qp_num": self.qp_num} | param)

    def accept(self, data: bytes = b"", **param: int) -> None:
        self.call("accept", data=data, **{"qp_num": self.qp_num} | param)

    def establish(self) -> None:
        self.call("accept")

    def reject(self, data: bytes = b"", reason: int = REJ_CONSUMER) -> None:
        self.call("reject", data=data, value=reason)

    def disconnect(self) -> None:
        self.call("disconnect")

    def join(self, group: Address, send_only: bool = False, context: int = 0) -> None:
        state = _SEND_ONLY_MEMBER if send_only else _FULL_MEMBER
        self.call("join_multicast", address=group, value=state, context=context)

    def leave(self, group: Address) -> None:
        self.call("leave_multicast", address=group)

    def set_option(self, name: str, value: int) -> None:
        self.call(f"set_{name}", value=value)

    def restrict_node_type(self, node_type: int) -> None:
        self.call("restrict_node_type", value=node_type)

    def service_id(self, address: Address) -> int:
        return int(self.call("get_service_id", address=address).service_id)

    def reject_msg(self, reason: int) -> str:
        return str(self.call("reject_msg", value=reason).text.decode())

    def wait_for_handler(self) -> None:
        self.call("sleep", locked=True)


class IbId(ProbeId):
    """An ib_cm_id. `param` stands for the other fields of the call's parameter struct."""

    EVENTS = IbEvent

    def query(self) -> Fields:
        return self.call("query")

    def listen(self, service_id: int) -> None:
        self.call("listen", service_id=service_id)

    def send_req(self, path: Path | None, service_id: int, data: bytes = b"", **param: Any) -> None:
        """`alternate`, `inbound` and `outbound` are further paths."""
        usual = {
            "qp_num": self.qp_num,
            "qp_type": QpType.RC,
            "remote_cm_response_timeout": 20,
            "local_cm_response_timeout": 20,
            "max_cm_retries": 15,
        }
        self.call("send_req", path=path, service_id=service_id, data=data, **usual | param)

    def send_rep(self, data: bytes = b"", **param: int) -> None:
        self.call("send_rep", data=data, **{"qp_num": self.qp_num} | param)

    def send_rtu(self, data: bytes = b"") -> None:
        self.call("send_rtu", data=data)

    def send_dreq(self, data: bytes = b"") -> None:
        self.call("send_dreq", data=data)

    def send_drep(self, data: bytes = b"") -> None:
        self.call("send_drep", data=data)

    def send_rej(self, data: bytes = b"", reason: int = REJ_CONSUMER, info: bytes = b"") -> None:
        self.call("send_rej", data=data, reason=reason, info=info)

    def prepare_mra(self) -> None:
        self.call("prepare_mra")

    def send_sidr_req(self, path: Path | None, service_id: int, data: bytes = b"", **param: int) -> None:
        param = {"timeout_ms": 4096, "max_cm_retries": 15} | param
        self.call("send_sidr_req", path=path, service_id=service_id, data=data, **param)

    def send_sidr_rep(self, data: bytes = b"", info: bytes = b"", **param: int) -> None:
        self.call("send_sidr_rep", data=data, info=info, **param)
