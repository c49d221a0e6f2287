# SPDX-License-Identifier: GPL-2.0
"""Runs cases on the C modules and then on the guest's own, and compares what they observe."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from .fabric import shell
from .ids import Session
from .lab import Ktap

# A case makes its own assertions, and yields the attributes, events and MADs that it sees.
Case = Callable[[Any], Iterable[Mapping[str, Any]]]

# These differ from run to run. Where one has to match another, the case checks that.
_INCIDENTAL = frozenset(
    """id ns thread number tid local_id remote_id qpn eecn qp_num remote_qpn dest_qp_num psn
    rq_psn sq_psn starting_psn bound_dev_if""".split()
)


def _flatten(fields: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    flat = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif name.endswith("_dev_addr"):
            # An IPoIB address begins with a QP number.
            flat[prefix + name] = value[4:]
        elif name not in _INCIDENTAL:
            flat[prefix + name] = value
    return flat


def run_beside_c(cases: Sequence[tuple[Case, type[Session]]], set_up: str = "", fabric: str = "ib_fabric") -> NoReturn:
    """`fabric` is shell code to run once, and `set_up` after each change of modules."""
    ktap = Ktap()
    on_c: dict[str, dict[str, Any]] = {}

    def observe(case: Case, session: Session) -> dict[str, Any]:
        return _flatten({str(index): seen for index, seen in enumerate(case(session))}, "")

    def first(name: str, case: Case, session: Session) -> None:
        on_c[name] = observe(case, session)

    def second(name: str, case: Case, session: Session) -> None:
        ours, theirs = observe(case, session), on_c[name]
        differences = [
            f"{key} is {ours.get(key)!r}, and {theirs.get(key)!r} on C"
            for key in sorted(ours | theirs)
            if ours.get(key) != theirs.get(key)
        ]
        assert not differences, "\n".join(differences)

    shell(fabric)
    booted = f"{os.environ['LAB_IB_CM']} {os.environ['LAB_RDMA_CM']}"
    for modules, label, run in ("c", "on C", first), (booted, "as on C", second):
        shell(f"cm-use {modules}\n{set_up}")
        for case, interface in cases:
            name = f"{interface.__name__}: {case.__name__.replace('_', ' ')}"
            ktap.check(f"{name}, {label}", run, name, case, interface)
    ktap.finish()
