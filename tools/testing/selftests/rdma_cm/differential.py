#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount timeout=400 cost=60 batch=counted
"""Runs seeded random calls on the C modules, repeats them on the Rust ones, and compares.

usage: differential.py [SEEDS [FIRST_SEED [FABRIC[:INTERFACE]...]]]
"""

import os
import sys
from collections import Counter

from lib.cmtest.differences import LASTING, PASSING, Divergence
from lib.cmtest.fabric import CHILD_PKEY, CLIENT, SERVER, shell
from lib.cmtest.hosts import GROUP, PORT, SERVICE
from lib.cmtest.lab import CLIENT_IP, CLIENT_IP6, SERVER_IP, SERVER_IP6, Ktap
from lib.cmtest.probe import Probe
from lib.cmtest.replay import Run, events, record
from lib.cmtest.sequences import Fabric, IbCmAuthor, RdmaCmAuthor
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import IbAddress, IpAddress

STEPS = 45
IB_FABRIC = "[[ -d /sys/module/ib_sim ]] || ib_fabric"
COUNT, FIRST = (int(word) for word in [*sys.argv[1:3], *["12", "0"][len(sys.argv) - 1 :]])
SEEDS = range(FIRST, FIRST + COUNT)

# Each interface's session, its author, and events without which a run would prove little.
INTERFACES = {
    "kernel": (Probe, RdmaCmAuthor, {"ESTABLISHED", "REJECTED", "DISCONNECTED"}),
    "ucma": (Ucma, RdmaCmAuthor, {"ESTABLISHED", "REJECTED", "DISCONNECTED"}),
    "ib_cm": (Probe, IbCmAuthor, {"RTU_RECEIVED", "DREQ_RECEIVED", "SIDR_REP_RECEIVED"}),
}


def ethernet(driver):
    shell(f"""two_hosts {driver}
        on server tc qdisc replace dev eth0 root noqueue
        on client tc qdisc replace dev eth0 root noqueue
        on client ping -c1 {SERVER_IP}; on client ping -c1 {SERVER_IP6}""")
    return ip_fabric(driver)._replace(
        devices=(f"{driver}_server", f"{driver}_client"),
        interfaces="kernel ucma" if driver == "siw" else "kernel ucma ib_cm",
        remove="remove_hosts",
        iwarp=driver == "siw",
    )


def ip_fabric(name):
    unusable = [IpAddress("fe80::9"), IpAddress("198.51.100.1", PORT)]
    wildcards = [IpAddress("0.0.0.0", PORT), IpAddress("::", PORT)]
    return Fabric(
        name=name,
        hosts=("server", "client"),
        devices=(SERVER.device, CLIENT.device),
        services=[SERVICE, SERVICE, IpAddress(SERVER_IP6, PORT), IpAddress(SERVER_IP, PORT + 1)],
        server_addresses=[*wildcards, IpAddress(SERVER_IP), *unusable],
        client_addresses=[IpAddress(CLIENT_IP), IpAddress(CLIENT_IP6), *wildcards, *unusable],
        groups=[GROUP, IpAddress("239.1.2.4"), IpAddress("0.0.0.0")],
        interfaces="kernel ucma",
        prepare="",
        remove="",
    )


def ipoib():
    shell(IB_FABRIC)
    prepare = f"ipoib_hosts; on client ping -c1 -w60 {SERVER_IP}; on client ping -c1 -w60 {SERVER_IP6}"
    return ip_fabric("ipoib")._replace(prepare=prepare)


def af_ib():
    shell(IB_FABRIC)
    service = IbAddress.with_port(SERVER.host, PORT)
    others = [IbAddress.with_port("::", PORT), IbAddress.with_port("fe80::9", PORT)]
    return Fabric(
        name="af_ib",
        hosts=("here", "here"),
        devices=(SERVER.device, CLIENT.device),
        services=[service, service, IbAddress.with_port(SERVER.host, PORT + 1)],
        server_addresses=[*others, service._replace(pkey=CHILD_PKEY), service._replace(service_id=5)],
        client_addresses=[IbAddress(CLIENT.host, mask=0), *others],
        groups=[IbAddress("ff12:a01b:ffff::7")],
        interfaces="kernel ucma ib_cm",
        prepare="",
        remove="",
    )


FABRICS = {"rxe": lambda: ethernet("rxe"), "siw": lambda: ethernet("siw"), "ipoib": ipoib, "af_ib": af_ib}


def a_path(fabric):
    with Probe() as cm:
        path = cm.id(fabric.hosts[1]).resolve(fabric.services[0], fabric.client_addresses[0]).query().get("path")
    return path or {"mtu": 3}


def start(fabric, interface):
    session, author, _ = INTERFACES[interface]
    return Run(session(), rdma_cm=author is RdmaCmAuthor, quiet=0.001)


def record_on_c(fabric, interface, path, seed):
    session, author, _ = INTERFACES[interface]
    run = start(fabric, interface)
    with run.session:
        return record(run, author(seed, fabric, session is Probe, path), STEPS)


def first_divergence(fabric, interface, recording):
    run = start(fabric, interface)
    with run.session:
        for number, (step, expected) in enumerate(recording):
            outcome = run.perform(step)
            divergence = Divergence(recording[:number], step, expected, outcome)
            if outcome != expected and not any(rule(divergence) for rule in PASSING):
                return divergence
    return None


def compare(fabric, interface, recordings):
    intended, unintended, compared = Counter(), {}, []
    for seed, recording in recordings.items():
        divergence = first_divergence(fabric, interface, recording)
        compared += divergence.earlier if divergence else recording
        if divergence:
            reason = next((rule.__name__ for rule in LASTING if rule(divergence)), None)
            if reason:
                intended[reason] += 1
            else:
                unintended[seed] = divergence
    seen = Counter(kind for _, outcome in compared for kind in events(outcome).values())
    print(f"# {len(compared)} equal steps, with these events: {dict(seen)}")
    print(f"# sequences that end at an intended difference: {dict(intended)}")
    for seed, divergence in sorted(unintended.items(), key=lambda item: len(item[1].earlier))[:4]:
        print(f"seed {seed}:\n{divergence}".replace("\n", "\n# ").join(["# ", ""]))
    assert not unintended, f"these seeds differ: {list(unintended)}"
    assert seen.keys() >= INTERFACES[interface][2], "the sequences did not get far enough"


def run_fabric(ktap, fabric):
    interfaces = fabric.interfaces.split()
    # Whatever a call sets off, in opensm too, runs before the next call does.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    shell(f"cm-use c; {fabric.prepare}")
    path = a_path(fabric)
    recordings = {
        interface: {seed: record_on_c(fabric, interface, path, seed) for seed in SEEDS} for interface in interfaces
    }
    shell(f"cm-use $LAB_IB_CM $LAB_RDMA_CM; {fabric.prepare}")
    for interface in interfaces:
        ktap.check(f"{fabric.name}: {interface}", compare, fabric, interface, recordings[interface])
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    shell(fabric.remove)


ktap = Ktap()
for choice in sys.argv[3:] or FABRICS:
    name, _, interface = choice.partition(":")
    fabric = FABRICS[name]()
    run_fabric(ktap, fabric._replace(interfaces=interface or fabric.interfaces))
ktap.finish()
