# SPDX-License-Identifier: GPL-2.0
"""The files that an administrator uses: configfs and debugfs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .lab import read, write
from .values import Fields

CONFIGFS = "/sys/kernel/config/rdma_cm"
DEBUGFS = "/sys/kernel/debug"
MODULES = "ib_cm", "rdma_cm"


@contextmanager
def port_directory(device: str) -> Iterator[str]:
    os.mkdir(f"{CONFIGFS}/{device}")
    try:
        yield f"{CONFIGFS}/{device}/ports/1"
    finally:
        os.rmdir(f"{CONFIGFS}/{device}")


def _swap(device: str, values: dict[str, object]) -> dict[str, object]:
    with port_directory(device) as port:
        before: dict[str, object] = {knob: read(f"{port}/{knob}") for knob in values}
        for knob, value in values.items():
            write(f"{port}/{knob}", value)
    return before


@contextmanager
def tuned(device: str, **values: object) -> Iterator[None]:
    """Changes knobs for a while."""
    before = _swap(device, values)
    try:
        yield
    finally:
        _swap(device, before)


def table(module: str, name: str) -> list[Fields]:
    """The rows of a debugfs file by its heading's names. Only a cause may hold blanks."""
    return rows(read(f"{DEBUGFS}/{module}/{name}"))


def rows(text: str) -> list[Fields]:
    heading, *lines = text.split("\n")
    columns = heading.split(" ")
    splits = len(columns) - 1 if columns[-1] == "cause" else -1
    return [Fields(zip(columns, line.split(" ", splits), strict=True)) for line in lines]


def counters(module: str) -> dict[str, int]:
    return {row.name: int(row.value) for row in table(module, "counters")}


@contextmanager
def counting(module: str) -> Iterator[dict[str, int]]:
    """Gives a dict, which afterwards holds how much each counter that changed has risen."""
    rises: dict[str, int] = {}
    before = counters(module)
    yield rises
    rises |= {name: now - before[name] for name, now in counters(module).items() if now != before[name]}
