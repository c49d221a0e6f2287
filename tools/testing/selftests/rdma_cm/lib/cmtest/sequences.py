# SPDX-License-Identifier: GPL-2.0
"""Makes up sequences of calls. Most move a connection on; the rest come at any moment.

A few calls are never made, because they make the C modules warn, leak or crash: PATH_MIG, a join
on an id that has a QP, an RNR timer on an id that is not RC, and a second use of an ib_cm id.
"""

from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

from .ids import Path
from .values import (
    COMM_EST,
    NODE_IB_CA,
    NODE_RNIC,
    Address,
    CmEvent,
    IbAddress,
    IbEvent,
    PortSpace,
    QpState,
    QpType,
)

MOST_IDS = 7


class Fabric(NamedTuple):
    """Two hosts. In each list, the first entry is the usual choice."""

    name: str
    hosts: tuple[str, str]
    devices: tuple[str, str]
    services: list[Address]
    # Further addresses for binding, usable or not.
    server_addresses: list[Address]
    client_addresses: list[Address]
    groups: list[Address]
    interfaces: str
    # Shell commands for after each change of modules, and for the end.
    prepare: str
    remove: str
    iwarp: bool = False


def _show(argument: Any) -> str:
    if isinstance(argument, bytes | dict):
        return "path" if isinstance(argument, dict) else f"bytes({len(argument)})"
    if isinstance(argument, tuple):
        return f"{argument[0]}/{argument[1]}"
    return str(getattr(argument, "name", argument))


class Step(NamedTuple):
    """A method of the id with this index, or of the session if the index is None."""

    subject: int | None
    method: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}

    def __str__(self) -> str:
        shown = [_show(argument) for argument in self.arguments]
        shown += [f"{name}={value}" for name, value in self.keywords.items() if value]
        subject = "cm" if self.subject is None else f"ids[{self.subject}]"
        return f"{subject}.{self.method}({', '.join(shown)})"


class Role:
    """What the author remembers of an id."""

    def __init__(self, side: int, qp_type: int, stage: str) -> None:
        self.side = side
        self.qp_type = qp_type
        # The last call that succeeded, or event, after which some call is natural.
        self.stage = stage
        # The calls that have succeeded, with their last arguments.
        self.done: dict[str, tuple[Any, ...]] = {}


class Author:
    # For each stage, the calls that come naturally.
    NATURAL: dict[str, str]
    ANY_TIME: str

    def __init__(self, seed: int, fabric: Fabric, kernel: bool, path: Path) -> None:
        self.random = Random(seed)
        self.fabric = fabric
        self.kernel = kernel
        self.path = path
        self.roles: list[Role] = []
        self.qp_numbers = 0x500000 + seed % 0x1000 * 0x100
        self.datagram = not fabric.iwarp and self.random.random() < 0.3

    def usually[T](self, choices: list[T]) -> T:
        return choices[0] if self.random.random() < 0.75 else self.random.choice(choices)

    def data(self, limit: int, too_long: bool = True) -> bytes:
        lengths = [self.random.randrange(limit), 0, limit, limit + too_long]
        return self.random.randbytes(self.usually(lengths))

    def numbers(self, **limits: int) -> dict[str, Any]:
        return {name: self.random.randrange(limit) for name, limit in limits.items()}

    def parameters(self) -> dict[str, Any]:
        self.qp_numbers += 1
        numbers = self.numbers(responder_resources=9, initiator_depth=9, flow_control=2, srq=2)
        numbers |= self.numbers(rnr_retry_count=8, vendor_id=2**24, attr_mod=2**32)
        return numbers | {"qp_num": self.qp_numbers}

    def next_step(self) -> Step:
        while True:
            alive = [n for n, role in enumerate(self.roles) if role.stage != "destroy"]
            busy = [n for n in alive if self.NATURAL.get(self.roles[n].stage)]
            wanted = len(self.roles) < 2 or self.random.random() < (0.03 if busy else 0.5)
            if not alive or wanted and len(alive) < MOST_IDS:
                return self.create(len(self.roles) if len(self.roles) < 2 else 1)
            if not any("listen" in self.roles[n].done for n in alive):
                # A request would only be rejected.
                servers = [n for n in busy if self.roles[n].side == 0]
                if not servers and len(alive) < MOST_IDS and self.random.random() < 0.5:
                    return self.create(0)
                busy = servers or busy
            if busy and self.random.random() < 0.7:
                subject = self.random.choice(busy)
                methods = self.NATURAL[self.roles[subject].stage]
            else:
                subject, methods = self.random.choice(alive), self.ANY_TIME
            if step := self.write(subject, self.random.choice(methods.split())):
                return step

    def succeeded(self, step: Step) -> None:
        if step.subject is not None:
            self.roles[step.subject].done[step.method] = step.arguments
            self.reach(step.subject, step.method)

    def reach(self, subject: int, stage: str) -> None:
        role = self.roles[subject]
        stage = f"{stage}{role.side}" if f"{stage}{role.side}" in self.NATURAL else stage
        if stage in self.NATURAL:
            role.stage = stage

    def heard(self, subject: int, event: str, destroyed: bool) -> None:
        if subject == len(self.roles):
            self.roles.append(Role(0, QpType.UD if self.datagram else QpType.RC, event))
            self.roles[-1].done["request"] = ()
        self.reach(subject, "destroy" if destroyed else event)

    def create(self, side: int) -> Step:
        raise NotImplementedError

    def write(self, subject: int, method: str) -> Step | None:
        """Gives the call its arguments, or None if it is not to be made."""
        raise NotImplementedError


