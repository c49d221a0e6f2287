#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug icount cpus=4 append=ib_core.recv_queue_size=64 timeout=900 cost=200
"""Fails each allocation of each module in turn. Every step must end in an error or an event.

usage: failing_memory.py [SCENARIO...]

The guest looks for leaked memory when it shuts down. A leaked reference hangs the removal of the
devices.
"""

import itertools
import os
import sys
import time
from contextlib import contextmanager, suppress
from errno import EADDRNOTAVAIL, EBUSY, ENODEV

from lib.cmtest.admin import MODULES
from lib.cmtest.fabric import CLIENT, control, register_service, shell
from lib.cmtest.hosts import GROUP, PORT, SERVICE, connection
from lib.cmtest.lab import CLIENT_IP, Ktap, equal, fails, igmp_users, kernel_log, read, write
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, IbAddress, IpAddress, PortSpace

# Longer than the connection manager ever retries.
GIVE_UP = 100
REFUSALS = CmEvent.REJECTED, CmEvent.UNREACHABLE, CmEvent.CONNECT_ERROR
ANY = IpAddress("0.0.0.0", PORT)
# How many calls below a module an allocation may be. Far down, a driver's vmalloc logs its failure,
# and sysfs makes a hundred allocations that all fail the same call.
DEEP, SHALLOW = 32, 8


class Failslab:
    """Fails one allocation that has a chosen module among its callers."""

    def __init__(self):
        for name, value in ("verbose", 0), ("ignore-gfp-wait", 0), ("times", 0), ("probability", 100):
            self.set(name, value)
        # kmemleak makes an allocation of its own for each, and shrugs off a failure.
        symbols = read(f"{os.environ['LAB_KERNEL_BUILD']}/System.map")
        middle = symbols.index(" t __alloc_object\n")
        start, _, _, end, *_ = symbols[middle - 16 : middle + 64].split()
        self.set("reject-start", f"0x{start}")
        self.set("reject-end", f"0x{end}")
        # The kernel fails an allocation when its count of them is a multiple of the interval. That
        # count cannot be read or reset, but it is known each time that one has failed.
        self.count = 0
        self.next = 2
        self.use_up()

    def set(self, name, value):
        write(f"/sys/kernel/debug/failslab/{name}", value)

    def aim(self, module, depth=DEEP):
        start, end = (read(f"/sys/module/{module}/sections/{name}") for name in (".text", ".exit.text"))
        assert start < end
        self.set("require-start", start)
        self.set("require-end", end)
        self.set("stacktrace-depth", depth)

    def is_pending(self):
        return read("/sys/kernel/debug/failslab/times") != "0"

    def __enter__(self):
        self.set("interval", self.count + self.next)
        self.set("times", 1)

    def __exit__(self, *_):
        self.fired = not self.is_pending()
        self.set("times", 0)
        if self.fired:
            self.count += self.next

    @contextmanager
    def paused(self):
        self.set("probability", 0)
        yield
        self.set("probability", 100)

    def use_up(self):
        """Allocates until the pending failure happens, so that the count is known again."""
        self.aim("rdma_cm")
        with Probe() as cm, self:
            while self.is_pending():
                with suppress(OSError):
                    cm.id()

    def each(self, module, scenario, depth):
        self.aim(module, depth)
        try:
            for self.next in itertools.count(1):
                with Probe() as cm:
                    scenario(cm, self)
                if not self.fired:
                    break
        finally:
            print(f"# {module}: stopped at allocation {self.next}", flush=True)
            if not self.fired:
                self.use_up()
        return self.next - 1


def insist(call, *arguments):
    """Only one allocation fails, so a second try must work."""
    try:
        return call(*arguments)
    except OSError:
        return call(*arguments)


def insist_on_event(subject, success, call, *arguments):
    for _ in range(2):
        insist(call, *arguments)
        if subject.next_event(GIVE_UP).type is success:
            return
    raise AssertionError(f"no {success.name} at the second try")


def routed_client(cm, space=PortSpace.TCP):
    client = insist(cm.id, "client", space)
    insist_on_event(client, CmEvent.ADDR_RESOLVED, client.resolve_addr, SERVICE)
    insist_on_event(client, CmEvent.ROUTE_RESOLVED, client.resolve_route)
    return client


def wildcard_listener(cm, space=PortSpace.TCP):
    listener = insist(cm.id, "server", space)
    insist(listener.bind, ANY)
    insist(listener.listen)
    return listener


def handshake(cm, client, create_qp=None, datagram=False):
    """Runs until each end knows how it went, and says whether it went well."""
    insist(client.connect)
    waiting, established = {client}, False
    while waiting:
        event = cm.poll(GIVE_UP)
        assert event, f"{waiting} never heard"
        end = event.id
        if event.type is CmEvent.CONNECT_REQUEST:
            if create_qp:
                create_qp(end)
            # A failed accept rejects.
            with suppress(OSError):
                end.accept()
                waiting |= set() if datagram else {end}
            continue
        waiting.discard(end)
        established = event.type is CmEvent.ESTABLISHED
        if event.type is CmEvent.CONNECT_RESPONSE:
            with suppress(OSError):
                end.establish()
        else:
            assert established or event.type in REFUSALS, event
    return established


def connect_and_accept(cm, failure):
    with failure:
        wildcard_listener(cm)
        established = handshake(cm, routed_client(cm))
    assert established or failure.fired


