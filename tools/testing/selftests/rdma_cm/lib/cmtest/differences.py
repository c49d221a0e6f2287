# SPDX-License-Identifier: GPL-2.0
"""The differences from C that random calls can meet. Documentation/differences.rst has each."""

from collections import Counter
from collections.abc import Callable
from errno import ECONNRESET
from typing import Any, NamedTuple

from .replay import Outcome, events
from .sequences import Step


class Divergence(NamedTuple):
    earlier: list[tuple[Step, Outcome]]
    step: Step
    c: Outcome
    rust: Outcome

    def changes(self) -> dict[str, tuple[Any, Any]]:
        both = {name: (self.c.get(name), self.rust.get(name)) for name in self.c | self.rust}
        return {name: pair for name, pair in both.items() if pair[0] != pair[1]}

    def heard(self) -> tuple[list[str], list[str]]:
        return sorted(events(self.c).values()), sorted(events(self.rust).values())

    def calls(self, succeeded: bool) -> list[Step]:
        """The earlier calls on the same id."""
        mine = (entry for entry in self.earlier if entry[0].subject == self.step.subject)
        return [step for step, outcome in mine if succeeded == (not outcome["result"])]

    def __str__(self) -> str:
        """The calls that had an effect, then the first few things that differ."""
        lines = []
        for step, outcome in [*self.earlier, (self.step, self.c)]:
            heard = [f"{name.split()[0]} {kind}" for name, kind in events(outcome).items()]
            if step is self.step or heard or not outcome["result"] and len(outcome) == 1:
                lines.append(f"{step} = {outcome['result']} {' '.join(heard)}")
        lines.append(f"  Rust: {self.rust['result']} {events(self.rust)}")
        changes = sorted(self.changes().items(), key=lambda item: (item[0] != "result", not item[0].endswith(".type")))
        lines += [f"  {name}: C {c!r:.70}, Rust {rust!r:.70}" for name, (c, rust) in changes[:4]]
        return "\n".join(lines)


def a_failed_bind_leaves_no_trace(d: Divergence) -> bool:
    failed = any(step.method in ("bind", "resolve_addr") for step in d.calls(succeeded=False))
    addresses = "source destination sgid dgid dev_addr bound_dev_if dev_type broadcast".split()
    if d.step.method in ("bind", "resolve_addr"):
        return failed and (d.c["result"] == "ENODEV" or "ADDR_ERROR" in events(d.c).values())
    return failed and d.step.method == "query" and all(name.endswith(tuple(addresses)) for name in d.changes())


def an_ipv6_wildcard_takes_ipv4_clients_on_iwarp(d: Divergence) -> bool:
    wildcard = any(step.method == "bind" and step.arguments[0].host == "::" for step, _ in d.earlier)
    refused = any(name.endswith(".status") and value == -ECONNRESET for name, value in d.c.items())
    return wildcard and refused and d.heard() == (["REJECTED"], ["CONNECT_REQUEST"])


def a_dreq_can_overtake_the_rtu(d: Divergence) -> bool:
    notified = any(step.method == "notify" and not outcome["result"] for step, outcome in [*d.earlier, (d.step, d.c)])
    on_c, on_rust = map(Counter, d.heard())
    return notified and not on_c - on_rust and list(on_rust - on_c) in (["DREQ_RECEIVED"], ["DISCONNECTED"])


def a_qkey_is_never_replaced(d: Divergence) -> bool:
    chosen = {step.keywords.get("qkey") for step, _ in d.earlier if step.method == "accept"} - {0}
    return all(name.endswith(".qkey") and rust in chosen for name, (_, rust) in d.changes().items())


def a_sidr_reply_carries_its_information(d: Divergence) -> bool:
    sent = d.step.arguments[1] if d.step.method == "send_sidr_rep" else None
    return list(d.changes().values()) == [(b"", sent)]


# After one of these, the two implementations are still in the same state.
PASSING: list[Callable[[Divergence], bool]] = [a_sidr_reply_carries_its_information]

# These end the comparison of a sequence.
LASTING: list[Callable[[Divergence], bool]] = [
    a_failed_bind_leaves_no_trace,
    a_qkey_is_never_replaced,
    a_dreq_can_overtake_the_rtu,
    an_ipv6_wildcard_takes_ipv4_clients_on_iwarp,
]