class RdmaCmAuthor(Author):
    NATURAL = {
        "new0": "bind bind bind set_option",
        "new1": "resolve_addr resolve_addr resolve_addr bind set_option",
        "bind0": "listen",
        "bind1": "resolve_addr join",
        "listen": "",
        "resolve_addr": "",
        "ADDR_ERROR": "resolve_addr destroy",
        "ADDR_RESOLVED": "resolve_route resolve_route resolve_route set_option",
        "ROUTE_RESOLVED": "connect connect create_qp",
        "connect": "",
        "CONNECT_REQUEST": "accept accept accept accept create_qp create_qp reject init_qp_attr",
        "accept": "init_qp_attr",
        "CONNECT_RESPONSE": "establish establish establish establish init_qp_attr reject",
        "establish": "disconnect init_qp_attr query",
        "ESTABLISHED": "disconnect init_qp_attr query_qp destroy",
        "disconnect": "",
        "DISCONNECTED": "disconnect disconnect destroy",
        "MULTICAST_JOIN": "leave join init_qp_attr",
        "reject": "",
        "REJECTED": "",
        "UNREACHABLE": "",
        "destroy": "",
    }
    ANY_TIME = """bind listen resolve_addr resolve_route resolve_ib_service set_ib_path connect accept
        establish reject disconnect notify join leave set_option init_qp_attr init_qp_attr query
        create_qp query_qp destroy_qp restrict_node_type returns destroy"""
    KERNEL_ONLY = "query_qp", "destroy_qp", "restrict_node_type", "returns"

    def __init__(self, seed: int, fabric: Fabric, kernel: bool, path: Path) -> None:
        super().__init__(seed, fabric, kernel, path)
        self.service = self.random.choice(fabric.services)
        spaces = [PortSpace.UDP, PortSpace.IPOIB] if self.datagram else [PortSpace.TCP]
        self.native = native = isinstance(self.service, IbAddress)
        spaces.insert(0 if native else 1, PortSpace.IB)
        # AF_IB has no IP header in its private data.
        self.request_size = (180 if self.datagram else 56) + 36 * native
        self.space = self.usually(spaces)

    def create(self, side: int) -> Step:
        qp_type = QpType.UD if self.datagram else QpType.RC
        self.roles.append(Role(side, qp_type, f"new{side}"))
        return Step(None, "id", (self.fabric.hosts[side], self.space, qp_type))

    def write(self, subject: int, method: str) -> Step | None:
        role, fabric, choice = self.roles[subject], self.fabric, self.random.choice
        if method in self.KERNEL_ONLY and not self.kernel:
            return None
        if method == "join" and "create_qp" in role.done:
            return None
        if method == "set_ib_path" and role.stage == "ADDR_RESOLVED":
            # A path to another place than the address disables rxe's QP1 for good.
            if role.side == 0 or role.done["resolve_addr"][0].host != fabric.services[0].host:
                return None
            # Only C takes a path that starts on another device.
            if self.native and (role.done.get("bind") or role.done["resolve_addr"][1:]) != (
                fabric.client_addresses[0],
            ):
                return None
        if method == "create_qp" and not self.kernel and not fabric.iwarp:
            return None
        if fabric.iwarp and (method := self.for_iwarp(role, method)) == "":
            return None

        options = {"service_type": range(256), "reuseaddr": range(2), "afonly": range(2)}
        # With a shorter one, timewait would end about when the sequence does.
        options["ack_timeout"] = range(19, 23)
        if self.kernel and not self.datagram:
            options["min_rnr_timer"] = range(40)
        option = choice(list(options))
        local = fabric.client_addresses if role.side else [self.service, *fabric.server_addresses]
        events = [event for event in CmEvent if "MULTICAST" not in event.name][:10]
        arguments: dict[str, Callable[[], tuple[Any, ...]]] = {
            "bind": lambda: (self.usually(local),),
            "resolve_addr": lambda: (
                self.usually([self.service] * 4 + fabric.services),
                self.usually([*local, None] if self.native else [None, *local]),
            ),
            "resolve_ib_service": lambda: (1,),
            "set_ib_path": lambda: (self.path,),
            "connect": lambda: (self.data(self.request_size),),
            "accept": lambda: (self.data(136 if self.datagram else 196),),
            "reject": lambda: (self.data(136 if self.datagram else 148), self.usually([28, 35])),
            "notify": lambda: (self.usually([COMM_EST, 0]),),
            "join": lambda: (self.usually(fabric.groups), choice([False, True]), subject),
            "leave": lambda: (self.usually(fabric.groups),),
            "set_option": lambda: (option, choice(options[option])),
            "init_qp_attr": lambda: (choice([*QpState][:4]),),
            "create_qp": lambda: (True, role.qp_type) if self.kernel else (),
            "restrict_node_type": lambda: (choice([0, NODE_IB_CA, NODE_RNIC, 2]),),
            "returns": lambda: (choice(events), choice([1, -5])),
        }
        keywords = {}
        if method in ("connect", "accept"):
            keywords = self.parameters() | self.numbers(retry_count=10)
            keywords["qkey"] = self.usually([0, 0x11111111])
            if fabric.iwarp:
                del keywords["qp_num"]
        return Step(subject, method, arguments.get(method, tuple)(), keywords)

    def for_iwarp(self, role: Role, method: str) -> str:
        """iWARP needs a real QP, and iw_cm blocks or breaks when it is rushed."""
        if method in ("connect", "accept") and role.stage in ("ROUTE_RESOLVED", "CONNECT_REQUEST"):
            return method if "create_qp" in role.done else self.usually(["create_qp", method])
        rushed = "accept establish reject disconnect destroy destroy_qp"
        return "" if role.stage == "connect" and method in rushed.split() else method


