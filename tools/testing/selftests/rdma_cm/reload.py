#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=1 timeout=1200 cost=120 batch=unloading
"""Loading and unloading leaves nothing behind. The lab checks the log and scans for leaks.

The rounds start no program, because on the debug kernel that would be most of their time.
"""

import ctypes
import os

from lib.cmtest.hosts import connection
from lib.cmtest.lab import Ktap, equal, shell
from lib.cmtest.mutation import real_connections_are_unharmed
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import CmEvent

MODULES = ["ib_cm", "rdma_cm", "rdma_ucm"]
libc = ctypes.CDLL(None, use_errno=True)


def call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), function.__name__)


def image(path):
    with open(path, "rb") as file:
        return file.read()


def load_modules():
    for module in images:
        call(libc.init_module, module, ctypes.c_size_t(len(module)), b"")


def fifty_rounds_of_load_connect_and_unload():
    for _ in range(50):
        load_modules()
        with Ucma() as cm:
            server, client = connection(cm)
            client.disconnect()
            server.expect(CmEvent.DISCONNECTED)
        # This fails if anything still holds a module.
        for name in reversed(MODULES):
            call(libc.delete_module, name.encode(), os.O_NONBLOCK)
        assert not os.path.exists("/sys/class/infiniband/rxe_server/ports/1/cm_tx_msgs")
        assert not os.path.exists("/sys/kernel/config/rdma_cm")


def unloading_straight_after_mutated_mads():
    """Records, destroyed ids that still owe a message and their timers must all go."""
    load_modules()
    real_connections_are_unharmed(2000, 2)
    shell("cm-use none")


def the_devices_have_what_they_had_before_and_can_be_removed():
    """A leaked protection domain, queue or GID entry would show here, or hold up the removal."""
    equal(shell("rdma resource show"), unused)
    shell("remove_hosts; rmmod rdma_rxe")


images = [image(path) for path in shell(f"modinfo -n {' '.join(MODULES)}").split()]
unused = shell("cm-use none; serve_from_here; two_hosts rxe; rdma resource show")
ktap = Ktap()
ktap.run(
    [
        fifty_rounds_of_load_connect_and_unload,
        unloading_straight_after_mutated_mads,
        the_devices_have_what_they_had_before_and_can_be_removed,
    ]
)
ktap.finish()