def accept_with_qps(cm, failure):
    wildcard_listener(cm)
    client = routed_client(cm)
    client.create_qp()
    with failure:
        established = handshake(cm, client, lambda end: insist(end.create_qp))
    assert established or failure.fired


def create_a_qp(cm, failure):
    client = routed_client(cm)
    with failure:
        insist(client.create_qp)


def iwarp(cm, failure):
    def create_qp(end):
        # `create_a_qp` covers this, and does not reach siw's vmalloc.
        with failure.paused():
            end.create_qp()

    with failure:
        listener = insist(cm.id, "server")
        insist(listener.bind, SERVICE)
        insist(listener.listen, 1)
        client = routed_client(cm)
        create_qp(client)
        try:
            established = handshake(cm, client, create_qp)
        except OSError as error:
            # TCP remembers the ports of the first try.
            equal(error.errno, EADDRNOTAVAIL)
            established = False
        if established:
            insist(client.disconnect)
            client.expect(CmEvent.DISCONNECTED, None, GIVE_UP)
    assert established or failure.fired


def sidr(cm, failure):
    wildcard_listener(cm, PortSpace.UDP)
    client = routed_client(cm, PortSpace.UDP)
    with failure:
        established = handshake(cm, client, datagram=True)
    assert established or failure.fired


def quiet_connection(cm):
    """Its address handles have expired, so that the next message needs memory."""
    ends = connection(cm)
    time.sleep(1)
    return ends


def disconnect(cm, failure):
    server, client = quiet_connection(cm)
    with failure:
        insist(client.disconnect)
        server.expect(CmEvent.DISCONNECTED, seconds=GIVE_UP)
        insist(server.disconnect)
        client.expect(CmEvent.DISCONNECTED, None, GIVE_UP)
        for end in server, client:
            end.expect(CmEvent.TIMEWAIT_EXIT, seconds=GIVE_UP)


def destroy(cm, failure):
    server, client = quiet_connection(cm)
    with failure:
        client.destroy()
        server.expect(CmEvent.DISCONNECTED, seconds=GIVE_UP)


def join(cm, failure):
    with failure:
        joiner = insist(cm.id, "client", PortSpace.UDP)
        insist(joiner.bind, IpAddress(CLIENT_IP))
        insist_on_event(joiner, CmEvent.MULTICAST_JOIN, joiner.join, GROUP)
        joiner.destroy()
    equal(igmp_users("client", GROUP.host), 0)


def look_up_a_service(cm, failure):
    register_service(1, b"archive")
    client = cm.id(space=PortSpace.IB)
    client.bind(IbAddress.with_port(CLIENT.host, 0))
    with failure:
        insist_on_event(client, CmEvent.ADDRINFO_RESOLVED, lambda: client.resolve_ib_service(name=b"archive"))


def add_a_device(cm, failure):
    """A module may turn the device down. Otherwise a wildcard listener is on it, or the log says why not."""
    control("remove", CLIENT.adapter)
    listener = wildcard_listener(cm)
    with kernel_log() as log, failure:
        control("add", CLIENT.adapter)
    # Other devices can still be listened on.
    wildcard_listener(cm, PortSpace.UDP)
    try:
        rival = cm.ib_id(CLIENT.device)
        cm.id().bind(IbAddress(CLIENT.host, mask=0))
    except OSError as error:
        assert error.errno == ENODEV and failure.fired, error
        return
    if not (failure.fired and any("wildcard listener" in line for line in log)):
        with fails(EBUSY):
            rival.listen(listener.service_id(ANY))


def try_each(scenario, modules, depth):
    for module in modules:
        assert failslab.each(module, scenario, depth), f"no allocation of {module}'s was made to fail"


def nothing_is_left(tear_down):
    equal(shell("rdma resource show cm_id"), "")
    shell(tear_down)


# Each group's set-up and tear-down, and its scenarios with the modules that allocate in them.
GROUPS = {
    ("rxe", "serve_from_here; two_hosts rxe", "remove_hosts"): [
        (connect_and_accept, MODULES, DEEP),
        (accept_with_qps, MODULES, SHALLOW),
        (sidr, MODULES, DEEP),
        (disconnect, MODULES, DEEP),
        (destroy, MODULES, DEEP),
        (join, ["rdma_cm"], DEEP),
    ],
    ("siw", "two_hosts siw", "remove_hosts"): [(iwarp, ["rdma_cm"], DEEP), (create_a_qp, ["rdma_cm"], SHALLOW)],
    # The simulated adapter is much quicker to add than rxe.
    ("InfiniBand", "ib_fabric; ipoib_hosts", "remove_ipoib_hosts; remove_ib_fabric; remove_hosts"): [
        (connect_and_accept, MODULES, DEEP),
        (join, ["rdma_cm"], DEEP),
        (look_up_a_service, ["rdma_cm"], DEEP),
    ],
    ("sim", "serve_from_here; load-test-module ib_sim", "rmmod ib_sim; remove_hosts"): [
        (add_a_device, MODULES, SHALLOW)
    ],
}

ktap = Ktap()
failslab = Failslab()
for (label, set_up, tear_down), scenarios in GROUPS.items():
    if chosen := [each for each in scenarios if each[0].__name__ in sys.argv[1:] or not sys.argv[1:]]:
        shell(set_up)
        for scenario, *reach in chosen:
            ktap.check(f"{label}: {scenario.__name__.replace('_', ' ')}", try_each, scenario, *reach)
        ktap.run([nothing_is_left], tear_down, label=label)
ktap.finish()
