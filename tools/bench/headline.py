# SPDX-License-Identifier: GPL-2.0
"""The scenarios with targets of their own. A cycle is resolve, connect, disconnect and destroy."""

import math
import statistics
import time

from cmtest.hosts import mac_of
from cmtest.lab import CLIENT_IP, SERVER_IP, has, shell
from cmtest.load import Job, client, server, slab_bytes
from scenario import Meter, Row, Rows, at_two_sizes, scenario

CYCLES = 1280
MOST_ROUNDS = 8
SILENT_IP = "192.0.2.50"


def cycle_cost(meter: Meter, count: int, window: int, serving: Job, connecting: Job, peers: int = 1) -> float:
    """Closes both jobs. A short run is at the mercy of the scheduler, so it is repeated for a mean."""
    rounds = min(math.ceil(CYCLES / count), MOST_ROUNDS)
    with serving, connecting:
        warm_up = max(window, peers)
        connecting.run("connect", warm_up, window=window)
        cost = statistics.mean(meter.cost(connecting, "connect", count, window) for _ in range(rounds))
        has(connecting.figures(), established=warm_up + rounds * count, failed=0)
    return cost


def floor_cost(meter: Meter, window: int) -> float:
    server_mac, client_mac = (int(mac_of(host).replace(":", ""), 16) for host in ("server", "client"))
    with (
        Job("server", 1, src=SERVER_IP, dst=CLIENT_IP, mac=client_mac) as echo,
        Job("client", window + 1, src=CLIENT_IP, dst=SERVER_IP, mac=server_mac) as sender,
    ):
        echo.run("floor", 0)
        sender.run("floor", window, window=window)
        return meter.cost(sender, "floor", CYCLES, window)


def above_the_floor(meter: Meter, name: str, window: int) -> Rows:
    floor = floor_cost(meter, window)
    meter.take_samples()
    total = cycle_cost(meter, CYCLES, window, server(4 * window + 64), client(window))
    yield Row(f"{name}: {window} at a time, µs each"), total
    yield Row(f"{name}: its floor"), floor
    if meter.counted:
        yield Row(f"{name}: above the floor", 1 / 2), total - floor


@scenario
def cycle(meter: Meter) -> Rows:
    return above_the_floor(meter, "cycle", 1)


@scenario
def cycle64(meter: Meter) -> Rows:
    return above_the_floor(meter, "cycle64", 64)


@scenario
def sleeping(meter: Meter) -> Rows:
    with server(2048), client(256, sleep_us=500) as job:
        job.run("connect")
        each = meter.elapsed(job, "connect", 1024, 256)
        has(job.figures(), established=1025)
    yield Row("sleeping: 256 at a time, 500 µs handlers, µs each", 1 / 3), each


@scenario
def lossy(meter: Meter) -> Rows:
    with server(4096), client(64) as job:
        job.run("connect")
        shell("lose_cm server 1; lose_cm client 1")
        meter.elapsed(job, "connect", 2000, 64)
        shell("stop_dropping_cm server; stop_dropping_cm client")
        figures = job.figures()
    has(figures, established=2001)
    yield Row("lossy: 1% loss each way, 99th percentile, ms", 1 / 20), figures.p99_ns / 1e6


@scenario
def silent(meter: Meter) -> Rows:
    shell(f"""ip -n server address add {SILENT_IP}/24 dev eth0
        add_cm_rule server 'ip daddr {SILENT_IP} udp dport 4791 drop'""")
    with server(8), client(1000, dst=SILENT_IP) as waiting, client(1) as healthy:
        healthy.run("connect")
        waiting.run("connect", 1000, window=1000, wait=False)
        time.sleep(0.5)
        meter.elapsed(healthy, "connect", 1)
        figures = healthy.figures()
        has(figures, established=2)
        has(waiting.figures(), established=0, rejected=0, failed=0)
    shell(f"stop_dropping_cm server; ip -n server address delete {SILENT_IP}/24 dev eth0")
    yield Row("silent: a connect behind 1,000 unanswered, ms", 1 / 1000), figures.max_ns / 1e6


@scenario
def memory(meter: Meter) -> Rows:
    """The first connections fill the allocator's caches, so only the rest count."""
    first, rest = 500, 3000
    with server(first + rest), client(first + rest, hold=True) as job:
        sizes = []
        for count in (first, rest):
            job.run("connect", count, window=64)
            time.sleep(5)
            sizes.append(slab_bytes())
        has(job.figures(), connected=first + rest)
    yield Row("memory: each end of a held connection, bytes", 1), (sizes[1] - sizes[0]) / rest / 2


@at_two_sizes("set up and tear down {}", 10_000, 100_000)
def held(meter: Meter, count: int) -> float:
    with server(count, ports=8), client(count, ports=8, hold=True) as job:
        cost = meter.cost(job, "connect", count, 64)
        has(job.figures(), connected=count)
        cost += meter.cost(job, "disconnect", count, 64)
        has(job.figures(), disconnected=count)
    return cost