class IbCmAuthor(Author):
    NATURAL = {
        "new0": "listen",
        "new1": "ask",
        "listen": "",
        "send_req": "",
        "send_sidr_req": "",
        "REQ_RECEIVED": "send_rep send_rep send_rep prepare_mra init_qp_attr send_rej",
        "send_rep": "init_qp_attr init_qp_attr init_qp_attr query notify",
        "REP_RECEIVED": "send_rtu send_rtu send_rtu prepare_mra init_qp_attr send_rej",
        "send_rtu": "send_dreq init_qp_attr",
        "RTU_RECEIVED": "send_dreq init_qp_attr destroy",
        "USER_ESTABLISHED": "send_dreq init_qp_attr",
        "send_dreq": "",
        "DREQ_RECEIVED": "send_drep send_drep destroy",
        "send_drep": "",
        "send_rej": "",
        "REJ_RECEIVED": "",
        "SIDR_REQ_RECEIVED": "send_sidr_rep send_sidr_rep destroy",
        "send_sidr_rep": "",
        "destroy": "",
    }
    ANY_TIME = """listen ask send_rep send_rtu send_dreq send_drep send_rej send_sidr_rep prepare_mra
        notify init_qp_attr query returns destroy"""
    SERVICE_IDS = [0x1122334455667788, 5, 0x02 << 56 | 1]

    def create(self, side: int) -> Step:
        self.roles.append(Role(side, QpType.RC, f"new{side}"))
        return Step(None, "ib_id", (self.fabric.devices[side],))

    def write(self, subject: int, method: str) -> Step | None:
        role, choice = self.roles[subject], self.random.choice
        if method == "ask":
            method = "send_sidr_req" if self.datagram else "send_req"
            if role.side == 0 or role.done.keys() & {method, "listen"}:
                return None
        if method == "listen" and role.done.keys() & {"request", "send_req", "send_sidr_req"}:
            return None

        untimed = [e for e in IbEvent if e not in (IbEvent.MRA_RECEIVED, IbEvent.TIMEWAIT_EXIT)]
        arguments: dict[str, Callable[[], tuple[Any, ...]]] = {
            "listen": lambda: (self.usually(self.SERVICE_IDS),),
            "send_req": lambda: (self.path, self.usually(self.SERVICE_IDS), self.data(92)),
            "send_sidr_req": lambda: (self.path, self.usually(self.SERVICE_IDS), self.data(216)),
            "send_rep": lambda: (self.data(196),),
            "send_rtu": lambda: (self.data(224),),
            "send_dreq": lambda: (self.data(220),),
            "send_drep": lambda: (self.data(224, too_long=False),),
            "send_rej": lambda: (self.data(148), self.usually([28, 3, 10, 26]), self.data(72)),
            "send_sidr_rep": lambda: (self.data(136), self.data(72)),
            "notify": lambda: (self.usually([COMM_EST, 0]),),
            "init_qp_attr": lambda: (choice([*QpState][:4]),),
            "returns": lambda: (choice(untimed), choice([1, -5])),
        }
        keywords: dict[str, Any] = {}
        if method == "send_req":
            keywords = self.parameters() | self.numbers(starting_psn=2**24, retry_count=8)
            keywords["qp_type"] = self.usually([QpType.RC, *QpType])
        elif method == "send_rep":
            keywords = self.parameters() | self.numbers(starting_psn=2**24, failover_accepted=4)
        elif method == "send_sidr_rep":
            keywords = self.numbers(qp_num=2**24, qkey=2**32, status=5)
        return Step(subject, method, arguments.get(method, tuple)(), keywords)
