# SPDX-License-Identifier: GPL-2.0
"""What a scenario is, and how it is timed."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import NamedTuple

from cmtest.lab import shell
from cmtest.load import Job
from sampling import sampling

# Takes in timewait, which lasts about half a second.
SETTLE_SECONDS = 1.2
# "No slower than C" and "grows no faster than its work", less what repeated runs differ by.
NOISE = 1.05
LINEAR = 1.25


class Row(NamedTuple):
    """Less is better. The limit is on Rust's figure divided by C's, or else on Rust's alone."""

    label: str
    limit: float | None = None
    limits_value: bool = False


class Hosts(NamedTuple):
    set_up: str
    tear_down: str = "remove_hosts"

    @contextmanager
    def in_place(self) -> Iterator[None]:
        shell(f". $LIB/ib.sh; {self.set_up}")
        yield
        shell(f". $LIB/ib.sh; {self.tear_down}")


RXE = Hosts("two_hosts rxe")


def run_times() -> Counter[int]:
    """How long each other process and kernel thread has run. The kernel's idle time is too coarse."""
    times: Counter[int] = Counter()
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}:
        with suppress(OSError):
            # What clock_getcpuclockid() gives.
            times[pid] = time.clock_gettime_ns(~pid << 3 | 2)
    return times


def deferred_ns() -> int:
    before = run_times()
    time.sleep(SETTLE_SECONDS)
    return (run_times() - before).total()


class Meter:
    """Gives costs in microseconds."""

    def __init__(self, counted: bool, profile: bool) -> None:
        self.counted = counted
        self.profile = profile
        self.samples: Counter[int] = Counter()
        self.background_ns = min(deferred_ns() for _ in range(3)) if counted else 0

    def _sampled(self) -> AbstractContextManager[None]:
        return sampling(self.samples) if self.profile else nullcontext()

    def take_samples(self) -> Counter[int]:
        samples, self.samples = self.samples, Counter()
        return samples

    def elapsed(self, job: Job, verb: str, count: int, window: int = 1) -> float:
        """The time for each of `count` operations."""
        with self._sampled():
            return float(job.run(verb, count, window=window).elapsed_ns / count / 1000)

    def cost(self, job: Job, verb: str, count: int, window: int = 1) -> float:
        return self.with_deferred(lambda: self.elapsed(job, verb, count, window), count)

    def with_deferred(self, time_each: Callable[[], float], count: int) -> float:
        """When instructions are counted, lets earlier work end first, and adds the work that is deferred."""
        if not self.counted:
            return time_each()
        time.sleep(SETTLE_SECONDS)
        each = time_each()
        return each + max(deferred_ns() - self.background_ns, 0) / count / 1000

    def duration(self, action: Callable[[], object], count: int) -> float:
        """The time for each of the `count` operations in `action`."""
        with self._sampled():
            start = time.monotonic_ns()
            action()
            return (time.monotonic_ns() - start) / count / 1000


type Rows = Iterator[tuple[Row, float]]
type Measure = Callable[[Meter], Rows]
type Sized = Callable[[Meter, int], float]


class Scenario(NamedTuple):
    name: str
    hosts: Hosts
    measure: Measure


SCENARIOS: dict[str, Scenario] = {}


def scenario(measure: Measure) -> None:
    SCENARIOS[measure.__name__] = Scenario(measure.__name__, RXE, measure)


def at_two_sizes(label: str, small: int, large: int, hosts: Hosts = RXE) -> Callable[[Sized], None]:
    """For a function that gives the cost of one operation at a size. `label` has a place for the size."""

    def add(cost: Sized) -> None:
        def measure(meter: Meter) -> Rows:
            costs = [cost(meter, size) for size in (small, large)]
            for size, each in zip((small, large), costs, strict=True):
                yield Row(f"{cost.__name__}: {label.format(f'{size:,}')}, µs each", NOISE), each
            yield Row(f"{cost.__name__}: growth of that", LINEAR, limits_value=True), costs[1] / costs[0]

        SCENARIOS[cost.__name__] = Scenario(cost.__name__, hosts, measure)

    return add
