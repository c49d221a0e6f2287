# SPDX-License-Identifier: GPL-2.0
"""Runs cases through both of rdma_cm's interfaces."""

from collections.abc import Callable
from typing import NoReturn

from .lab import Ktap, shell
from .probe import Probe
from .ucma import Ucma

Cases = list[Callable[..., object]]


def run_through_both(driver: str, either: Cases, kernel_only: Cases) -> NoReturn:
    """A whole test, between two hosts on that driver."""
    ktap = Ktap()
    shell(f"two_hosts {driver}")
    ktap.run(either, Ucma, label="ucma")
    ktap.run(either + kernel_only, Probe, label="kernel")
    ktap.finish()
