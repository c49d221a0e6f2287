#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=4 append=ib_core.recv_queue_size=64 timeout=600 cost=100 batch=racing
"""usage: churn.py [SECONDS [SEED]]

Threads make random calls, with handlers that sleep and return nonzero, over a link that loses,
repeats and reorders, while addresses, devices and namespaces come and go. The seed fixes the
choices but not the scheduling.
"""

import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from errno import EINVAL, ENOENT

from lib.cmtest import load
from lib.cmtest.admin import counters, table
from lib.cmtest.hosts import OTHER_MAC
from lib.cmtest.lab import CLIENT_IP, CLIENT_IP6, SERVER_IP, SERVER_IP6, Ktap, equal, has, on, wait_for

SECONDS, SEED = [*map(int, sys.argv[1:]), *(60, 1)[len(sys.argv) - 1 :]]
THREADS = 8
CALLS = 25
ADDRESSES = {"server": [SERVER_IP, SERVER_IP6], "client": [CLIENT_IP, CLIENT_IP6]}
OTHER = {"server": "client", "client": "server"}
# The least that a run must have seen.
QUOTAS = {"calls": 2000, "requests": 50, "established": 50, "rejected": 20, "disconnected": 10, "ended": 50}
QUOTAS |= {"removed": 1}
PATIENCE = 120

totals = Counter()
totals_lock = threading.Lock()


def batch(host, program, *commands):
    """The shell library would start many more programs, which takes long on the debug kernel."""
    with on(host):
        subprocess.run([program, "-b", "-"], input="\n".join(commands), text=True, check=True)


def add_addresses(host):
    v4, v6 = ADDRESSES[host]
    return f"address add {v4}/24 dev eth0", f"address add {v6}/64 dev eth0 nodad"


def add_device(host):
    return f"link add rxe_{host} type rxe netdev eth0"


def add_host(host):
    """Its end of the cable waits in the first namespace, under the host's name."""
    batch("here", "ip", f"netns add {host}", f"link set {host} netns {host} name eth0")
    batch(host, "ip", "link set lo up", "link set eth0 addrgenmode none", "link set eth0 up", *add_addresses(host))
    batch(host, "tc", "qdisc replace dev eth0 root netem delay 20ms reorder 70% loss 5% duplicate 5%")
    batch(host, "rdma", add_device(host))


def replace_the_device(host):
    batch(host, "rdma", f"link delete rxe_{host}", add_device(host))


def replace_the_addresses(host):
    batch(host, "ip", "address flush dev eth0")
    time.sleep(0.3)
    batch(host, "ip", *add_addresses(host))


def revive_rxe():
    """rxe stops its QP1 for good if it has a message queued as its address or its carrier goes."""
    for host in ADDRESSES:
        if "state ERR" in subprocess.check_output(f"rdma resource show qp link rxe_{host}/1".split(), text=True):
            print("# rxe has stopped")
            replace_the_device(host)


def replace_the_namespace(host):
    batch(host, "rdma", f"link delete rxe_{host}")
    batch(host, "ip", "link set eth0 down", f"link set eth0 netns 1 name {host}", f"netns delete {host}")
    add_host(host)


def move_the_neighbour(host):
    far = ADDRESSES[OTHER[host]][0]
    batch(host, "ip", f"neighbour replace {far} lladdr {OTHER_MAC} dev eth0", f"neighbour delete {far} dev eth0")


# The first three always happen, however slow the guest. A new namespace has a new device too.
UPHEAVALS = move_the_neighbour, replace_the_addresses, replace_the_namespace, replace_the_device


def call_at_random(number, stop, deadline):
    rng = random.Random(f"{SEED} {number}")
    host = "server" if number % 2 else "client"
    near, far = ADDRESSES[host], ADDRESSES[OTHER[host]]
    settings = {"src": [*near, "0.0.0.0", "::"], "dst": [*far, *far, near[0]], "ports": 3}
    while not stop.is_set():
        with load.Job(host, 32, seed=rng.getrandbits(64), **settings) as job:
            counted = Counter()
            for _ in range(rng.randrange(4, 20)):
                start = time.monotonic()
                try:
                    figures = Counter(job.run("churn", CALLS))
                except OSError as error:
                    # The namespace is between lives.
                    if error.errno not in (ENOENT, EINVAL):
                        raise
                    time.sleep(0.5)
                    break
                with totals_lock:
                    totals.update(figures - counted, calls=CALLS)
                counted = figures
                # Without a rest, the upheavals would starve on a slow host. Once they are late, it is longer.
                now = time.monotonic()
                if stop.wait(now - start if now < deadline else min((now - start) * 2 * THREADS, 10)):
                    break


def the_hosts_talk():
    """Waits until each device has had an RTU, which an id can also get from its own host."""

    def confirmed():
        return [load.messages(f"rxe_{host}", "cm_rx_msgs", "rtu") for host in ADDRESSES]

    before = confirmed()
    wait_for(
        lambda: time.sleep(0.5) or all(now > then for now, then in zip(confirmed(), before, strict=True)), PATIENCE
    )


def churn():
    rng = random.Random(SEED)
    stop = threading.Event()
    start = time.monotonic()
    upheavals = 0
    with ThreadPoolExecutor(THREADS) as pool:
        threads = [pool.submit(call_at_random, number, stop, start + SECONDS) for number in range(THREADS)]
        try:
            the_hosts_talk()
            while time.monotonic() < start + SECONDS or upheavals < 3:
                time.sleep(rng.uniform(0, 2))
                upheaval = UPHEAVALS[upheavals % len(UPHEAVALS)]
                upheaval(rng.choice([*ADDRESSES]))
                if upheaval in (replace_the_addresses, replace_the_namespace):
                    revive_rxe()
                upheavals += 1
                print(f"# {time.monotonic() - start:.0f} s, {totals['calls']} calls: {upheaval.__name__}", flush=True)
                the_hosts_talk()
            wait_for(lambda: time.sleep(0.5) or totals >= Counter(QUOTAS), PATIENCE)
        finally:
            stop.set()
            print(f"# {upheavals} upheavals", *(f"{totals[name]} {name}" for name in QUOTAS), sep=", ")
    for thread in threads:
        thread.result()
    equal(totals["disconnected_again"], 0)
    repeats = {name: counters("ib_cm")[name] for name in ("early_retries", "answered_from_record")}
    assert all(repeats.values()), f"nothing was lost or repeated: {repeats}"


def no_id_is_left():
    equal(table("rdma_cm", "ids"), [])


def the_same_hosts_still_connect():
    for host in ADDRESSES:
        batch(host, "tc", "qdisc delete dev eth0 root")
    with load.server(64, port=7200) as server, load.client(8, port=7200) as client:
        has(client.run("connect", 8, window=8), established=8, disconnected=8)
        has(server.figures(), duplicates=0)


subprocess.run(["modprobe", "rdma_rxe"], check=True)
load.load_module()
batch("here", "ip", "link add server type veth peer name client")
for host in ADDRESSES:
    add_host(host)
ktap = Ktap()
ktap.check(f"{SECONDS} s of churn from seed {SEED}", churn)
ktap.run([no_id_is_left, the_same_hosts_still_connect])
ktap.check("no reference keeps a device", batch, "here", "rdma", "link delete rxe_server", "link delete rxe_client")
ktap.finish()
