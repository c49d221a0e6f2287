#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount timeout=600 cost=75
"""usage: mutated_mads.py [COUNT [SEED]]

Sends mutated MADs while real connections run, and then looks for the memory that they took.
"""

import glob
import sys
import time

from lib.cmtest.admin import MODULES, table
from lib.cmtest.lab import Ktap, equal, read, shell, write
from lib.cmtest.mutation import real_connections_are_unharmed

COUNT, SEED = [*map(int, sys.argv[1:]), *(100_000, 1)[len(sys.argv) - 1 :]]
# Seconds. A mutated request can claim 16 sends, over two minutes apart. Idle time is skipped.
LONGEST_MEMORY = 2400
# Objects. The rest of the kernel's count varies by this much.
NOISE = 50
# Each of the two devices keeps up to 128 send buffers, and as many nodes for each of two tables.
SPARES = 2 * 3 * 128


def kmalloc_objects():
    write("/proc/sys/vm/drop_caches", 3)
    # Some are freed after a grace period.
    time.sleep(10)
    total = 0
    for cache in glob.glob("/sys/kernel/slab/kmalloc-*"):
        write(f"{cache}/shrink", 1)
        total += int(read(f"{cache}/objects").split()[0])
    return total


def all_their_memory_is_given_back():
    held = kmalloc_objects() - loaded
    time.sleep(LONGEST_MEMORY)
    kept = kmalloc_objects() - loaded
    equal([table(module, "ids") for module in MODULES], [[], []])
    shell("cm-use none")
    lost = kmalloc_objects() - unloaded
    print(f"# {held} more objects at first, {kept} later, and {lost} after unloading")
    assert held > SPARES + NOISE, "the count does not see the records of ended exchanges"
    assert kept < SPARES + NOISE
    assert lost < NOISE


shell("two_hosts rxe")
ktap = Ktap()
# This also makes what the rest of the kernel allocates on first use and then keeps.
ktap.check("real connections are unharmed by a first few", real_connections_are_unharmed, 1, 0)
shell("cm-use none")
unloaded = kmalloc_objects()
shell("cm-use $LAB_IB_CM $LAB_RDMA_CM; load-test-module cm_load; load-test-module cm_probe")
loaded = kmalloc_objects()
ktap.check(f"real connections are unharmed by {COUNT} mutated MADs", real_connections_are_unharmed, COUNT, SEED)
ktap.run([all_their_memory_is_given_back])
ktap.check("no reference keeps a device", shell, "remove_hosts")
ktap.finish()
