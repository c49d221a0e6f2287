# SPDX-License-Identifier: GPL-2.0
"""What cm_probe and ucma have in common. A call that fails raises OSError."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Self

from .lab import PATIENCE
from .values import REJ_CONSUMER, Address, CmEvent, Fields, PortSpace, QpType

Path = Mapping[str, Any]

# No two ids get the same one, or the peer would take the first for a stale connection.
_made_up_qp_numbers = itertools.count(0x400000)


class Event(Fields):
    """Always has `id`, `type`, `status` and `data`. A request's `id` is the new one."""


class Id(ABC):
    """An id of either module."""

    def __init__(self, session: "Session", handle: int, host: str) -> None:
        self.session = session
        self.handle = handle
        self.host = host
        # What connect and accept announce unless they are told otherwise.
        self.qp_num = next(_made_up_qp_numbers)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.handle}>"

    def poll(self, seconds: float = 0) -> Event | None:
        return self.session.poll(seconds, self)

    def next_event(self, seconds: float = PATIENCE) -> Event:
        event = self.poll(seconds)
        assert event, f"no event on {self} in {seconds} s"
        return event

    def expect(self, kind: IntEnum, status: int | None = 0, seconds: float = PATIENCE) -> Event:
        """The next event, which must be of this kind and, unless None, this status."""
        event = self.next_event(seconds)
        matches = event.type is kind and status in (None, event.status)
        assert matches, f"expected {kind.name} with status {status}, got {event}"
        return event

    def expect_nothing(self, seconds: float = 0.2) -> None:
        event = self.poll(seconds)
        assert not event, f"unexpected {event}"

    @abstractmethod
    def destroy(self) -> None: ...

    @abstractmethod
    def query(self) -> Fields:
        """The public fields."""

    @abstractmethod
    def notify(self, event: int) -> None: ...

    @abstractmethod
    def init_qp_attr(self, state: int) -> Fields:
        """An ib_qp_attr and its `mask`. The address handles are `ah` and `alt_ah`."""


class CmId(Id):
    """An rdma_cm_id. `param` stands for the numbers of an rdma_conn_param and of its ECE.

    listen() and connect() run in the id's namespace, since siw makes sockets in its caller's.
    """

    @abstractmethod
    def bind(self, address: Address) -> None: ...

    @abstractmethod
    def listen(self, backlog: int = 128) -> None: ...

    @abstractmethod
    def resolve_addr(self, address: Address, source: Address | None = None, timeout_ms: int = 20000) -> None: ...

    @abstractmethod
    def resolve_route(self, timeout_ms: int = 20000) -> None: ...

    @abstractmethod
    def resolve_ib_service(self, service_id: int | None = None, name: bytes = b"") -> None: ...

    @abstractmethod
    def set_ib_path(self, path: Path) -> None:
        """Through ucma, ROUTE_RESOLVED follows."""

    @abstractmethod
    def create_qp(self, attached: bool = True) -> int:
        """Gives a real QP's number. Through ucma it is never attached to the id."""

    @abstractmethod
    def connect(self, data: bytes = b"", **param: int) -> None: ...

    @abstractmethod
    def accept(self, data: bytes = b"", **param: int) -> None: ...

    @abstractmethod
    def establish(self) -> None:
        """Answers CONNECT_RESPONSE: rdma_accept() without parameters."""

    @abstractmethod
    def reject(self, data: bytes = b"", reason: int = REJ_CONSUMER) -> None: ...

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def join(self, group: Address, send_only: bool = False, context: int = 0) -> None: ...

    @abstractmethod
    def leave(self, group: Address) -> None: ...

    @abstractmethod
    def set_option(self, name: str, value: int) -> None:
        """service_type, reuseaddr, afonly or ack_timeout; in the kernel, min_rnr_timer too."""

    def resolve(self, address: Address, source: Address | None = None) -> Self:
        """Resolves the address and then the route."""
        # ib_core misses a neighbour that answers at once, as on veth, and looks again only at the timeout.
        self.resolve_addr(address, source, timeout_ms=2000)
        self.expect(CmEvent.ADDR_RESOLVED)
        self.resolve_route()
        self.expect(CmEvent.ROUTE_RESOLVED)
        return self

    def serve(self, address: Address, backlog: int = 128) -> Self:
        self.bind(address)
        self.listen(backlog)
        return self


class Session(ABC):
    """An open file. Closing it destroys its ids. Any thread may use it."""

    @abstractmethod
    def create(self, host: str, space: int, qp_type: int) -> CmId: ...

    @abstractmethod
    def poll(self, seconds: float = 0, only: Id | None = None) -> Event | None:
        """The oldest event. A request counts as its listener's."""

    @abstractmethod
    def close(self) -> None: ...

    def id(self, host: str = "here", space: int = PortSpace.TCP, qp_type: int | None = None) -> Any:
        """A new id in a network namespace, by default of the port space's usual QP type."""
        usual = QpType.UD if space in (PortSpace.UDP, PortSpace.IPOIB) else QpType.RC
        return self.create(host, space, usual if qp_type is None else qp_type)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def service_flags(service_id: int | None, name: bytes) -> int:
    return (service_id is not None) | bool(name) << 1


def request(listener: CmId, client: CmId, data: bytes = b"", **param: int) -> Event:
    """Connects a client that has a route, and gives the listener's event."""
    client.connect(data, **param)
    return listener.expect(CmEvent.CONNECT_REQUEST)


def establish(listener: CmId, client: CmId, real_qps: bool = False) -> Any:
    """Makes a connection for a client that has a route, and gives the server's id."""
    if real_qps:
        client.create_qp()
    server = request(listener, client).id
    if real_qps:
        server.create_qp()
    server.accept()
    answer = client.next_event()
    if answer.type is CmEvent.CONNECT_RESPONSE:
        client.establish()
    else:
        assert answer.type is CmEvent.ESTABLISHED, f"the client got {answer}"
    server.expect(CmEvent.ESTABLISHED)
    return server
