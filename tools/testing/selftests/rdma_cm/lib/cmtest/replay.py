# SPDX-License-Identifier: GPL-2.0
"""Runs sequences of calls, and notes all that a consumer can see and should not vary."""

import errno
import time
from collections.abc import Iterator
from typing import Any

from .ids import Event, Id, Session
from .probe import ProbeError
from .sequences import Author, Step
from .values import IbAddress, IbEvent, IbState, IpAddress

# What a step gave, flattened: {"result": "EINVAL", "ids[2] event 0.status": 28, ...}
Outcome = dict[str, Any]

# Lets timewait end. It is the last step of every sequence.
LINGER = Step(None, "linger")
_LINGER_SECONDS = 0.9

_EPHEMERAL_PORTS = range(32768, 61000)
_REAL_QP_NUMBERS = range(1, 0x10000)
_MULTICAST_LIDS = range(0xC000, 0xFFFF)
_ASSIGNED_MGID = bytes.fromhex("ff12a01bfe80")
_NOT_COMPARED = {"id", "ns", "thread"}
_RANDOM = {"local_id", "remote_id", "bound_dev_if"}
_RANDOM_IN_RDMA_CM = {"rq_psn", "sq_psn", "flow_label"}

# The step at which a timer fires varies. So MRAs are ignored, and TIMEWAIT_EXIT is noted last.
_TIMED_STATES = {
    IbState.MRA_REQ_RCVD: IbState.REQ_SENT,
    IbState.MRA_REP_RCVD: IbState.REP_SENT,
    IbState.TIMEWAIT: IbState.IDLE,
}


class Run:
    """One sequence in one session."""

    def __init__(self, session: Session, rdma_cm: bool, quiet: float) -> None:
        self.session = session
        self.ids: list[Id] = []
        self.random = _RANDOM | _RANDOM_IN_RDMA_CM if rdma_cm else _RANDOM
        self.quiet = quiet
        self.timewait_exits: dict[Id, Event] = {}

    def _flatten(self, prefix: str, fields: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in fields.items():
            if isinstance(value, dict):
                yield from self._flatten(f"{prefix}.{name}", value)
            elif name not in _NOT_COMPARED:
                yield f"{prefix}.{name}", self._steady(name, value)

    def _steady(self, name: str, value: Any) -> Any:
        if name in self.random:
            return bool(value)
        if name.endswith("_dev_addr") and any(value[6:]):
            # An IPoIB address starts with a QP number.
            return value[4:]
        if name == "dlid" and value in _MULTICAST_LIDS:
            return "multicast"
        if name == "dgid" and value.startswith(_ASSIGNED_MGID):
            return "assigned by the SA"
        if name == "state":
            return _TIMED_STATES.get(value, IbState(value)).name
        if name == "type" and hasattr(value, "name"):
            return value.name
        if name.endswith("qp_num") and value in _REAL_QP_NUMBERS:
            return "real"
        if isinstance(value, IpAddress) and value.port in _EPHEMERAL_PORTS:
            return value._replace(port=-1)
        if isinstance(value, IbAddress) and value.port in _EPHEMERAL_PORTS:
            return value._replace(service_id=value.service_id | 0xFFFF, flowinfo=0)
        return value

    def _call(self, step: Step) -> Outcome:
        if step == LINGER:
            time.sleep(_LINGER_SECONDS)
            return {"result": 0}
        subject = self.session if step.subject is None else self.ids[step.subject]
        try:
            value = getattr(subject, step.method)(*step.arguments, **step.keywords)
        except (OSError, ProbeError) as error:
            return {"result": errno.errorcode.get(error.errno or 0, error.errno)}
        if isinstance(value, Id):
            self.ids.append(value)
        return {"result": 0, **dict(self._flatten("value", value if isinstance(value, dict) else {}))}

    def _settle(self) -> list[Event]:
        """The events up to a quiet spell. It takes instruction-counted time for one to be sure."""
        events: list[Event] = []
        while True:
            time.sleep(self.quiet)
            new = list(iter(self.session.poll, None))
            if not new:
                return events
            for event in new:
                if event.type.name == "TIMEWAIT_EXIT" and event.id not in self.timewait_exits:
                    self.timewait_exits[event.id] = event
                elif event.type is not IbEvent.MRA_RECEIVED:
                    events.append(event)

    def perform(self, step: Step, author: Author | None = None) -> Outcome:
        outcome = self._call(step)
        if author and not outcome["result"]:
            author.succeeded(step)
        # Events are in order for each id only.
        counts: dict[int, int] = {}
        heard = self._settle()
        if step.method == "destroy" and step.subject is not None:
            self.timewait_exits.pop(self.ids[step.subject], None)
        for event in [*heard, *self.timewait_exits.values()] if step == LINGER else heard:
            if event.id not in self.ids:
                self.ids.append(event.id)
            index = self.ids.index(event.id)
            counts[index] = counts.get(index, 0) + 1
            outcome.update(self._flatten(f"ids[{index}] event {counts[index]}", event))
            if author:
                author.heard(index, event.type.name, bool(event.get("returned")))
        for index in counts:
            fields = self._call(Step(index, "query"))
            outcome.update((f"ids[{index}] {name}", value) for name, value in fields.items())
        return outcome


def record(run: Run, author: Author, length: int) -> list[tuple[Step, Outcome]]:
    steps = (author.next_step() if number else LINGER for number in reversed(range(length)))
    return [(step, run.perform(step, author)) for step in steps]


def events(outcome: Outcome) -> dict[str, str]:
    """For example {"ids[2] event 1": "REJECTED"}."""
    types = (name for name in outcome if name.partition(".")[2] == "type")
    return {name.partition(".")[0]: outcome[name] for name in types}
