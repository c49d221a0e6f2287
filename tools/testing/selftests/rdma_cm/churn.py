#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=4 timeout=400
"""usage: churn.py [SECONDS [SEED]]

Threads make random calls, with handlers that sleep and return nonzero, over a link that loses,
repeats and reorders, while addresses, devices and namespaces come and go. The seed fixes the
choices but not the scheduling. On the debug kernel it also finds leaks.
"""

import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from lib.cmtest import load
from lib.cmtest.hosts import OTHER_MAC
from lib.cmtest.lab import CLIENT_IP, CLIENT_IP6, SERVER_IP, SERVER_IP6, Ktap, equal, has, shell

SECONDS, SEED = [*map(int, sys.argv[1:]), *(60, 1)[len(sys.argv) - 1 :]]
THREADS = 8
CALLS = 100
ADDRESSES = {"server": [SERVER_IP, SERVER_IP6], "client": [CLIENT_IP, CLIENT_IP6]}
OUTCOMES = "requests", "established", "rejected", "disconnected", "removed"

SET_UP = """two_hosts rxe
    for host in server client; do
        tc -n $host qdisc add dev eth0 root netem delay 5ms reorder 70% loss 5% duplicate 5%
    done"""
UPHEAVALS = [
    "rdma link delete rxe_{host}; add_device {host} rxe rxe_{host} eth0",
    "ip -n {host} address flush dev eth0; sleep 0.3; on {host} configure_netdev eth0 {number}",
    "remove_hosts; " + SET_UP,
    "ip -n {host} neighbour replace {far} lladdr " + OTHER_MAC + " dev eth0; ip -n {host} neighbour flush all nud all",
]


def call_at_random(number, stop):
    rng = random.Random(f"{SEED} {number}")
    host, other = ("server", "client") if number % 2 else ("client", "server")
    near, far = ADDRESSES[host], ADDRESSES[other]
    totals = Counter()
    while not stop.is_set():
        settings = {"src": [*near, "0.0.0.0", "::"], "dst": [*far, *far, near[0]], "ports": 3}
        with load.Job(host, 32, seed=rng.getrandbits(64), **settings) as job:
            try:
                for _ in range(rng.randrange(1, 5)):
                    job.run("churn", CALLS)
                    totals["calls"] += CALLS
            except OSError:
                # The namespace is between lives.
                time.sleep(0.2)
            totals.update(job.figures())
    return totals


def churn():
    rng = random.Random(SEED)
    stop = threading.Event()
    deadline = time.monotonic() + SECONDS
    with ThreadPoolExecutor(THREADS) as pool:
        threads = [pool.submit(call_at_random, number, stop) for number in range(THREADS)]
        upheavals = 0
        try:
            # However slow the guest, each kind happens.
            while time.monotonic() < deadline or upheavals < len(UPHEAVALS):
                time.sleep(rng.uniform(2, 6))
                host, number, far = rng.choice((("server", 1, CLIENT_IP), ("client", 2, SERVER_IP)))
                shell(UPHEAVALS[upheavals % len(UPHEAVALS)].format(host=host, number=number, far=far))
                upheavals += 1
                print(f"# {deadline - time.monotonic():.0f} s left after upheaval {upheavals}", flush=True)
        finally:
            stop.set()
    totals = sum((thread.result() for thread in threads), Counter())
    print(f"# {upheavals} upheavals", *(f"{totals[name]} {name}" for name in ("calls", *OUTCOMES)), sep=", ")
    equal([name for name in OUTCOMES if not totals[name]], [])
    equal(totals["disconnected_again"], 0)


def no_id_is_left():
    equal(shell("rdma resource show cm_id"), "")


def new_hosts_connect():
    shell("remove_hosts; two_hosts rxe")
    with load.server(64) as server, load.client(8) as client:
        has(client.run("connect", 32, window=8), established=32, disconnected=32)
        has(server.figures(), duplicates=0)


shell(SET_UP)
load.load_module()
ktap = Ktap()
ktap.check(f"{SECONDS} s of churn from seed {SEED}", churn)
ktap.run([no_id_is_left, new_hosts_connect])
ktap.finish()
