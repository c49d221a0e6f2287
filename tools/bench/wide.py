# SPDX-License-Identifier: GPL-2.0
"""Other loads, each at one size and at about ten times that."""

import glob
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cmtest.hosts import NOBODY
from cmtest.lab import CLIENT_IP, SERVER_IP, SERVER_IP6, has, on, read, shell, wait_for, write
from cmtest.load import Job, client, server
from headline import cycle_cost
from scenario import Hosts, Meter, at_two_sizes

CYCLES = 320
WINDOW = 32
PORT_RANGE = "/proc/sys/net/ipv4/ip_local_port_range"

# siw opens a socket in its caller's namespace, which for a handler is the first.
# The link needs no delay, since these connections carry no message.
SIW = Hosts("one_host siw; tc qdisc replace dev lo root noqueue")
INFINIBAND = Hosts("ib_fabric", "remove_ib_fabric; remove_hosts")
ONE_HOST = Hosts("one_host rxe")


@at_two_sizes("{} exchanges at once", 100, 1000)
def sidr(meter: Meter, count: int) -> float:
    return cycle_cost(meter, count, count, server(count, datagram=True), client(count, datagram=True))


@at_two_sizes("{} cycles at a time", 6, 64)
def ipv6(meter: Meter, window: int) -> float:
    """Here each connection's flow label is in its packets, so it needs an address handle of its own."""
    return cycle_cost(meter, CYCLES, window, server(4 * window + 64, src=SERVER_IP6), client(window, dst=SERVER_IP6))


@at_two_sizes("{} rejected at once", 100, 1000)
def rejects(meter: Meter, count: int) -> float:
    with server(count, answer="reject"), client(count) as job:
        job.run("connect")
        cost = meter.cost(job, "connect", count, count)
        has(job.figures(), rejected=count + 1)
    return cost


@at_two_sizes("{} resolves of a dead neighbour", 1000, 10_000)
def unanswered(meter: Meter, count: int) -> float:
    with client(count, dst=NOBODY.host) as job:
        cost = meter.duration(lambda: job.run("connect", count, window=count, wait=False), count)
        has(job.figures(), ids=count, failed=0)
        return cost + meter.cost(job, "destroy", count)


@at_two_sizes("{} joins, then leaves", 100, 1000)
def joins(meter: Meter, count: int) -> float:
    groups = [f"239.1.1.{number}" for number in range(10)]
    with client(count, src=CLIENT_IP, dst=groups, hold=True) as job:
        cost = meter.cost(job, "join", count, WINDOW)
        has(job.figures(), established=count)
        return cost + meter.cost(job, "destroy", count)


