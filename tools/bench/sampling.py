# SPDX-License-Identifier: GPL-2.0
"""A flat profile of the kernel, from its timer-driven sampling on CPU 0.

Time spent with interrupts off shows in the function that turns them back on.
"""

import bisect
import ctypes
import mmap
import os
import struct
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

PERIOD_NS = 20_011
RING_BYTES = 16 << 20
SHOWN = 70

PERF_EVENT_OPEN = 298
TYPE_SOFTWARE, CPU_CLOCK, SAMPLE_IP, RECORD_SAMPLE = 1, 0, 1, 9
EXCLUDE_USER, EXCLUDE_IDLE = 1 << 4, 1 << 7
DATA_HEAD_OFFSET = 1024


@contextmanager
def sampling(addresses: Counter[int]) -> Iterator[None]:
    """Adds the sampled addresses."""
    attr = struct.pack("IIQQQQQ16x", TYPE_SOFTWARE, 64, CPU_CLOCK, PERIOD_NS, SAMPLE_IP, 0, EXCLUDE_USER | EXCLUDE_IDLE)
    event = ctypes.CDLL(None, use_errno=True).syscall(PERF_EVENT_OPEN, attr, -1, 0, -1, 0)
    if event < 0:
        raise OSError(ctypes.get_errno(), "perf_event_open")
    with mmap.mmap(event, mmap.PAGESIZE + RING_BYTES) as ring:
        os.close(event)
        yield
        (head,) = struct.unpack_from("Q", ring, DATA_HEAD_OFFSET)
        records = ring[mmap.PAGESIZE : mmap.PAGESIZE + head]
    offset = 0
    while offset < len(records):
        kind, _, size, address = struct.unpack_from("IHHQ", records, offset)
        addresses[address] += kind == RECORD_SAMPLE
        offset += size


def print_profile(title: str, addresses: Counter[int]) -> None:
    with open("/proc/kallsyms") as file:
        symbols = sorted(file)
    functions: Counter[str] = Counter()
    modules: Counter[str] = Counter()
    for address, count in addresses.items():
        _, _, name, *module = symbols[bisect.bisect(symbols, f"{address:016x}~") - 1].split()
        functions[" ".join([*module, name])] += count
        modules[module[0] if module else "[kernel]"] += count
    total = addresses.total()
    lines = [f"{title}: {total * PERIOD_NS / 1e6:.0f} ms sampled"]
    lines += [f"{count / total:7.2%} {name}" for name, count in modules.most_common() + functions.most_common(SHOWN)]
    subprocess.run(["c++filt", "--no-verbose"], input="\n".join(lines) + "\n", text=True, check=True)