@at_two_sizes("{} ports, 99% taken", 2800, 28_000)
def binds(meter: Meter, ports: int) -> float:
    with on("client"):
        before = read(PORT_RANGE)
        write(PORT_RANGE, f"32768 {32767 + ports}")
        with (
            Job("here", ports, src=CLIENT_IP, port=0, hold=True) as taken,
            Job("here", 1, src=CLIENT_IP, port=0) as job,
        ):
            taken.run("bind", ports * 99 // 100)
            cost = meter.cost(job, "bind", 1000)
        write(PORT_RANGE, before)
    return cost


@at_two_sizes("cycles to {} listeners", 100, 1000)
def listeners(meter: Meter, count: int) -> float:
    return cycle_cost(meter, count, WINDOW, server(256, ports=count), client(WINDOW, ports=count))


@at_two_sizes("cycles to {} peer addresses", 10, 100)
def peers(meter: Meter, count: int) -> float:
    addresses = [f"192.0.2.{100 + number}" for number in range(count)]
    change = f"printf 'address %s/24 dev eth0\\n' {' '.join(addresses)} | sed 's/ / VERB /' | ip -n server -batch -"
    shell(change.replace("VERB", "add"))
    time.sleep(1)
    serving, connecting = server(256, src="0.0.0.0"), client(WINDOW, dst=addresses)
    cost = cycle_cost(meter, CYCLES, WINDOW, serving, connecting, count)
    shell(change.replace("VERB", "delete"))
    return cost


@at_two_sizes("{} cycles at once, each way", 100, 1000)
def mutual(meter: Meter, count: int) -> float:
    with (
        server(2 * count),
        server(2 * count, "client", CLIENT_IP),
        client(count) as forth,
        client(count, "server", CLIENT_IP) as back,
        ThreadPoolExecutor() as pool,
    ):

        def both_ways(count: int) -> None:
            list(pool.map(lambda job: job.run("connect", count, window=count), (forth, back)))

        both_ways(1)
        each = meter.duration(lambda: both_ways(count), 2 * count)
        for job in (forth, back):
            has(job.figures(), established=count + 1)
    return each


@at_two_sizes("a device under {} connected ids", 1000, 10_000)
def removal(meter: Meter, count: int) -> float:
    with server(count) as serving, client(count, hold=True) as job:
        job.run("connect", count, window=64)
        delete = partial(subprocess.run, ["rdma", "link", "delete", "rxe_server"], check=True)
        each = meter.with_deferred(partial(meter.duration, delete, count), count)
        has(serving.figures(), removed=count + 1, ids=0)
    shell("add_device server rxe rxe_server eth0; wait_for has_gid rxe_server ffff:c000:0201")
    return each


@at_two_sizes("{} with QPs, then without", 50, 500)
def cmtime(meter: Meter, count: int) -> float:
    def run(count: int) -> float:
        command = ["cmtime", "-c", str(count)]
        with on("server"):
            serving = subprocess.Popen([*command, "-b", SERVER_IP], stdout=subprocess.DEVNULL)
        shell("wait_for is_listening server 7471")
        with on("client"):
            each = meter.duration(lambda: subprocess.check_output([*command, "-s", SERVER_IP]), count)
        assert serving.wait() == 0
        return each

    shell("preload cmtime /usr/lib/x86_64-linux-gnu/libibverbs/lib{rxe,siw}-*.so")
    run(1)
    return run(count)


@at_two_sizes("cycles over {} devices a host", 3, 32)
def devices(meter: Meter, count: int) -> float:
    shell(f"""for n in {{2..{count}}}; do
        ip link add eth$n netns server type veth peer name eth$n netns client
        for end in server:1 client:2; do
            printf '%s\\n' "link set eth$n up" "address add 10.0.$n.${{end#*:}}/24 dev eth$n" | ip -n ${{end%:*}} -batch -
            on ${{end%:*}} rdma link add ${{end%:*}}$n type rxe netdev eth$n
        done
    done""")
    time.sleep(5)
    addresses = [SERVER_IP, *(f"10.0.{number}.1" for number in range(2, count + 1))]
    cost = cycle_cost(meter, CYCLES, WINDOW, server(256, src="0.0.0.0"), client(WINDOW, dst=addresses))
    shell(
        f"for n in {{2..{count}}}; do rdma link delete server$n; rdma link delete client$n; ip -n server link delete eth$n; done"
    )
    return cost


@at_two_sizes("{} cycles at once on siw", 20, 200, SIW)
def iwarp(meter: Meter, count: int) -> float:
    return cycle_cost(meter, count, count, server(4 * count, "here", qp=True), client(count, "here", qp=True))


@at_two_sizes("{} cycles at once, simulated", 20, 200, INFINIBAND)
def infiniband(meter: Meter, count: int) -> float:
    # Swapping ib_cm unloads IPoIB.
    with Hosts("ipoib_hosts", "remove_ipoib_hosts").in_place():
        return cycle_cost(meter, count, count, server(4 * count), client(count))


@at_two_sizes("reconnect {} queues", 6, 60, ONE_HOST)
def nvme(meter: Meter, queues: int) -> float:
    """A controller has an admin queue and at most one other for each CPU, so it takes many."""
    shell(f"""nvme_serve {SERVER_IP}
        for _ in {{1..{queues // 2}}}; do nvme_connect {SERVER_IP} --duplicate-connect --nr-io-queues 1; done""")
    controllers = glob.glob("/sys/class/nvme/*")
    assert len(controllers) == queues // 2

    def reset() -> None:
        with ThreadPoolExecutor(len(controllers)) as pool:
            list(pool.map(lambda controller: write(f"{controller}/reset_controller", 1), controllers))
        wait_for(lambda: all(read(f"{controller}/state") == "live" for controller in controllers))

    each = meter.duration(reset, queues)
    shell("SERVER=here CLIENT=here nvme_stop")
    return each
